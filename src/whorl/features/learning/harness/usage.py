"""Which entries agents were shown and which they used. The counts are in a file beside each ledger."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from whorl.core.log.entries import Entry
from whorl.features.learning.harness.ledger import Ledger


class HarnessShown(Entry, frozen=True, tag="harness_shown"):
    entries: tuple[str, ...] = ()
    """References, each `ledger/kind/id`."""
    how: str = "digest"
    cursors: dict[str, int] = {}
    """How many of each ledger's edits the model has been told of."""
    left_out: int = 0


class HarnessUsed(Entry, frozen=True, tag="harness_used"):
    entries: tuple[str, ...]
    how: str

    gives_instructions = True
    is_taken_from_attempts = True


class _Line(Struct, frozen=True, omit_defaults=True):
    time: float
    session: str
    shown: tuple[str, ...] = ()
    used: tuple[str, ...] = ()


class Tally(Struct):
    """The sessions that were shown an entry and that used it, and when that last happened."""

    shown: set[str] = set()
    used: set[str] = set()
    last_shown: float = 0.0
    last_used: float = 0.0


def record(ledgers: Iterable[Ledger], event: HarnessShown | HarnessUsed, session: str) -> None:
    """Append an event to the usage files. The session's log has it too, so a failure only lowers a count."""
    for ledger in ledgers:
        prefix = f"{ledger.name}/"
        if keys := tuple(name.removeprefix(prefix) for name in event.entries if name.startswith(prefix)):
            line = _Line(event.time, session, **{"used" if isinstance(event, HarnessUsed) else "shown": keys})
            with contextlib.suppress(OSError), ledger.path.with_suffix(".usage").open("ab", 0) as file:
                file.write(msgspec.json.encode(line) + b"\n")


def tally(ledger: Ledger) -> defaultdict[str, Tally]:
    """Return the tallies of a ledger's entries, by key."""
    tallies = defaultdict[str, Tally](Tally)
    with contextlib.suppress(OSError), ledger.path.with_suffix(".usage").open("rb") as file:
        for text in file:
            with contextlib.suppress(ValueError):
                line = msgspec.json.decode(text, type=_Line)
                for key in line.shown:
                    tallies[key].shown.add(line.session)
                    tallies[key].last_shown = line.time
                for key in line.used:
                    tallies[key].used.add(line.session)
                    tallies[key].last_used = line.time
    return tallies
