"""What was shown to agents and what they used, which tells a lesson never loaded from one ignored."""

import contextlib
import os
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from whorl.core.log.entries import Entry
from whorl.features.learning.harness.ledger import Ledger


class HarnessShown(Entry, frozen=True, tag="harness_shown"):
    entries: tuple[str, ...] = ()
    """Each is `ledger/kind/id`."""
    how: str = "digest"
    cursors: dict[str, int] = {}
    """How many of each ledger's edits the model has been told of."""
    left_out: int = 0


class HarnessUsed(Entry, frozen=True, tag="harness_used"):
    entries: tuple[str, ...]
    how: str


class Mark(Struct, frozen=True, omit_defaults=True):
    """A line of the file beside a ledger."""

    time: float
    session: str
    shown: tuple[str, ...] = ()
    used: tuple[str, ...] = ()


class Tally(Struct):
    shown: int = 0
    used: int = 0
    """In so many sessions."""
    last_shown: float = 0.0
    last_used: float = 0.0


def record(ledgers: Iterable[Ledger], entry: HarnessShown | HarnessUsed, session: str) -> None:
    """The session's log has it too, so a mark that is lost only makes a count too low."""
    for ledger in ledgers:
        prefix = f"{ledger.name}/"
        if keys := tuple(each.removeprefix(prefix) for each in entry.entries if each.startswith(prefix)):
            mark = Mark(entry.time, session, *(((), keys) if isinstance(entry, HarnessUsed) else (keys,)))
            with (
                contextlib.suppress(OSError),
                open(ledger.path.with_suffix(".usage"), "ab", buffering=0) as file,
            ):
                os.write(file.fileno(), msgspec.json.encode(mark) + b"\n")


def tally(ledger: Ledger) -> dict[str, Tally]:
    """By key."""
    tallies, counted = dict[str, Tally](), set[tuple[str, str, str]]()
    with contextlib.suppress(OSError), ledger.path.with_suffix(".usage").open("rb") as file:
        for line in file:
            with contextlib.suppress(ValueError):
                mark = msgspec.json.decode(line, type=Mark)
                for field, keys in (("shown", mark.shown), ("used", mark.used)):
                    for key in keys:
                        found = tallies.setdefault(key, Tally())
                        setattr(found, f"last_{field}", mark.time)
                        if (field, key, mark.session) not in counted:
                            counted.add((field, key, mark.session))
                            setattr(found, field, getattr(found, field) + 1)
    return tallies
