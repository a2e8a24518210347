"""Entries and edits as data for programs, and as text for people."""

import difflib
import json
import time
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import to_builtins

from whorl.core.text import clip, count
from whorl.core.text import table as in_columns
from whorl.features.learning.harness.edit_requests import Change, fields_of
from whorl.features.learning.harness.folders import Folder
from whorl.features.learning.harness.records import HarnessEntry
from whorl.features.learning.harness.store import Found, PastEdit
from whorl.features.learning.harness.usage import Tally

_LONG = ("content", "code", "check")


def entry(found: Found, now: float) -> dict[str, Any]:
    ledger, lesson = found
    fields = {"kind": lesson.kind, "id": lesson.id, "version": lesson.version, **fields_of(lesson)}
    del fields["standing"]
    if lesson.verdict:
        del fields["verdict"]["essence"]
    place = {"scope": ledger.scope, "session": ledger.name.partition(":")[2] or None}
    return (
        fields
        | place
        | {"status": lesson.state(now), "edit_id": ledger.edit(ledger.index.latest[lesson.key]).id}
    )


def folder(skill: Folder) -> dict[str, Any]:
    fields = {"kind": "skill", "id": skill.name, "title": skill.name, "content": skill.description}
    return fields | {"version": 1, "scope": "folder", "status": "active", "path": skill.path}


def edit(past: PastEdit) -> dict[str, Any]:
    (ledger, _, made), refinement = past.change, past.refinement
    groups = ledger.index.groups.get(made.id, ())
    outcomes = [
        each for name in (made.id, refinement.id, *groups) for each in ledger.index.outcomes.get(name, ())
    ]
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
        "outcomes": [{"time": each.time, "author": each.author, "text": each.text} for each in outcomes],
        "diff": diff(past.change),
    }


def diff(change: Change) -> str:
    return between(change.before, change.edit.after)


def between(before: HarnessEntry | None, after: HarnessEntry | None) -> str:
    rows = difflib.unified_diff(_rows(before), _rows(after), lineterm="")
    return "\n".join(list(rows)[2:])


def headline(change: Change) -> str:
    ledger, before, made = change
    lesson = made.after or before
    assert lesson
    is_news = made.after and lesson.status != "active" and lesson.status != (before and before.status)
    fate = f": {lesson.status}, as {lesson.reason}" if is_news else ""
    return f"{made.action} {ledger.scope} {lesson.kind} {lesson.id}{fate}"


def changes(drafted: Iterable[Change]) -> str:
    return "\n".join(f"{headline(each)}\n{diff(each)}" for each in drafted)


def table(entries: Sequence[dict[str, Any]]) -> str:
    rows = [("ID", "KIND", "SCOPE", "STATUS", "SHOWN", "USED", "CHECK", "TITLE")]
    for each in entries:
        status = "pinned" if each.get("pinned") and each["status"] == "active" else each["status"]
        counts = (str(each.get(name, "-")) for name in ("shown", "used"))
        scope = " ".join(filter(None, (each["scope"], each.get("session"))))
        title = each["content"] if each["scope"] == "folder" else each["title"]
        result = (
            each["verdict"]["result"] if each.get("verdict") else "awaited" if each.get("awaits") else "-"
        )
        brief = clip(" ".join(title.split()), 60)
        rows.append((each["id"], each["kind"], scope, status, *counts, result, brief))  # type: ignore[arg-type]
    held = [
        f"{each['id']} is quarantined, as {each['reason']}."
        for each in entries
        if each["status"] == "quarantined"
    ]
    return "\n".join((*in_columns(rows), *held)) if entries else "The harness is empty."


def detail(found: Found, tally: Tally, now: float) -> str:
    lesson = found.entry
    use = f"shown in {count(tally.shown, 'session')}, used in {tally.used:,}"
    name = f"{found.ledger.scope} {lesson.kind} {lesson.id}, version {lesson.version}"
    return "\n".join((f"{name}: {lesson.state(now)}; {use}", *_rows(lesson)))


def story(record: dict[str, Any]) -> str:
    """Of one edit."""
    evidence = record["evidence"]
    span = (
        f"session {evidence['session']}, entries {evidence.get('first', 0)} to {evidence.get('last', 0)}"
        if "session" in evidence
        else ""
    )
    cited = f"cites {', '.join(map(str, evidence['cited']))}" if "cited" in evidence else ""
    notes = {name: record[name] for name in ("author", "trigger", "summary", "cause", "effect", "check")}
    notes["evidence"] = "; ".join(filter(None, (span, cited, evidence.get("text"))))
    return "\n".join(
        (
            "{id} in {refinement}, {when}: {action} {scope} {kind} {entry}".format(
                when=_date(record["time"]), **record
            ),
            *(f"  {name}: {value}" for name, value in notes.items() if value),
            *(f"  outcome, by {each['author']}: {each['text']}" for each in record["outcomes"]),
            record["diff"],
        )
    )


def _rows(lesson: HarnessEntry | None) -> list[str]:
    fields = to_builtins(lesson) if lesson else {}
    rows = []
    for name, value in fields.items():
        if name in _LONG:
            rows += [f"{name}:", *(f"  {row}" for row in value.rstrip().split("\n"))]
        elif name == "verdict":
            rows.append(
                "verdict: {result}, {difference:+.3f} over {tasks:,} tasks on {model}".format(**value)
            )
        elif name == "standing":
            rows.append(f"serving meanwhile: version {value.get('version', 1)}")
        elif name not in ("kind", "id", "version"):
            shown = (
                _date(value) if name == "expires" else value if isinstance(value, str) else json.dumps(value)
            )
            rows.append(f"{name}: {shown}")
    return rows


def _date(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))
