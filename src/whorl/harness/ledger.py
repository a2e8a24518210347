"""One scope's file. Any number of threads and processes may read it and append to it."""

import contextlib
import fcntl
import itertools
import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from whorl import files
from whorl.errors import WhorlError
from whorl.harness.lessons import Edit, Lesson, Outcome, Refinement, Scope
from whorl.harness.ranking import Terms

VERSION = 1

Record = Refinement | Outcome


class _Header(msgspec.Struct, tag_field="type", tag="harness"):
    version: int


_decoder: msgspec.json.Decoder[Record | _Header] = msgspec.json.Decoder(Record | _Header)
_open = weakref.WeakValueDictionary[Path, "Ledger"]()
_opening = threading.Lock()


class Ledger:
    """All that reads or writes the file blocks."""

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

    def lesson(self, key: str) -> Lesson | None:
        return self.edits[self.latest[key]].after if key in self.latest else None

    def lessons(self) -> list[Lesson]:
        with self._lock:
            return [lesson for place in self.latest.values() if (lesson := self.edits[place].after)]

    def in_force(self, now: float) -> dict[str, Lesson]:
        """By key, oldest first."""
        with self._lock:
            edits = self.edits
            return {
                key: lesson
                for key, place in self.latest.items()
                if (stored := edits[place].after) and (lesson := stored.in_force(now))
            }

    def before(self, place: int) -> Lesson | None:
        """The entry as the edit at that place found it."""
        return self.edits[self._previous[place]].after if place in self._previous else None

    def places_of(self, refinement: str) -> list[int]:
        with self._lock:
            places = range(self.refinements.get(refinement, len(self.edits)), len(self.edits))
            return list(itertools.takewhile(lambda place: self.made_by[place].id == refinement, places))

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

    def matches(self, terms: Sequence[str]) -> dict[str, list[str]]:
        """For each term, the keys of the entries that have it."""
        with self._lock:
            keys = dict(zip(self.latest.values(), self.latest, strict=True))
            found = self._terms.look_up(terms, self.edits)
        return {term: list(filter(None, map(keys.get, places))) for term, places in found.items()}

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
            self._terms.keep_up(self.edits)

    def _forget(self) -> None:
        self.edits: list[Edit] = []
        self.made_by: list[Refinement] = []
        """For each edit."""
        self.latest: dict[str, int] = {}
        """By key, a place in `edits`."""
        self.refinements: dict[str, int] = {}
        """By id, the place in `edits` where each begins."""
        self.groups: dict[str, list[str]] = {}
        """By edit, the later refinements that count it as theirs."""
        self.outcomes: dict[str, list[Outcome]] = {}
        self.problems: list[str] = []
        self._previous: dict[int, int] = {}
        self._size = 0
        self._last_line = b""
        self._mark: tuple[int, ...] | None = None
        self._terms = Terms(self.path.with_suffix(".terms"))

    def _read(self, descriptor: int) -> None:
        found, known = os.fstat(descriptor), self._last_line
        if os.pread(descriptor, len(known), self._size - len(known)) != known:  # it was replaced
            self._forget()
        data = os.pread(descriptor, found.st_size - self._size, self._size)
        try:
            records = _decoder.decode_lines(data)
        except (ValueError, RecursionError):
            records, data = self._salvage(descriptor, data)
        self._apply(records)
        self._size, self._mark = self._size + len(data), _mark(found)
        self._last_line = data[data.rfind(b"\n", 0, -1) + 1 :] or self._last_line

    def _salvage(self, descriptor: int, data: bytes) -> tuple[list[Record | _Header], bytes]:
        """The sound records, and the data without a half-written last line, which the next writer drops."""
        records, first = [], os.pread(descriptor, self._size, 0).count(b"\n") + 1
        for number, line in enumerate(data.splitlines(keepends=True), first):
            try:
                records.append(_decoder.decode(line.removeprefix(b"\xef\xbb\xbf")))
            except (ValueError, RecursionError):
                if not line.endswith((b"\n", b"\r")):
                    return records, data.removesuffix(line)
                if line.strip():
                    self.problems.append(f"Line {number} of {self.path} is damaged and was skipped.")
        return records, data

    def _apply(self, records: list[Record | _Header]) -> None:
        edits, latest = self.edits, self.latest
        for record in records:
            if type(record) is Refinement:
                self.refinements[record.id] = place = len(edits)
                for edit in record.edits:
                    self.made_by.append(record)
                    edits.append(edit)
                    if edit.key in latest:
                        self._previous[place] = latest[edit.key]
                    latest[edit.key] = place
                    place += 1
                for grouped in record.groups:
                    self.groups.setdefault(grouped, []).append(record.id)
            elif isinstance(record, Outcome):
                self.outcomes.setdefault(record.subject, []).append(record)
            elif isinstance(record, _Header) and record.version > VERSION:
                raise WhorlError(f"{self.path} was written by a later version of Whorl. Upgrade to open it.")

    def _append(self, descriptor: int, records: list[Record]) -> None:
        if not records:
            return
        is_new, is_open_ended = not self._size, self._size and not self._last_line.endswith(b"\n")
        data = msgspec.json.Encoder().encode_lines([*[_Header(VERSION)] * is_new, *records])
        data = b"\n" + data if is_open_ended else data
        try:
            os.ftruncate(descriptor, self._size)
            written = 0
            while written < len(data):
                written += os.pwrite(descriptor, data[written:], self._size + written)
            os.fsync(descriptor)
        except OSError:
            os.ftruncate(descriptor, self._size)
            raise
        if is_new:
            files.sync_folder(self.path.parent)
        self._read(descriptor)


def _mark(found: os.stat_result) -> tuple[int, ...]:
    return found.st_ino, found.st_size, found.st_mtime_ns
