"""What a user can do to the harness, from `whorl harness` or `/harness`. Each gives data and text."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from whorl.core.errors import UsageError
from whorl.features.learning.harness import curation, formatting, undoing, usage
from whorl.features.learning.harness.edit_requests import EditRequest
from whorl.features.learning.harness.folders import Folder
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
    data: Any
    text: str


def perform(harness: Harness, verb: UserAction, name: str | None, folders: Iterable[Folder] = ()) -> Answer:
    """This blocks."""
    harness.refresh()
    if verb == "list":
        return _list(harness, name, folders)
    if verb == "history":
        return _history(harness, name)
    if verb == "curate":
        if name not in (None, "--dry-run"):
            raise UsageError(f"curate covers every entry, and does not take {name!r}.")
        return curate(harness, dry_run=bool(name))
    if not name:
        raise UsageError(f"Say what to {verb}, by its id.")
    if verb == "show":
        return _show(harness, name, folders)
    if verb == "rollback":
        return _commit(
            harness, undoing.rolling_back(undoing.edits_named(harness, name)), f"rollback of {name}"
        )
    ledger, lesson = find_one(harness, name)
    if verb == "release" and lesson.state(harness.clock.now()) == "active":
        raise UsageError(f"{name} is active already.")
    return _commit(harness, [EditRequest(verb, lesson.kind, ledger.name, lesson.id, _FIELDS[verb])], verb)


def curate(harness: Harness, unused_days: float = curation.UNUSED_DAYS, dry_run: bool = False) -> Answer:
    if not (wishes := curation.plan(harness.refresh(), unused_days)):
        return Answer([], "There is nothing to merge or archive.")
    if not dry_run:
        return _commit(harness, wishes, "curation")
    lines = list(map(formatting.headline, harness.draft(wishes, USER)))
    return Answer(lines, "\n".join((*lines, "Nothing was changed.")))


def find_one(harness: Harness, name: str) -> Found:
    if not (found := harness.find(name)):
        raise harness.missing(name)
    if len(found) > 1:
        places = ", ".join(each.reference for each in found)
        raise UsageError(f"{name!r} could be any of {places}. Give one of those.")
    return found[0]


def _list(harness: Harness, kind: str | None, folders: Iterable[Folder]) -> Answer:
    if kind not in (None, *KINDS):
        raise UsageError(f"The kinds are {', '.join(KINDS)}, and not {kind!r}.")
    rows = []
    for ledger in harness.ledgers:
        tallies = usage.tally(ledger)
        rows += [_row(harness, Found(ledger, each), tallies) for each in ledger.entries()]
    rows = [row for row in (*rows, *map(formatting.folder, folders)) if kind in (None, row["kind"])]
    return Answer(rows, formatting.table(rows))


def _row(harness: Harness, found: Found, tallies: dict[str, usage.Tally]) -> dict[str, Any]:
    tally = tallies.get(found.entry.key, usage.Tally())
    return formatting.entry(found, harness.clock.now()) | {"shown": tally.shown, "used": tally.used}


def _show(harness: Harness, name: str, folders: Iterable[Folder]) -> Answer:
    if not harness.find(name):
        for skill in (each for each in folders if each.name == name):
            return Answer(
                formatting.folder(skill), f"{skill.path}\n{skill.description}\n\n{skill.instructions()}"
            )
        return _history(harness, name)
    tallies = usage.tally((found := find_one(harness, name)).ledger)
    edits = _history(Harness([found.ledger], harness.clock), found.entry.key)
    text = formatting.detail(found, tallies.get(found.entry.key, usage.Tally()), harness.clock.now())
    return Answer(_row(harness, found, tallies) | {"edits": edits.data}, f"{text}\n\n{edits.text}")


def _history(harness: Harness, name: str | None) -> Answer:
    if not (records := list(map(formatting.edit, harness.history(name)))) and name:
        raise harness.missing(name)
    return Answer(records, "\n\n".join(map(formatting.story, records)) or "No edit has been made.")


def _commit(harness: Harness, wishes: list[EditRequest], trigger: str) -> Answer:
    made = harness.commit(wishes, USER, trigger)
    lines = [formatting.headline(each.change) for each in made]
    undo = f"To take this back, roll back {made[0].refinement.id}."
    return Answer(list(map(formatting.edit, made)), "\n".join((*lines, undo)))
