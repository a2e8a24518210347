"""What the host and the supervisor exchange: the scope, the records of a journal, and messages."""

import contextlib
import os
from pathlib import Path

import msgspec
from msgspec import Struct

from whorl.core import files
from whorl.kernel.supervision.write_calls import Action

SCOPE = "scope"
"""The name of the file that holds the `Scope`. The host replaces it whole."""
FLAG = b"worktree-"
"""With a worktree's name, the name of a file that makes writes in that worktree wait for the host."""
LONGEST_MESSAGE = 1 << 16
_SECOND = 1_000_000_000


class Scope(Struct, frozen=True):
    """Which writes are recorded, and which of them must wait for the host."""

    roots: tuple[bytes, ...] = ()
    skipped: frozenset[bytes] = frozenset()
    """Folders below the roots whose contents are not saved."""
    allowed: tuple[bytes, ...] = ()
    """Other places that cells may change, which are not saved either."""
    journal: str | None = None
    """The name of the file to append to. With none, the host is saving the files and every write waits."""
    saved_at: int = 0
    """In nanoseconds. What has changed since then is not saved, unless `saved_times` says so."""
    saved_times: dict[bytes, int] = {}
    """The time of change that each of some newer paths had when it was saved."""
    turn_began: int = 0
    """In nanoseconds. What has changed since then is no loss if it is destroyed."""
    smallest_unsaved: int = 0
    """A file of this many bytes or more may be too large for a snapshot."""
    worktrees: bytes = b""
    """The folder of the sub-agents' worktrees. Writes there are not recorded, but may wait for a `FLAG`."""

    def publish(self, folder: Path) -> int:
        """Give the supervisors this scope. Return the time, by the clock that files' times come from."""
        folder.parent.mkdir(mode=0o700, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        files.replace(folder / SCOPE, msgspec.msgpack.encode(self), durable=False)
        return (folder / SCOPE).stat().st_ctime_ns

    def republish(self, folder: Path) -> None:
        """Publish this scope if there has been one before. A failure leaves none, so that no write waits."""
        try:
            if folder.exists():
                self.publish(folder)
        except OSError:
            (folder / SCOPE).unlink(missing_ok=True)

    def covers(self, path: bytes) -> bool:
        """Tell whether a path is at or below a root, and in no skipped folder."""
        above = self.folders_above(path)
        return path in self.roots or (bool(above) and self.skipped.isdisjoint(above))

    def is_allowed(self, path: bytes) -> bool:
        return any((path + b"/").startswith(top + b"/") for top in self.allowed)

    def folders_above(self, path: bytes) -> list[bytes]:
        """Return the folders from the nearest up to a root, or none for a path outside the roots."""
        folders = []
        while path := path.rpartition(b"/")[0]:
            folders.append(path)
            if path in self.roots:
                return folders
        return []

    def is_older_than_turn(self, path: bytes) -> bool:
        found = status_of(path)
        return found is not None and found.st_ctime_ns < self.turn_began

    def is_newer_than_save(self, path: bytes) -> bool:
        """Tell whether a file may have changed since it was saved."""
        found = status_of(path)
        if found is None or self.saved_times.get(path) == found.st_ctime_ns:
            return False
        return may_have_changed_since(found.st_ctime_ns, self.saved_at)

    def newer_files(self, folders: list[bytes]) -> list[bytes]:
        """Return what has changed in these folders since it was saved. This blocks."""
        listed = (listing for top in folders for listing in os.walk(top))
        paths = (os.path.join(folder, name) for folder, inner, names in listed for name in inner + names)
        return list(filter(self.is_newer_than_save, paths))


class Record(Struct, frozen=True, array_like=True):
    """One line of a journal."""

    action: Action | None
    """None for a call whose process could not be read, so that it may have changed anything."""
    path: bytes = b""
    session: int = 0
    """The process session of the writer."""
    thread: int = 0
    existed: bool = False
    is_unsaved: bool = False
    """Whether it is in a skipped folder or an allowed place. It is recorded so that its loss can be named."""


class Held(Struct, frozen=True, tag=True):
    """From the supervisor: this call waits until the host sends its `id` back."""

    id: int
    newer: list[bytes]
    """Paths that may have changed since they were saved, or whose folders may have."""
    large: list[tuple[Action, bytes]]
    """Files that may be too large for a snapshot, and folders that may hold such files."""
    worktree: bytes = b""
    """The name of the worktree whose `FLAG` holds the call."""


class Wrote(Struct, frozen=True, tag=True):
    """From the supervisor: the journal has a new record. It says so only for the first few."""

    path: bytes


class WroteOutside(Struct, frozen=True, tag=True):
    """From the supervisor: a call changes an `allowed` place. It says so only for the first few."""

    path: bytes


class Ended(Struct, frozen=True, tag=True):
    """From the supervisor: the last process of this kernel has ended."""


Message = Held | Wrote | WroteOutside | Ended

_records = msgspec.json.Decoder(Record)


def encode(record: Record) -> bytes:
    return msgspec.json.encode(record) + b"\n"


def read(path: Path) -> list[Record]:
    """Return a journal's records. An unreadable one counts as a call that may have changed anything."""
    records = []
    for line in path.read_bytes().splitlines():
        try:
            records.append(_records.decode(line))
        except msgspec.DecodeError:
            records.append(Record(None))
    return records


def may_have_changed_since(changed_at: int, moment: int) -> bool:
    """Compare a file's time of change with a moment, in nanoseconds. Some file systems round times down."""
    rounding = 0 if changed_at % _SECOND else 2 * _SECOND
    return changed_at + rounding >= moment


def status_of(path: bytes) -> os.stat_result | None:
    """Return the status of a file or link, or None if it is missing or out of reach."""
    with contextlib.suppress(OSError):
        return os.lstat(path)
    return None
