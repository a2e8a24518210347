"""What a user can do to the harness, from `whorl harness` or `/harness`."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from msgspec import to_builtins

from whorl.core.errors import UsageError
from whorl.features.learning.harness import curation, formatting, undoing, usage
from whorl.features.learning.harness.agent_files import Described
from whorl.features.learning.harness.edit_requests import EditRequest
from whorl.features.learning.harness.hints import Hint, Hints
from whorl.features.learning.harness.records import KINDS, USER
from whorl.features.learning.harness.store import Found, Harness

UserAction = Literal["list", "show", "history", "rollback", "release", "pin", "unpin", "delete", "curate"]

_FIELDS: dict[str, dict[str, Any] | None] = {
    "release": {"status": "active", "reason": "", "standing": None, "expires": None},
    "pin": {"pinned": True},
    "unpin": {"pinned": False},
    "delete": None,
}


class Answer(NamedTuple):
    """What an action prints: `data` with `--json`, and otherwise `text`."""

    data: Any
    text: str


def perform(
    harness: Harness,
    action: UserAction,
    name: str | None,
    folders: Iterable[Described] = (),
    whole: Harness | None = None,
) -> Answer:
    """Carry out an action on the entry, edit, refinement or kind `name`. This blocks.

    If `harness` has only some scopes, `whole` has all of them, for the counts of gated runs.
    """
    harness.refresh()
    if action == "list":
        return _list(harness, name, folders, Hints(whole or harness))
    if action == "history":
        return _history(harness, name)
    if action == "curate":
        if name not in (None, "--dry-run"):
            raise UsageError(f"curate covers every entry, and does not take {name!r}.")
        return curate(harness, dry_run=bool(name))
    if not name:
        raise UsageError(f"Say what to {action}, by its id.")
    if action == "show":
        return _show(harness, name, folders, Hints(whole or harness))
    if action == "rollback":
        edits = undoing.edits_named(harness, name)
        return _commit(harness, undoing.rolling_back(edits), f"rollback of {name}")
    ledger, entry = find_one(harness, name)
    if action == "release" and entry.state(harness.clock.now()) == "active":
        raise UsageError(f"{name} is active already.")
    return _commit(harness, [EditRequest(action, entry.kind, ledger.name, entry.id, _FIELDS[action])], action)


def curate(harness: Harness, unused_days: float = curation.UNUSED_DAYS, dry_run: bool = False) -> Answer:
    requests = curation.plan(harness.refresh(), unused_days)
    if not requests:
        return Answer([], "There is nothing to merge or archive.")
    if not dry_run:
        return _commit(harness, requests, "curation")
    lines = list(map(formatting.headline, harness.draft(requests, USER)))
    return Answer(lines, "\n".join((*lines, "Nothing was changed.")))


def find_one(harness: Harness, name: str) -> Found:
    found = harness.find(name)
    if not found:
        raise harness.missing(name)
    if len(found) > 1:
        places = ", ".join(match.reference for match in found)
        raise UsageError(f"{name!r} could be any of {places}. Give one of those.")
    return found[0]


def _list(harness: Harness, kind: str | None, folders: Iterable[Described], hints: Hints) -> Answer:
    if kind not in (None, *KINDS):
        raise UsageError(f"The kinds are {', '.join(KINDS)}, and not {kind!r}.")
    rows = []
    for ledger in harness.ledgers:
        tallies = usage.tally(ledger)
        for entry in ledger.entries():
            rows.append(_row(harness, Found(ledger, entry), tallies[entry.key], hints.about(entry)))
    rows = [row for row in (*rows, *map(formatting.folder_data, folders)) if kind in (None, row["kind"])]
    return Answer(rows, formatting.table(rows))


def _row(harness: Harness, found: Found, tally: usage.Tally, hint: Hint) -> dict[str, Any]:
    counts = {"shown": len(tally.shown), "used": len(tally.used), "hints": to_builtins(hint)}
    return formatting.entry_data(found, harness.clock.now()) | counts


def _show(harness: Harness, name: str, folders: Iterable[Described], hints: Hints) -> Answer:
    if not harness.find(name):
        for skill in folders:
            if skill.name == name:
                text = f"{skill.path}\n{skill.description}\n\n{skill.instructions()}"
                return Answer(formatting.folder_data(skill), text)
        return _history(harness, name)
    found = find_one(harness, name)
    tally = usage.tally(found.ledger)[found.entry.key]
    edits = _history(Harness([found.ledger], harness.clock), found.entry.key)
    hint = hints.about(found.entry)
    text = formatting.entry_text(found, tally, hint, harness.clock.now())
    return Answer(_row(harness, found, tally, hint) | {"edits": edits.data}, f"{text}\n\n{edits.text}")


def _history(harness: Harness, name: str | None) -> Answer:
    edits = list(map(formatting.edit, harness.history(name)))
    if name and not edits:
        raise harness.missing(name)
    return Answer(edits, "\n\n".join(map(formatting.edit_text, edits)) or "No edit has been made.")


def _commit(harness: Harness, requests: list[EditRequest], trigger: str) -> Answer:
    made = harness.commit(requests, USER, trigger)
    lines = [formatting.headline(past.change) for past in made]
    undo = f"To take this back, roll back {made[0].refinement.id}."
    return Answer(list(map(formatting.edit, made)), "\n".join((*lines, undo)))
