"""What the host and the supervisor share: a folder with the scope and the journal, and a socket."""

import os
from pathlib import Path

import msgspec
from msgspec import Struct

from whorl.kernel.supervision.write_calls import Action

SCOPE = "scope"
"""The name of the file that holds the `Scope`. The host replaces it whole."""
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
    """In nanoseconds. What has changed since then is not saved."""
    turn_began: int = 0
    smallest_unsaved: int = 0
    """A file of this many bytes or more may be too large for a snapshot."""

    def is_newer(self, found: os.stat_result | None) -> bool:
        """Tell whether a file may have changed since the save. Some file systems round times down."""
        if found is None:
            return False
        rounding = 0 if found.st_ctime_ns % _SECOND else 2 * _SECOND
        return found.st_ctime_ns + rounding >= self.saved_at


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
    needs_snapshot: bool
    large: list[tuple[Action, bytes]]
    """Files that may be too large for a snapshot, and folders that may hold such files."""


class Wrote(Struct, frozen=True, tag=True):
    """From the supervisor: the journal has a new record. It says so only for the first few."""

    path: bytes


class Ended(Struct, frozen=True, tag=True):
    """From the supervisor: the last process of this kernel has ended."""


Message = Held | Wrote | Ended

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
