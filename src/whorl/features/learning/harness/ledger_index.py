"""An index of a ledger's file, so that opening a long one does not mean reading it all.

A long ledger saves its index beside it. Deleting that only costs time.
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
"""The index is saved once this many edits are missing from the saved one."""
_SHARDS = 1024

_Places = dict[str, bytes]
"""For each term, the places of the edits that have it, as the bytes of an array."""


class LedgerIndex(Struct):
    """Where each edit, entry and search term is in a ledger. A place is an edit's position there."""

    version: int = _VERSION
    size: int = 0
    lines: int = 0
    last_line: bytes = b""
    offsets: list[int] = []
    """For each place, where its line starts in the file."""
    latest: dict[str, int] = {}
    """For each key, the place of its latest edit."""
    previous: dict[int, int] = {}
    """For each place, that of the edit before it to the same entry."""
    notable: dict[str, None] = {}
    """The keys that are gone, out of use, pinned, expiring, checked or about the user."""
    refinements: str = ""
    """A line for each, of its id and the place where it begins. It is seldom read, and this loads fastest."""
    groups: dict[str, list[str]] = {}
    """For each edit, the later refinements that count it as theirs."""
    outcomes: dict[str, list[Outcome]] = {}
    problems: list[str] = []
    shards: dict[int, Raw] = {}
    """Encoded `_Places`, split by term. Only those that a query needs are decoded."""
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
        """Return the places of the edits that have each term."""
        return {
            term: array("I", self._shard(_shard_of(term)).get(term, b"") + self.unsharded.get(term, b""))
            for term in terms
        }

    def save_if_due(self, path: Path) -> None:
        if self.unsaved < _SAVE_AFTER:
            return
        changed = {number: self._shard(number) for number in set(map(_shard_of, self.unsharded))}
        for term, places in self.unsharded.items():
            shard = changed[_shard_of(term)]
            shard[term] = shard.get(term, b"") + places
        self.shards |= {number: Raw(msgspec.msgpack.encode(shard)) for number, shard in changed.items()}
        self.unsharded = {}
        self.unsaved = 0
        caches.write(path, self)

    def _add(self, edit: Edit, place: int) -> None:
        if edit.key in self.latest:
            self.previous[place] = self.latest[edit.key]
        self.latest[edit.key] = place
        self.unsaved += 1
        entry = edit.after
        is_special = entry and (entry.pinned or entry.expires or entry.about_user or entry.verdict)
        if entry and entry.status == "active" and not is_special:
            self.notable.pop(edit.key, None)
        else:
            self.notable[edit.key] = None
        if entry:
            served = entry.standing or entry
            for term in ranking.terms(f"{served.id} {served.title} {served.content}"):
                self.unsharded[term] = self.unsharded.get(term, b"") + array("I", [place]).tobytes()

    def _shard(self, number: int) -> _Places:
        return msgspec.msgpack.decode(self.shards[number], type=_Places) if number in self.shards else {}


def _shard_of(term: str) -> int:
    return zlib.crc32(term.encode(errors="replace")) % _SHARDS
