"""A harness as one flat ledger, for rollouts to start with. The same entries always give the same bytes."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from whorl.core.clock import Clock
from whorl.core.errors import UsageError
from whorl.features.learning.harness.ledger import VERSION, Ledger
from whorl.features.learning.harness.records import USER, Edit, Evidence, HarnessEntry, Refinement
from whorl.features.learning.harness.store import Harness

FlatHarness = dict[str, HarnessEntry]
"""By key, oldest first, since the newer of two equally relevant entries is shown first."""


def of(ledgers: Iterable[Ledger], now: float) -> FlatHarness:
    """What an agent would be given. The ledgers are from the narrowest."""
    stored = (lesson for ledger in reversed(list(ledgers)) for lesson in ledger.entries())
    return {each.key: each for each in filter(None, (lesson.in_force(now) for lesson in stored))}


def read(path: Path) -> Harness:
    (ledger := Ledger(path, "global", "global")).refresh()
    for problem in ledger.index.problems:
        raise UsageError(f"{path} is not a whole harness. {problem}")
    return Harness([ledger], Clock())


def decode(data: bytes) -> Harness:
    """Of a ledger's bytes. It keeps in memory all that it has read."""
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder, "harness.jsonl")).write_bytes(data)
        return read(copy)


def encode(edition: FlatHarness, tasks: tuple[str, ...] = ()) -> bytes:
    """`tasks` are the marks of those that it was learned from."""
    if not edition:
        return b""
    edits = [
        Edit(f"e-{number}", "create", each.key, replace(each, version=1, expires=None, awaits=None))
        for number, each in enumerate(edition.values())
    ]
    edits[0] = replace(edits[0], evidence=Evidence(tasks=tasks))
    start = Refinement("r-0", 0, USER, "the start of a rollout", edits=tuple(edits))
    return msgspec.json.Encoder().encode_lines([{"type": "harness", "version": VERSION}, start])


def learned_from(harness: Harness) -> set[str]:
    """The marks of tasks."""
    return {mark for ledger in harness.ledgers for edit in ledger.edits() for mark in edit.evidence.tasks}


def differing(first: FlatHarness, second: FlatHarness) -> list[str]:
    """Their keys."""
    ours, theirs = ({(key, lesson.fingerprint) for key, lesson in each.items()} for each in (first, second))
    return sorted({key for key, _ in ours ^ theirs})
