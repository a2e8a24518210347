"""Recording each paused call of a kernel's in the journal, and then letting it go on.

This runs in the zygote, which serves every session, so nothing here waits.
"""

import contextlib
import os
import select
import socket
import stat
from typing import NamedTuple

import msgspec

from whorl.features.checkpoints.writes import journal
from whorl.features.checkpoints.writes.journal import (
    Ended,
    Held,
    Message,
    Record,
    Scope,
    Wrote,
    WroteOutside,
    status_of,
)
from whorl.kernel.supervision.enforcer import Answer
from whorl.kernel.supervision.listener import Paused
from whorl.kernel.supervision.write_calls import Action, Write, writes_of

_MOST_ANNOUNCED = 50
"""How many of the writes under one scope the host is told of."""
_DESTRUCTIVE = (Action.WRITE, Action.REMOVE, Action.MOVE)


class _Call(NamedTuple):
    """A paused system call that changes files."""

    id: int
    session: int
    thread: int
    writes: list[Write]
    answer: Answer
    may_wait: bool = True
    """False once the host has saved what it endangers."""


class JournalWriter:
    """Records the writes of one kernel's processes. It is the supervisor's `Recorder`."""

    def __init__(self, host: int, folder: int) -> None:
        self._host = socket.socket(fileno=host)
        self._folder = folder
        self._scope = Scope()
        self._scope_file: int | None = None
        """Kept open, so that no later scope can have the same inode."""
        self._recorded: set[Write] = set()
        self._changed: set[bytes] = set()
        """Paths that these processes have changed under the present scope."""
        self._outside: set[bytes] = set()
        """Those outside the project that the host has been told of."""
        self._checked: set[bytes] = set()
        """Folders that were as saved when something in them was first changed."""
        self._held: dict[int, _Call] = {}
        """The calls that wait for the host, by their ids."""
        self._has_host = True

    def waits_for(self) -> dict[int, int]:
        return {self._host.fileno(): select.POLLIN} if self._has_host else {}

    def serve_call(self, paused: Paused, answer: Answer) -> None:
        try:
            session = os.getsid(paused.pid)
            writes = writes_of(paused)
        except OSError:
            self._record_unknown()
            answer()
        else:
            self._decide(_Call(paused.id, session, paused.pid, writes, answer))

    def serve_host(self) -> None:
        """Read the id of a held call that the host lets go on."""
        try:
            data = self._host.recv(journal.LONGEST_MESSAGE, socket.MSG_DONTWAIT)
        except OSError:
            data = b""
        if not data:
            self.lose_host()
        elif int(data) in self._held:  # one that an earlier zygote held is served anew
            self._decide(self._held.pop(int(data)))

    def lose_host(self) -> None:
        """From now on, let every call go on unrecorded."""
        self._has_host = False
        while self._held:
            _, call = self._held.popitem()
            call.answer()

    def end(self) -> None:
        self._send(Ended())

    def close(self) -> None:
        self._host.close()
        os.close(self._folder)
        if self._scope_file is not None:
            os.close(self._scope_file)

    def _decide(self, call: _Call) -> None:
        """Record the call and let it go on, or hold it for the host."""
        with contextlib.suppress(OSError):  # with no scope or no room for a record, the work must still go on
            self._refresh()
            worktree = self._flagged_worktree(call.writes)
            if worktree and self._send(Held(call.id, [], [], worktree)):
                self._held[call.id] = call
                return
            self._announce_outside(call.writes)
            while writes := list(filter(self._needs_record, call.writes)):
                is_host_saving = self._scope.journal is None
                if is_host_saving or call.may_wait:
                    held = self._what_to_save(call.id, writes)
                    must_wait = is_host_saving or held.newer or held.large
                    if must_wait and self._send(held):
                        self._held[call.id] = call._replace(may_wait=is_host_saving)
                        return
                self._record(call, writes)
                self._refresh()  # the host may have read that journal already
        call.answer()

    def _announce_outside(self, writes: list[Write]) -> None:
        for write in writes:
            is_new = write.path not in self._outside and len(self._outside) < _MOST_ANNOUNCED
            is_outside = self._scope.is_allowed(write.path) and not self._scope.covers(write.path)
            if is_new and is_outside and _may_succeed(write):
                self._outside.add(write.path)
                self._send(WroteOutside(write.path))

    def _flagged_worktree(self, writes: list[Write]) -> bytes:
        """Return the name of a worktree in which these writes must wait for the host, if there is one."""
        inside = self._scope.worktrees + b"/"
        for write in writes:
            if self._scope.worktrees and write.path.startswith(inside):
                name = write.path.removeprefix(inside).partition(b"/")[0]
                if os.access(journal.FLAG + name, os.F_OK, dir_fd=self._folder):
                    return name
        return b""

    def _record_unknown(self) -> None:
        """Record a call that may have changed anything."""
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
        self._recorded.clear()
        self._changed.clear()
        self._outside.clear()
        self._checked.clear()

    def _needs_record(self, write: Write) -> bool:
        if write in self._recorded or not self._has_host:
            return False
        if not self._scope.covers(write.path):
            return self._may_lose_unsaved(write)
        return _may_succeed(write)

    def _may_lose_unsaved(self, write: Write) -> bool:
        """Tell whether a write outside the scope may destroy something older than the turn."""
        if self._scope.folders_above(write.path):  # builds overwrite their files all the time
            is_harmful = write.action in (Action.REMOVE, Action.MOVE)
        else:
            is_harmful = self._scope.is_allowed(write.path) and write.action in _DESTRUCTIVE
        return is_harmful and self._scope.is_older_than_turn(write.path)

    def _what_to_save(self, call_id: int, writes: list[Write]) -> Held:
        """Return what the host must save before these writes."""
        newer = []
        large = []
        for write in writes:
            if not self._scope.covers(write.path):
                continue
            unchecked = {write.path, *self._scope.folders_above(write.path)} - self._checked - self._changed
            if any(map(self._scope.is_newer_than_save, unchecked)):
                newer.append(write.path)
            if self._may_harm_large_file(write):
                large.append((write.action, write.path))
        return Held(call_id, newer if self._scope.journal else [], large)

    def _may_harm_large_file(self, write: Write) -> bool:
        found = status_of(write.path)
        if found is None:
            return False
        if stat.S_ISDIR(found.st_mode):
            return write.action == Action.MOVE and write.path not in self._changed
        # Its other name may be the one under which the store has put it aside.
        changes_other_name = write.action == Action.APPEND and found.st_nlink > 1
        is_large = found.st_size >= self._scope.smallest_unsaved
        return is_large and (write.action in _DESTRUCTIVE or changes_other_name)

    def _record(self, call: _Call, writes: list[Write]) -> None:
        """Append these of the call's writes to the journal."""
        source = call.writes[0]
        comes_from_outside = source.action == Action.MOVE and not self._scope.covers(source.path)
        moves_in = comes_from_outside and self._scope.is_older_than_turn(source.path)
        records = []
        for write in writes:
            is_unsaved = not self._scope.covers(write.path)
            action = Action.MOVE_IN if moves_in and not is_unsaved else write.action
            existed = os.path.lexists(write.path)
            records.append(Record(action, write.path, call.session, call.thread, existed, is_unsaved))
            self._recorded.add(write)
            if not is_unsaved:
                self._changed.add(write.path)
                self._checked.update(self._scope.folders_above(write.path))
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
            self._host.send(msgspec.msgpack.encode(message), socket.MSG_DONTWAIT)
        except OSError:
            return False
        return True


def _may_succeed(write: Write) -> bool:
    """Some calls can only fail, as most of those of `mkdir -p` do."""
    if write.action in (Action.CREATE, Action.REMOVE):
        return os.path.lexists(write.path) == (write.action == Action.REMOVE)
    return True
