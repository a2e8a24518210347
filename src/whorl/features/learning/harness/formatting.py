"""Entries and edits as data for programs, and as text for people."""

import difflib
import json
import time
from collections.abc import Sequence
from typing import Any

from msgspec import to_builtins

from whorl.core.text import clip, count
from whorl.core.text import table as in_columns
from whorl.features.learning.harness.agent_files import Described
from whorl.features.learning.harness.edit_requests import IDENTITY, Change, fields_of
from whorl.features.learning.harness.hints import Hint
from whorl.features.learning.harness.records import HarnessEntry
from whorl.features.learning.harness.store import Found, PastEdit
from whorl.features.learning.harness.usage import Tally

_SIDES = {"WITH": "with_it", "WITHOUT": "without_it"}
_ONLY_HINTS = "These are hints and not proof, since the tasks differed. `whorl harness check` measures."


def entry_data(found: Found, now: float) -> dict[str, Any]:
    ledger, entry = found
    fields = {"kind": entry.kind, "id": entry.id, "version": entry.version, **fields_of(entry)}
    del fields["standing"]
    if entry.verdict:
        del fields["verdict"]["essence"]
    fields |= {"scope": ledger.scope, "session": ledger.name.partition(":")[2] or None}
    return fields | {"status": entry.state(now), "edit_id": ledger.edit(ledger.index.latest[entry.key]).id}


def folder_data(skill: Described) -> dict[str, Any]:
    fields = {"kind": skill.kind, "id": skill.name, "title": skill.name, "content": skill.description}
    return fields | {"version": 1, "scope": "folder", "status": "active", "path": skill.path}


def edit(past: PastEdit) -> dict[str, Any]:
    """Return an edit as data, with its diff and outcomes."""
    ledger, before, made = past.change
    refinement = past.refinement
    subjects = (made.id, refinement.id, *ledger.index.groups.get(made.id, ()))
    outcomes = [outcome for subject in subjects for outcome in ledger.index.outcomes.get(subject, ())]
    kind, _, name = made.key.partition("/")
    return {
        "id": made.id,
        "refinement": refinement.id,
        "time": refinement.time,
        "action": made.action,
        "kind": kind,
        "entry": name,
        "scope": ledger.scope,
        "author": refinement.author,
        "trigger": refinement.trigger,
        "summary": refinement.summary,
        "cause": made.cause,
        "evidence": to_builtins(made.evidence),
        "effect": made.effect,
        "check": made.check,
        "outcomes": [{"time": note.time, "author": note.author, "text": note.text} for note in outcomes],
        "diff": between(before, made.after),
    }


def between(before: HarnessEntry | None, after: HarnessEntry | None) -> str:
    """Return a unified diff of two versions of an entry."""
    rows = difflib.unified_diff(_rows(before), _rows(after), lineterm="")
    return "\n".join(list(rows)[2:])


def headline(change: Change) -> str:
    """Return one line that says what an edit did."""
    ledger, before, made = change
    entry = made.after or before
    assert entry
    went_out_of_use = made.after and entry.status not in ("active", before and before.status)
    why = f": {entry.status}, as {entry.reason}" if went_out_of_use else ""
    return f"{made.action} {ledger.scope} {entry.kind} {entry.id}{why}"


def preview(change: Change) -> str:
    return f"{headline(change)}\n{between(change.before, change.edit.after)}"


