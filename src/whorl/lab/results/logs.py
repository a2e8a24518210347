"""Reading what happened in a rollout from its session logs."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from whorl.core.log import lines
from whorl.core.log.entries import (
    CellResult,
    Entry,
    Failure,
    Forked,
    GaveUp,
    Halt,
    Input,
    ModelCall,
    Reply,
    Violation,
)
from whorl.core.log.run_entries import RunEnded, RunStarted
from whorl.core.log.store import folder_of
from whorl.features.attempts.rounds import AttemptChanged, AttemptTaken, Copying
from whorl.features.learning.harness.usage import HarnessShown, HarnessUsed
from whorl.features.subagents.child_records import Reported, Spawned, Woken
from whorl.lab.results.row import join_versions


def entries(path: Path) -> Iterator[Entry]:
    """Yield the entries of a log, or none if it cannot be read."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        yield from filter(None, map(lines.decode, file))


def _own_entries(path: Path) -> list[Entry]:
    """Return a log's entries, without those that are copies of another agent's.

    An attempt's log starts with the session's entries, and the session's log repeats the winner's.
    """
    own: list[Entry] = []
    is_copying = False
    for entry in entries(path):
        if isinstance(entry, Forked):
            own.clear()
        elif isinstance(entry, Copying | AttemptTaken):
            is_copying = isinstance(entry, Copying)
        elif not is_copying:
            own.append(entry)
    return own


def _logs_of_tree(root: Path) -> list[Path]:
    return [root, *(folder_of(root) / "agents").glob("*.jsonl")]


def outage(root: Path, model: str) -> str | None:
    """Return why a provider left any call of a tree of agents unanswered, if one did.

    A refused key counts only for the rollout's own `model`, since an agent may choose one that has no key.
    """
    for path in _logs_of_tree(root):
        called = model if path == root else ""
        for entry in entries(path):
            if isinstance(entry, ModelCall):
                called = entry.model
            causes = ("outage", "credentials") if called == model else ("outage",)
            if isinstance(entry, Halt | GaveUp) and entry.cause in causes:
                return entry.text
    return None


def seconds_in_outages(root: Path) -> float:
    """Return how long the root agent spent on turns that a provider failed, and on waiting to try again."""
    lost = 0.0
    failed_at = None
    for entry in entries(root):
        if isinstance(entry, Reply | Failure):
            lost += max(0.0, entry.time - entry.seconds - (failed_at or entry.time))
            failed_at = None
        if isinstance(entry, Failure) and entry.fault.halt_cause == "outage":
            lost += entry.seconds
            failed_at = entry.time
    return lost


def facts(root: Path, model: str) -> tuple[dict[str, Any], list[str]]:
    """Return the fields of a row that come from the logs of a tree of agents, and its violations."""
    began = lines.read_header(root).time
    end = 0.0
    requests = 0
    cell_statuses = Counter[str]()
    versions = defaultdict[str, set[str]](set)
    harness_keys = defaultdict[type[Entry], set[str]](set)
    at_work: dict[str, float] = {}
    stretches = []
    births = []
    violations = []
    passed_gates = None
    attempt_states: dict[tuple[int, int], str] = {}
    for path in _logs_of_tree(root):
        for entry in _own_entries(path):
            moment = round(entry.time - began, 3)
            end = max(end, moment)
            match entry:
                case CellResult():
                    cell_statuses[entry.status] += 1
                case Input(source="user") if path == root:
                    requests += 1
                case ModelCall() if entry.usage.total:
                    versions[entry.model].add(entry.version)
                case Violation():
                    violations.append(entry.detail)
                case RunStarted() if entry.gates:
                    passed_gates = False
                case RunEnded() if passed_gates is not None:
                    passed_gates = entry.ending == "finished"
                case AttemptChanged():
                    attempt_states[entry.round, entry.attempt.number] = entry.attempt.state
                case HarnessShown() | HarnessUsed():
                    harness_keys[type(entry)].update(name.partition("/")[2] for name in entry.entries)
                case Spawned():
                    at_work[entry.child] = moment
                    births.append(moment)
                case Woken():
                    at_work[entry.child] = moment
                case Reported() if entry.child in at_work:
                    stretches.append((at_work.pop(entry.child), moment))
    return {
        "model_version": join_versions(versions[model]),
        "other_models": sorted(versions.keys() - {model}),
        "cells": cell_statuses.total(),
        "tool_failures": cell_statuses.total() - cell_statuses["ok"],
        "interventions": max(0, requests - 1),
        "passed_gates": passed_gates,
        "attempt_states": [state for _, state in sorted(attempt_states.items())],
        "agents": sorted(stretches + [(since, end) for since in at_work.values()]),
        "births": sorted(births),
        "subagents": len(births),
        "shown": sorted(harness_keys[HarnessShown]),
        "used": sorted(harness_keys[HarnessUsed]),
    }, violations
