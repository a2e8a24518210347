"""Which entries agents were shown and used, and how gated runs went. It is in a file beside each ledger."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from whorl.core.log.entries import Entry
from whorl.features.learning.harness.ledger import Ledger
from whorl.features.learning.harness.records import HarnessEntry
from whorl.features.learning.harness.store import Found, Harness


class HarnessShown(Entry, frozen=True, tag="harness_shown"):
    entries: tuple[str, ...] = ()
    """References, each `ledger/kind/id`."""
    how: str = "digest"
    cursors: dict[str, int] = {}
    """How many of each ledger's edits the model has been told of."""
    left_out: int = 0
    fingerprints: dict[str, str] = {}
    """Which text of each entry it was, by key."""
    withdrawn: tuple[str, ...] = ()
    """The keys of the entries that the model was told to disregard."""


class HarnessUsed(Entry, frozen=True, tag="harness_used"):
    entries: tuple[str, ...]
    how: str
    fingerprints: dict[str, str] = {}

    gives_instructions = True
    is_taken_from_attempts = True

    @classmethod
    def of(cls, found: Found, how: str) -> "HarnessUsed":
        return cls((found.reference,), how, fingerprints_of([found.entry]))


class GatedRun(Struct, frozen=True):
    """A run that passed or failed its gates, and the entries that the agent had in it."""

    session: str
    first: int
    last: int
    """With `first`, its span in the session's log."""
    passed: bool
    keys: frozenset[str]
    fingerprints: frozenset[str]


class Source(Struct, frozen=True):
    """The span of a session's log from which a model wrote the text that has this fingerprint."""

    fingerprint: str
    session: str
    first: int
    last: int


class Line(Struct, frozen=True, omit_defaults=True):
    time: float
    session: str
    shown: tuple[str, ...] = ()
    used: tuple[str, ...] = ()
    run: GatedRun | None = None
    source: Source | None = None


class Tally(Struct):
    """The sessions that were shown an entry and that used it, and when that last happened."""

    shown: set[str] = set()
    used: set[str] = set()
    last_shown: float = 0.0
    last_used: float = 0.0


_decoder = msgspec.json.Decoder(Line)


def fingerprints_of(entries: Iterable[HarnessEntry]) -> dict[str, str]:
    return {entry.key: entry.fingerprint for entry in entries}


def record(ledgers: Iterable[Ledger], event: HarnessShown | HarnessUsed, session: str) -> None:
    """Append an event to the usage files. The session's log has it too, so a failure only lowers a count."""
    for ledger in ledgers:
        prefix = f"{ledger.name}/"
        if keys := tuple(name.removeprefix(prefix) for name in event.entries if name.startswith(prefix)):
            is_use = isinstance(event, HarnessUsed)
            line = Line(event.time, session, shown=() if is_use else keys, used=keys if is_use else ())
            _append(ledger, [line])


def record_for_hints(harness: Harness, line: Line) -> None:
    """Append a run or a source for the project, and for other projects if there are global entries."""
    _append(harness.ledger("project"), [line])
    if harness.ledger("global").length:
        _append(harness.ledger("global"), [line])


def move(old: Ledger, new: Ledger) -> None:
    """Add one ledger's usage to another's, and delete the first one's file."""
    moved = list(lines(old))
    if moved and _append(new, moved):
        _path(old).unlink(missing_ok=True)


def lines(ledger: Ledger) -> Iterator[Line]:
    """Yield the lines of a ledger's usage file that can be read."""
    with contextlib.suppress(OSError), _path(ledger).open("rb") as file:
        for text in file:
            with contextlib.suppress(ValueError):
                yield _decoder.decode(text)


def tally(ledger: Ledger) -> defaultdict[str, Tally]:
    """Return the tallies of a ledger's entries, by key."""
    tallies = defaultdict[str, Tally](Tally)
    for line in lines(ledger):
        for key in line.shown:
            tallies[key].shown.add(line.session)
            tallies[key].last_shown = line.time
        for key in line.used:
            tallies[key].used.add(line.session)
            tallies[key].last_used = line.time
    return tallies


def _path(ledger: Ledger) -> Path:
    return ledger.path.with_suffix(".usage")


def _append(ledger: Ledger, new: list[Line]) -> bool:
    """Append lines, and return whether they were written."""
    data = msgspec.json.Encoder().encode_lines(new)
    try:
        ledger.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _path(ledger).open("ab", 0) as file:
            return file.write(data) == len(data)
    except OSError:
        return False
