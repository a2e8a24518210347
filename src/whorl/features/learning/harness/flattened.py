"""A harness with its scopes merged and its history dropped, which evaluations start from."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from whorl.core.clock import Clock
from whorl.core.errors import UsageError
from whorl.features.learning.harness.ledger import VERSION, Header, Ledger
from whorl.features.learning.harness.records import USER, Edit, Evidence, HarnessEntry, Refinement
from whorl.features.learning.harness.store import Harness

FlatHarness = dict[str, HarnessEntry]
"""Entries by key, oldest first, since the newer of two equally relevant entries is shown first."""


def of(ledgers: Iterable[Ledger], now: float) -> FlatHarness:
    """Return the entries that an agent would be given. `ledgers` has the narrowest first."""
    stored = (entry for ledger in reversed(list(ledgers)) for entry in ledger.entries())
    in_force = (entry.in_force(now) for entry in stored)
    return {entry.key: entry for entry in in_force if entry}


def read(path: Path) -> Harness:
    """Open one ledger's file as a harness, and refuse it if a line is damaged."""
    harness = Harness([Ledger(path, "global", "global")], Clock()).refresh()
    if harness.problems:
        raise UsageError(f"{path} is not a whole harness. {harness.problems[0]}")
    return harness


def decode(data: bytes) -> Harness:
    """Return the harness in a ledger's bytes."""
    with tempfile.TemporaryDirectory() as folder:  # a ledger keeps in memory all that it has read
        copy = Path(folder, "harness.jsonl")
        copy.write_bytes(data)
        return read(copy)


def encode(flat: FlatHarness, tasks: tuple[str, ...] = ()) -> bytes:
    """Return a ledger's bytes, always the same for the same entries. `tasks` is as `learned_from` gives."""
    if not flat:
        return b""
    edits = [
        Edit(f"e-{number}", "create", entry.key, replace(entry, version=1, expires=None, awaits=None))
        for number, entry in enumerate(flat.values())
    ]
    edits[0] = replace(edits[0], evidence=Evidence(tasks=tasks))
    start = Refinement("r-0", 0, USER, "the start of a rollout", edits=tuple(edits))
    return msgspec.json.Encoder().encode_lines([Header(VERSION), start])


def learned_from(harness: Harness) -> set[str]:
    """Return the marks of the evaluation tasks that a harness was learned from."""
    return {mark for ledger in harness.ledgers for edit in ledger.edits() for mark in edit.evidence.tasks}


def differing(first: FlatHarness, second: FlatHarness) -> list[str]:
    """Return the keys of the entries that differ, or that only one of the two has."""
    ours, theirs = ({(key, entry.fingerprint) for key, entry in flat.items()} for flat in (first, second))
    return sorted({key for key, _ in ours ^ theirs})
