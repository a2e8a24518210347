"""The zygote's part: recording each paused call of a kernel's, and letting it go on.

It serves every session, so nothing here waits.
"""

import contextlib
import os
import select
import socket
import stat
from typing import NamedTuple

import msgspec

from whorl.features.checkpoints.writes import journal
from whorl.features.checkpoints.writes.journal import Ended, Held, Message, Record, Scope, Wrote
from whorl.kernel.supervision.enforcer import Answer
from whorl.kernel.supervision.listener import Paused, release
from whorl.kernel.supervision.write_calls import Action, Write, writes_of

_MOST_ANNOUNCED = 50
_DESTRUCTIVE = (Action.WRITE, Action.REMOVE, Action.MOVE)


class _Call(NamedTuple):
    id: int
    session: int
    thread: int
    writes: list[Write]
    answer: Answer


class JournalWriter:
    """Records the writes of one kernel's processes. It is the supervisor's `Recorder`."""

    def __init__(self, listener: int, host: int, folder: int) -> None:
        self.listener = listener
        self.host = socket.socket(fileno=host)
        self._folder = folder
        self._scope = Scope()
        self._scope_file: int | None = None
        """Kept open, so that no later scope can have the same inode."""
        self._recorded: set[Write] = set()
        self._own: set[bytes] = set()
        """Paths that these processes have changed under the present scope."""
        self._checked: set[bytes] = set()
        """Folders that were as saved when something in them was first changed."""
        self._held: dict[int, tuple[_Call, bool]] = {}
        """Each with whether it may have to wait again."""
        self.has_host = True

    def waits_for(self) -> dict[int, int]:
        return {self.host.fileno(): select.POLLIN} if self.has_host else {}

    def serve_call(self, paused: Paused, answer: Answer) -> None:
        try:
            session = os.getsid(paused.pid)
            writes = writes_of(paused)
        except OSError:
            self._record_unknown()
            answer()
        else:
            self._decide(_Call(paused.id, session, paused.pid, writes, answer), may_wait=True)

    def serve_host(self) -> None:
        """Read the id of a held call that the host lets go on."""
        try:
            data = self.host.recv(journal.LONGEST_MESSAGE, socket.MSG_DONTWAIT)
        except OSError:
            data = b""
        if not data:
            self.lose_host()
        elif int(data) in self._held:
            self._decide(*self._held.pop(int(data)))
        else:  # an earlier zygote held it
            self._record_unknown()
            release(self.listener, int(data))

    def lose_host(self) -> None:
        """From now on, let every call go on unrecorded."""
        self.has_host = False
        while self._held:
            self._held.popitem()[1][0].answer()

    def end(self) -> None:
        self._send(Ended())

    def close(self) -> None:
        self.host.close()
        for descriptor in (self._folder, self._scope_file):
            if descriptor is not None:
                os.close(descriptor)

    def _decide(self, paused: _Call, may_wait: bool) -> None:
        """Record the call and let it go on, or hold it for the host."""
        with contextlib.suppress(OSError):  # with no scope or no room for a record, the work must still go on
            self._refresh()
            while new := [write for write in paused.writes if self._is_unrecorded(write)]:
                if self._scope.journal is None or may_wait:
                    held = self._what_to_save(paused.id, new)
                    must_wait = self._scope.journal is None or held.needs_snapshot or held.large
                    if must_wait and self._send(held):
                        self._held[paused.id] = paused, self._scope.journal is None
                        return
                self._record(paused, new)
                self._refresh()  # the host may have read that journal already
        paused.answer()

    def _record_unknown(self) -> None:
        with contextlib.suppress(OSError):
            self._refresh()
            self._append([Record(None)])

    def _refresh(self) -> None:
        """Read the scope again, if the host has replaced it."""
        if self._scope_file is not None and os.fstat(self._scope_file).st_nlink:
            return
        replacement = os.open(journal.SCOPE, os.O_RDONLY, dir_fd=self._folder)
        if self._scope_file is not None:
            os.close(self._scope_file)
        self._scope_file = replacement
        with open(replacement, "rb", closefd=False) as file:
            self._scope = msgspec.msgpack.decode(file.read(), type=Scope)
        self._recorded, self._own, self._checked = set(), set(), set()

    def _is_unrecorded(self, write: Write) -> bool:
        if write in self._recorded or not self.has_host:
            return False
        if not self._is_in_scope(write.path):
            return self._may_lose_unsaved(write)
        if write.action in (Action.CREATE, Action.REMOVE):  # some calls can only fail, as in `mkdir -p`
            return os.path.lexists(write.path) == (write.action == Action.REMOVE)
        return True

    def _is_in_scope(self, path: bytes) -> bool:
        above = self._folders_above(path)
        return path in self._scope.roots or (bool(above) and self._scope.skipped.isdisjoint(above))

    def _may_lose_unsaved(self, write: Write) -> bool:
        """Tell whether a write outside the scope may destroy something older than the turn."""
        if self._folders_above(write.path):  # builds overwrite their files all the time
            is_harmful = write.action in (Action.REMOVE, Action.MOVE)
        else:
            is_allowed = any((write.path + b"/").startswith(top + b"/") for top in self._scope.allowed)
            is_harmful = is_allowed and write.action in _DESTRUCTIVE
        return is_harmful and self._is_older_than_turn(write.path)

    def _is_older_than_turn(self, path: bytes) -> bool:
        found = _status(path)
        return found is not None and found.st_ctime_ns < self._scope.turn_began

    def _moves_in(self, writes: list[Write]) -> bool:
        """Tell whether this call brings into the scope something that is older than the turn."""
        if writes[0].action != Action.MOVE or self._is_in_scope(writes[0].path):
            return False
        return self._is_older_than_turn(writes[0].path)

    def _folders_above(self, path: bytes) -> list[bytes]:
        """Return the folders from the nearest up to the scope's root, or none for a path outside it."""
        folders = []
        while path := path.rpartition(b"/")[0]:
            folders.append(path)
            if path in self._scope.roots:
                return folders
        return []

    def _what_to_save(self, call_id: int, writes: list[Write]) -> Held:
        """Return what the host must save before these writes."""
        needs_snapshot = False
        large = []
        for write in writes:
            if not self._is_in_scope(write.path):
                continue
            unchecked = {write.path, *self._folders_above(write.path)} - self._checked - self._own
            if any(self._scope.is_newer(_status(path)) for path in unchecked):
                needs_snapshot = True
            if self._may_harm_large_file(write):
                large.append((write.action, write.path))
        return Held(call_id, needs_snapshot and self._scope.journal is not None, large)

    def _may_harm_large_file(self, write: Write) -> bool:
        found = _status(write.path)
        if found is None:
            return False
        if stat.S_ISDIR(found.st_mode):
            return write.action == Action.MOVE and write.path not in self._own
        # Its other name may be the one under which the store has put it aside.
        changes_other_name = write.action == Action.APPEND and found.st_nlink > 1
        is_large = found.st_size >= self._scope.smallest_unsaved
        return is_large and (write.action in _DESTRUCTIVE or changes_other_name)

    def _record(self, paused: _Call, writes: list[Write]) -> None:
        moves_in = self._moves_in(paused.writes)
        records = []
        for write in writes:
            is_unsaved = not self._is_in_scope(write.path)
            action = Action.MOVE_IN if moves_in and not is_unsaved else write.action
            existed = os.path.lexists(write.path)
            records.append(Record(action, write.path, paused.session, paused.thread, existed, is_unsaved))
            self._recorded.add(write)
            if not is_unsaved:
                self._own.add(write.path)
                self._checked.update(self._folders_above(write.path))
        self._append(records)
        if len(self._recorded) <= _MOST_ANNOUNCED:
            self._send(Wrote(writes[-1].path))

    def _append(self, records: list[Record]) -> None:
        if self._scope.journal is None:
            return
        file = os.open(self._scope.journal, os.O_WRONLY | os.O_APPEND, dir_fd=self._folder)
        try:
            os.write(file, b"".join(map(journal.encode, records)))
        finally:
            os.close(file)

    def _send(self, message: Message) -> bool:
        try:
            self.host.send(msgspec.msgpack.encode(message), socket.MSG_DONTWAIT)
        except OSError:
            return False
        return True


def _status(path: bytes) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None