def table(entries: Sequence[dict[str, Any]]) -> str:
    """Return what `whorl harness list` prints, given the data of entries and folders."""
    has_runs = any(_passed(entry, side) != "-" for entry in entries for side in _SIDES.values())
    sides = _SIDES if has_runs else {}
    rows = [["ID", "KIND", "SCOPE", "STATUS", "SHOWN", "USED", *sides, "CHECK", "TITLE"]]
    notes = []
    if has_runs:
        notes += ["WITH and WITHOUT say how many of this project's gated runs passed.", _ONLY_HINTS]
    for entry in entries:
        status = "pinned" if entry.get("pinned") and entry["status"] == "active" else entry["status"]
        counts = [str(entry.get(name, "-")) for name in ("shown", "used")]
        counts += (_passed(entry, side) for side in sides.values())
        scope = " ".join(filter(None, (entry["scope"], entry.get("session"))))
        title = " ".join(entry["content" if entry["scope"] == "folder" else "title"].split())
        unchecked = "awaited" if entry.get("awaits") else "-"
        result = entry["verdict"]["result"] if entry.get("verdict") else unchecked
        rows.append([entry["id"], entry["kind"], scope, status, *counts, result, clip(title, 60)])
        if status == "quarantined":
            notes.append(f"{entry['id']} is quarantined, as {entry['reason']}.")
    return "\n".join((*in_columns(rows), *notes)) if entries else "The harness is empty."


def entry_text(found: Found, tally: Tally, hint: Hint, now: float) -> str:
    ledger, entry = found
    use = f"shown in {count(len(tally.shown), 'session')}, used in {len(tally.used):,}"
    name = f"{ledger.scope} {entry.kind} {entry.id}, version {entry.version}"
    return "\n".join((f"{name}: {entry.state(now)}; {use}", *_hint_lines(hint), *_rows(entry)))


def edit_text(data: dict[str, Any]) -> str:
    """Return what `whorl harness history` prints of one edit, given its data."""
    evidence = data["evidence"]
    sources = []
    if "session" in evidence:
        first, last = evidence.get("first", 0), evidence.get("last", 0)
        sources.append(f"session {evidence['session']}, entries {first} to {last}")
    if "cited" in evidence:
        sources.append(f"cites {', '.join(map(str, evidence['cited']))}")
    notes = {name: data[name] for name in ("author", "trigger", "summary", "cause", "effect", "check")}
    notes["evidence"] = "; ".join(filter(None, (*sources, evidence.get("text"))))
    when = _date(data["time"])
    lines = ["{id} in {refinement}, {when}: {action} {scope} {kind} {entry}".format(when=when, **data)]
    lines += (f"  {name}: {value}" for name, value in notes.items() if value)
    lines += (f"  outcome, by {outcome['author']}: {outcome['text']}" for outcome in data["outcomes"])
    return "\n".join((*lines, data["diff"]))


def _passed(entry: dict[str, Any], side: str) -> str:
    """Return how many runs passed, and of how many, as in "3/4"."""
    counts = entry.get("hints", {}).get(side)
    total = counts["passed"] + counts["failed"] if counts else 0
    return f"{counts['passed']}/{total}" if total else "-"


def _hint_lines(hint: Hint) -> list[str]:
    sides = {"with it": hint.with_it, "without it": hint.without_it}
    if hint.with_it_elsewhere.total:
        sides["with it in other projects"] = hint.with_it_elsewhere
    if not any(counts.total for counts in sides.values()):
        return []
    told = (f"{counts.passed:,} passed and {counts.failed:,} failed {side}" for side, counts in sides.items())
    return [f"Gated runs: {'; '.join(told)}.", _ONLY_HINTS]


def _rows(entry: HarnessEntry | None) -> list[str]:
    fields = to_builtins(entry) if entry else {}
    rows = []
    for name, value in fields.items():
        if name in ("content", "code", "check"):
            rows += [f"{name}:", *(f"  {row}" for row in value.rstrip().split("\n"))]
        elif name == "verdict":
            rows.append(
                "verdict: {result}, {difference:+.3f} over {tasks:,} tasks on {model}".format(**value)
            )
        elif name == "standing":
            rows.append(f"serving meanwhile: version {value.get('version', 1)}")
        elif name == "expires":
            rows.append(f"expires: {_date(value)}")
        elif name not in IDENTITY:
            rows.append(f"{name}: {value if isinstance(value, str) else json.dumps(value)}")
    return rows


def _date(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))
