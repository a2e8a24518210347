"""The wishes that take edits back, or into quarantine after the fact."""

from collections.abc import Callable
from typing import Any

from msgspec import to_builtins

from whorl.core.errors import UsageError, suggest
from whorl.features.learning.harness.edit_requests import EditRequest, fields_of
from whorl.features.learning.harness.records import Edit, HarnessEntry
from whorl.features.learning.harness.store import Harness, PastEdit


def edits_named(harness: Harness, name: str) -> list[PastEdit]:
    """The edits that a name stands for. An entry's stands for its latest, and half of a move for both.

    Storing a verdict is not an edit that anyone means by an entry's name.
    """
    if not (found := harness.history(name)):
        known = (
            each for ledger in harness.ledgers for e in ledger.edits() for each in (e.id, e.key.split("/")[1])
        )
        raise UsageError(
            f"There is no edit, refinement or entry {name!r} to roll back.{suggest(name, known)}"
        )
    is_entry = all(name.split("/")[-1] == each.change.edit.key.split("/")[1] for each in found)
    found = [each for each in found if each.change.edit.action != "check"][-1:] if is_entry else found
    homes = {(each.refinement.id, each.change.edit.key): each.ledger for each in found}
    halves = (
        PastEdit(ledger, place)
        for (refinement, key), home in homes.items()
        for ledger in harness.ledgers
        if ledger.scope != home.scope
        for place in ledger.places_of(refinement)
        if ledger.edit(place).key == key and None in (ledger.edit(place).after, ledger.before(place))
    )
    return list(dict.fromkeys((*found, *halves)))


def rolling_back(edits: list[PastEdit]) -> list[EditRequest]:
    """Only the fields that an edit changed go back, so that later edits to others stay."""
    wishes, states = [], dict[tuple[str, str], dict[str, Any] | None]()
    for past in reversed(edits):
        ledger, before, edit = past.change
        current = ledger.entry(edit.key)
        now = states.get((ledger.name, edit.key), _fields(current))
        old, new = _fields(before), _fields(edit.after)
        if old is None or new is None:
            fields = wanted = old
        elif now is None:
            raise UsageError(f"{edit.key} has been deleted since {edit.id}. Roll back its deletion first.")
        else:
            fields = {name: value for name, value in old.items() if new[name] != value}
            wanted = now | fields
        if wanted != now:
            lesson = before or edit.after
            assert lesson
            states[ledger.name, edit.key] = wanted
            base = 0 if now is None else None
            wishes.append(
                EditRequest("rollback", lesson.kind, ledger.name, lesson.id, fields, base, undoes=edit.id)
            )
    if not wishes:
        raise UsageError("That has been rolled back already: nothing would change.")
    return wishes


def quarantining(harness: Harness, is_tainted: Callable[[Edit], bool], reason: str) -> list[EditRequest]:
    """Each entry that a tainted edit wrote. The version before the first of them serves meanwhile."""
    sound: dict[tuple[str, str], HarnessEntry | None] = {}
    for ledger in harness.ledgers:
        for place, edit in enumerate(ledger.edits()):
            if edit.action in ("release", "rollback") and not edit.evidence.root:  # the user has seen it
                sound.pop((ledger.name, edit.key), None)
            elif edit.after and is_tainted(edit):
                sound.setdefault((ledger.name, edit.key), ledger.before(place))
            elif edit.action == "create":  # another entry, which only has the same id
                sound.pop((ledger.name, edit.key), None)
    wishes = []
    for ledger in harness.ledgers:
        for (name, key), earlier in sound.items():
            if name == ledger.name and (lesson := ledger.entry(key)) and lesson.status == "active":
                standing = to_builtins(earlier) if earlier and earlier.status == "active" else None
                fields = {"status": "quarantined", "reason": reason, "standing": standing}
                wishes.append(EditRequest("quarantine", lesson.kind, name, lesson.id, fields, cause=reason))
    return wishes


def _fields(lesson: HarnessEntry | None) -> dict[str, Any] | None:
    return fields_of(lesson) if lesson else None
