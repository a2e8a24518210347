"""A ledger is one scope's append-only file of edits. Any number of threads and processes may share it."""

import codecs
import contextlib
import fcntl
import os
import threading
import weakref
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from whorl.core import files
from whorl.core.errors import WhorlError
from whorl.core.log.lines import scan
from whorl.features.learning.harness import ranking
from whorl.features.learning.harness.ledger_index import LedgerIndex
from whorl.features.learning.harness.records import Edit, HarnessEntry, Outcome, Refinement, Scope

VERSION = 1

Record = Refinement | Outcome


class Header(msgspec.Struct, tag_field="type", tag="harness"):
    version: int


_decoder: msgspec.json.Decoder[Record | Header] = msgspec.json.Decoder(Record | Header)
_shared = weakref.WeakValueDictionary[Path, "Ledger"]()
_shared_lock = threading.Lock()


class Ledger:
    """One scope's edits, each read from the file when it is first wanted. Reads and writes block.

    An edit's `place` is its position among them, from 0.
    """

    def __init__(self, path: Path, scope: Scope, name: str) -> None:
        self.path = path
        self.scope = scope
        self.name = name
        self._index_path = path.with_suffix(".cache")
        self._lock = threading.RLock()
        self._forget()

    @classmethod
    def at(cls, path: Path, scope: Scope, name: str = "") -> "Ledger":
        """Return the ledger for a file, which every agent in this process shares."""
        with _shared_lock:
            return _shared.get(path) or _shared.setdefault(path, cls(path, scope, name or scope))

    @property
    def is_stale(self) -> bool:
        return files.version(self.path) != self._stamp

    @property
    def length(self) -> int:
        """The number of edits."""
        return len(self.index.offsets)

    def refinement_at(self, place: int) -> Refinement:
        with self._lock:
            offset = self.index.offsets[place]
            if offset not in self._read_lines:
                self._read_lines[offset] = self._line_at(offset)
            return self._read_lines[offset]

    def edit(self, place: int) -> Edit:
        with self._lock:
            offsets = self.index.offsets
            return self.refinement_at(place).edits[place - bisect_left(offsets, offsets[place])]

    def edits(self, start: int = 0) -> Iterator[Edit]:
        return map(self.edit, range(max(start, 0), self.length))

    def entry(self, key: str) -> HarnessEntry | None:
        with self._lock:
            return self.edit(self.index.latest[key]).after if key in self.index.latest else None

    def entries(self) -> list[HarnessEntry]:
        with self._lock:
            return list(filter(None, map(self.entry, self.index.latest)))

    def keys_in_force(self, now: float) -> dict[str, HarnessEntry | None]:
        """Return the keys in force, oldest first. Only the index's `notable` ones come with their entries."""
        with self._lock:
            found: dict[str, HarnessEntry | None] = dict.fromkeys(self.index.latest)
            for key in self.index.notable:
                stored = self.entry(key)
                found[key] = stored and stored.in_force(now)
                if found[key] is None:
                    del found[key]
            return found

    def before(self, place: int) -> HarnessEntry | None:
        """Return the entry as it was before the edit at `place`."""
        previous = self.index.previous
        return self.edit(previous[place]).after if place in previous else None

    def places_of(self, refinement: str) -> range:
        start = self.index.start_of(refinement)
        if start is None or start >= self.length or self.refinement_at(start).id != refinement:
            return range(0)
        return range(start, start + len(self.refinement_at(start).edits))

    def matches(self, terms: Sequence[str]) -> dict[str, list[str]]:
        """Return the keys of the entries that have each term."""
        with self._lock:
            found = self.index.places(terms)
            keys = dict(zip(self.index.latest.values(), self.index.latest, strict=True))
        return {term: list(filter(None, map(keys.get, found[term]))) for term in ranking.rarest(found)}

    def refresh(self) -> None:
        with self._lock:
            if not self.is_stale:
                return
            try:
                with self.path.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH)
                    self._read(file.fileno())
            except FileNotFoundError:
                self._forget()
            except OSError as error:
                raise WhorlError(f"Cannot read the harness {self.path}: {error.strerror}.") from None

    @contextlib.contextmanager
    def writing(self) -> Iterator[list[Record]]:
        """Lock the file and read its news, then append whatever the caller puts in the list."""
        with self._lock:
            try:
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with open(os.open(self.path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as file:
                    fcntl.flock(file, fcntl.LOCK_EX)
                    self._read(file.fileno())
                    records: list[Record] = []
                    yield records
                    self._append(file.fileno(), records)
            except OSError as error:
                raise WhorlError(f"Cannot write the harness {self.path}: {error.strerror}.") from None

    def absorb(self, other: "Ledger") -> None:
        """Append all that another ledger holds, and delete that one."""
        if not other.path.exists():
            return
        with self.writing() as records, other.writing():
            own = set(self.path.read_bytes().split(b"\n"))  # an earlier attempt may have been cut short
            for line in other.path.read_bytes().split(b"\n"):
                with contextlib.suppress(ValueError, RecursionError):
                    record = _decoder.decode(line)
                    if line not in own and not isinstance(record, Header):
                        records.append(record)
        other.path.unlink(missing_ok=True)
        other._index_path.unlink(missing_ok=True)

    def _forget(self) -> None:
        self.index = LedgerIndex()
        self._read_lines: dict[int, Refinement] = {}
        self._stamp: tuple[int, ...] | None = None

    def _line_at(self, offset: int) -> Refinement:
        offsets = self.index.offsets
        following = bisect_right(offsets, offset)
        end = offsets[following] if following < len(offsets) else self.index.size
        with contextlib.suppress(OSError, ValueError), open(self.path, "rb", buffering=0) as file:
            line = os.pread(file.fileno(), end - offset, offset).partition(b"\n")[0]
            record = _decoder.decode(line)
            if isinstance(record, Refinement):
                return record
        self._index_path.unlink(missing_ok=True)
        self._forget()
        raise WhorlError(f"{self.path} was altered by something other than Whorl. Try again.")

    def _read(self, descriptor: int) -> None:
        """Add to the index the lines that it has not seen."""
        stamp = files.version(descriptor)
        index = self.index if self._stamp else LedgerIndex.load(self._index_path)
        if os.pread(descriptor, len(index.last_line), index.size - len(index.last_line)) != index.last_line:
            self._forget()  # the file was replaced
            index = self.index
        for offset, line in scan(descriptor, index.size, os.fstat(descriptor).st_size):
            try:
                record = _decoder.decode(line.removeprefix(codecs.BOM_UTF8))
            except (ValueError, RecursionError):
                if not line.endswith(b"\n"):  # half written: the next writer drops it
                    break
                if line.strip():
                    index.problems.append(
                        f"Line {index.lines + 1} of {self.path} is damaged and was skipped."
                    )
            else:
                self._take(index, record, offset)
            index.size = offset + len(line)
            index.lines += 1
            index.last_line = line
        self.index = index
        self._stamp = stamp
        index.save_if_due(self._index_path)

    def _take(self, index: LedgerIndex, record: Record | Header, offset: int) -> None:
        if isinstance(record, Refinement):
            self._read_lines[offset] = record
        if not isinstance(record, Header):
            index.add(record, offset)
        elif record.version > VERSION:
            raise WhorlError(f"{self.path} was written by a later version of Whorl. Upgrade to open it.")

    def _append(self, descriptor: int, records: list[Record]) -> None:
        if not records:
            return
        size = self.index.size
        data = msgspec.json.Encoder().encode_lines(records if size else [Header(VERSION), *records])
        if size and not self.index.last_line.endswith(b"\n"):
            data = b"\n" + data
        try:
            os.ftruncate(descriptor, size)
            written = 0
            while written < len(data):
                written += os.pwrite(descriptor, data[written:], size + written)
            os.fsync(descriptor)
        except OSError:
            os.ftruncate(descriptor, size)
            raise
        if not size:
            files.sync_folder(self.path.parent)
        self._read(descriptor)
