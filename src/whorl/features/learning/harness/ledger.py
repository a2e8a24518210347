"""One scope's file. Any number of threads and processes may read it and append to it."""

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


class _Header(msgspec.Struct, tag_field="type", tag="harness"):
    version: int


_decoder: msgspec.json.Decoder[Record | _Header] = msgspec.json.Decoder(Record | _Header)
_open = weakref.WeakValueDictionary[Path, "Ledger"]()
_opening = threading.Lock()


class Ledger:
    """All that reads or writes the file blocks. An edit is read when it is first wanted."""

    def __init__(self, path: Path, scope: Scope, name: str) -> None:
        self.path, self.scope, self.name = path, scope, name
        self._lock = threading.RLock()
        self._forget()

    @classmethod
    def at(cls, path: Path, scope: Scope, name: str = "") -> "Ledger":
        """Every agent in a process shares one reading of a file."""
        with _opening:
            return _open.get(path) or _open.setdefault(path, cls(path, scope, name or scope))

    @property
    def is_stale(self) -> bool:
        try:
            return _mark(os.stat(self.path)) != self._mark
        except OSError:
            return self._mark is not None

    @property
    def length(self) -> int:
        """In edits."""
        return len(self.index.offsets)

    def made_by(self, place: int) -> Refinement:
        with self._lock:
            if (offset := self.index.offsets[place]) not in self._read_lines:
                self._read_lines[offset] = self._line_at(offset)
            return self._read_lines[offset]

    def edit(self, place: int) -> Edit:
        with self._lock:
            offsets = self.index.offsets
            return self.made_by(place).edits[place - bisect_left(offsets, offsets[place])]

    def edits(self, start: int = 0) -> Iterator[Edit]:
        return map(self.edit, range(max(start, 0), self.length))

    def place_of(self, key: str) -> int | None:
        """Of its latest edit."""
        return self.index.latest.get(key)

    def entry(self, key: str) -> HarnessEntry | None:
        with self._lock:
            return None if (place := self.place_of(key)) is None else self.edit(place).after

    def entries(self) -> list[HarnessEntry]:
        with self._lock:
            return list(filter(None, map(self.entry, self.index.latest)))

    def keys(self) -> tuple[dict[str, HarnessEntry | None], dict[str, HarnessEntry | None]]:
        """All of them, oldest first and with no values; and the notable ones, with their entries."""
        with self._lock:
            return dict.fromkeys(self.index.latest), {key: self.entry(key) for key in self.index.notable}

    def before(self, place: int) -> HarnessEntry | None:
        """The entry as the edit at that place found it."""
        previous = self.index.previous
        return self.edit(previous[place]).after if place in previous else None

    def places_of(self, refinement: str) -> range:
        start = self.index.start_of(refinement)
        start = self.length if start is None else start
        is_there = start < self.length and self.made_by(start).id == refinement
        return range(start, start + len(self.made_by(start).edits) if is_there else start)

    def matches(self, terms: Sequence[str]) -> dict[str, list[str]]:
        """For each term, the keys of the entries that have it."""
        with self._lock:
            latest, found = self.index.latest, self.index.places(terms)
            keys = dict(zip(latest.values(), latest, strict=True))
        return {term: list(filter(None, map(keys.get, found[term]))) for term in ranking.telling(found)}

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
        """Up to date and locked. What is put in the list is appended at the end."""
        with self._lock:
            try:
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with open(os.open(self.path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as file:
                    fcntl.flock(file, fcntl.LOCK_EX)
                    self._read(file.fileno())
                    yield (records := list[Record]())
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
                    if line not in own and not isinstance(record, _Header):
                        records.append(record)
        other.path.unlink(missing_ok=True)
        other.path.with_suffix(".cache").unlink(missing_ok=True)

    def _forget(self) -> None:
        self.index = LedgerIndex()
        self._read_lines: dict[int, Refinement] = {}
        self._mark: tuple[int, ...] | None = None

    def _line_at(self, offset: int) -> Refinement:
        offsets = self.index.offsets
        following = bisect_right(offsets, offset)
        end = offsets[following] if following < len(offsets) else self.index.size
        with contextlib.suppress(OSError, ValueError), open(self.path, "rb", buffering=0) as file:
            line = os.pread(file.fileno(), end - offset, offset).partition(b"\n")[0]
            if isinstance(record := _decoder.decode(line), Refinement):
                return record
        self.path.with_suffix(".cache").unlink(missing_ok=True)
        self._forget()
        raise WhorlError(f"{self.path} was altered by something other than Whorl. Try again.")

    def _read(self, descriptor: int) -> None:
        found, saved = os.fstat(descriptor), self.path.with_suffix(".cache")
        known = self.index if self._mark else LedgerIndex.load(saved)
        if os.pread(descriptor, len(known.last_line), known.size - len(known.last_line)) != known.last_line:
            self._forget()  # it was replaced
            known = self.index
        for offset, line in scan(descriptor, known.size, found.st_size):
            try:
                record = _decoder.decode(line.removeprefix(b"\xef\xbb\xbf"))
            except (ValueError, RecursionError):
                if not line.endswith(b"\n"):  # half written: the next writer drops it
                    break
                if line.strip():
                    known.problems.append(
                        f"Line {known.lines + 1} of {self.path} is damaged and was skipped."
                    )
            else:
                self._take(known, record, offset)
            known.size, known.lines, known.last_line = offset + len(line), known.lines + 1, line
        self.index, self._mark = known, _mark(found)
        known.save_if_due(saved)

    def _take(self, catalogue: LedgerIndex, record: Record | _Header, offset: int) -> None:
        if isinstance(record, Refinement):
            self._read_lines[offset] = record
        if not isinstance(record, _Header):
            catalogue.add(record, offset)
        elif record.version > VERSION:
            raise WhorlError(f"{self.path} was written by a later version of Whorl. Upgrade to open it.")

    def _append(self, descriptor: int, records: list[Record]) -> None:
        if not records:
            return
        size = self.index.size
        data = msgspec.json.Encoder().encode_lines([*[_Header(VERSION)] * (not size), *records])
        data = b"\n" + data if size and not self.index.last_line.endswith(b"\n") else data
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


def _mark(found: os.stat_result) -> tuple[int, ...]:
    return found.st_ino, found.st_size, found.st_mtime_ns
