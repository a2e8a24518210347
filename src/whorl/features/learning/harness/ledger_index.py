"""Where things are in a ledger's file, so that opening it does not mean reading it.

A long ledger saves its catalogue beside it. Deleting that only costs time.
"""

import zlib
from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
from msgspec import Raw, Struct

from whorl.core.log import caches
from whorl.features.learning.harness import ranking
from whorl.features.learning.harness.records import Edit, Outcome, Refinement

_VERSION = 1
_SAVE_AFTER = 64
"""Edits that a reader would otherwise have to go through."""
_SHARDS = 1024

_Places = dict[str, bytes]
"""By term, an array of them."""
_shard = msgspec.msgpack.Decoder(_Places)


class LedgerIndex(Struct):
    """A place is an edit's number in the ledger."""

    version: int = _VERSION
    size: int = 0
    lines: int = 0
    last_line: bytes = b""
    offsets: list[int] = []
    """By place, of its line."""
    latest: dict[str, int] = {}
    """By key."""
    previous: dict[int, int] = {}
    """By place, that of the edit before it to the same entry."""
    notable: dict[str, None] = {}
    """The keys that are gone, out of use, pinned, expiring, checked or about the user."""
    refinements: str = ""
    """A line for each, of its id and the place where it begins. It is seldom read, and this loads fastest."""
    groups: dict[str, list[str]] = {}
    """By edit, the later refinements that count it as theirs."""
    outcomes: dict[str, list[Outcome]] = {}
    problems: list[str] = []
    shards: dict[int, Raw] = {}
    """Of terms, with the places that have them. Only those that a query needs are decoded."""
    unsharded: _Places = {}
    unsaved: int = 0

    @classmethod
    def load(cls, path: Path) -> "LedgerIndex":
        saved = caches.read(path, cls)
        return saved if saved and saved.version == _VERSION else cls()

    def add(self, record: Refinement | Outcome, offset: int) -> None:
        if isinstance(record, Outcome):
            self.outcomes.setdefault(record.subject, []).append(record)
            return
        self.refinements += f"\n{record.id} {len(self.offsets)}"
        for edit in record.edits:
            self._add(edit, len(self.offsets))
            self.offsets.append(offset)
        for grouped in record.groups:
            self.groups.setdefault(grouped, []).append(record.id)

    def start_of(self, refinement: str) -> int | None:
        _, found, rest = self.refinements.rpartition(f"\n{refinement} ")
        return int(rest.partition("\n")[0]) if found else None

    def places(self, terms: Iterable[str]) -> dict[str, Sequence[int]]:
        return {
            term: array("I", self._shard(_number(term)).get(term, b"") + self.unsharded.get(term, b""))
            for term in terms
        }

    def save_if_due(self, path: Path) -> None:
        if self.unsaved < _SAVE_AFTER:
            return
        changed = {number: self._shard(number) for number in set(map(_number, self.unsharded))}
        for term, places in self.unsharded.items():
            shard = changed[_number(term)]
            shard[term] = shard.get(term, b"") + places
        self.shards |= {number: Raw(msgspec.msgpack.encode(each)) for number, each in changed.items()}
        self.unsharded, self.unsaved = {}, 0
        caches.write(path, self)

    def _add(self, edit: Edit, place: int) -> None:
        if edit.key in self.latest:
            self.previous[place] = self.latest[edit.key]
        self.latest[edit.key], self.unsaved, lesson = place, self.unsaved + 1, edit.after
        if (
            lesson
            and lesson.status == "active"
            and not (lesson.pinned or lesson.expires or lesson.about_user or lesson.verdict)
        ):
            self.notable.pop(edit.key, None)
        else:
            self.notable[edit.key] = None
        for term in ranking.terms_of(lesson.standing or lesson) if lesson else ():
            self.unsharded[term] = self.unsharded.get(term, b"") + array("I", [place]).tobytes()

    def _shard(self, number: int) -> _Places:
        return _shard.decode(self.shards[number]) if number in self.shards else {}


def _number(term: str) -> int:
    return zlib.crc32(term.encode(errors="replace")) % _SHARDS
