"""Building the requests that roll edits back, or put their entries in quarantine afterwards."""

from typing import Any

from msgspec import to_builtins

from whorl.core.errors import UsageError, suggest
from whorl.features.learning.harness.edit_requests import EditRequest, fields_of
from whorl.features.learning.harness.records import HarnessEntry
from whorl.features.learning.harness.store import Harness, PastEdit


def edits_named(harness: Harness, name: str) -> list[PastEdit]:
    """Return the edits that the id of an edit, a refinement or an entry stands for.

    An entry's stands for its latest edit, other than the storing of a verdict.
    A move between scopes is two edits, and either stands for both.
    """
    found = harness.history(name)
    if not found:
        edits = (edit for ledger in harness.ledgers for edit in ledger.edits())
        hint = suggest(name, (known for edit in edits for known in (edit.id, edit.entry_id)))
        raise UsageError(f"There is no edit, refinement or entry {name!r} to roll back.{hint}")
    if all(past.change.edit.entry_id == name.split("/")[-1] for past in found):
        found = [past for past in found if past.change.edit.action != "check"][-1:]
    scopes = {(past.refinement.id, past.change.edit.key): past.ledger.scope for past in found}
    for (refinement, key), scope in scopes.items():
        for other in harness.made_by(refinement):
            ledger, before, edit = other.change
            if ledger.scope != scope and edit.key == key and None in (before, edit.after):
                found.append(other)
    return list(dict.fromkeys(found))


def rolling_back(edits: list[PastEdit]) -> list[EditRequest]:
    """Return requests that undo edits. Only the fields that one changed go back, so later edits stay."""
    requests = []
    planned: dict[tuple[str, str], dict[str, Any] | None] = {}
    for past in reversed(edits):
        ledger, before, edit = past.change
        now = planned.get((ledger.name, edit.key), _fields(ledger.entry(edit.key)))
        old, new = _fields(before), _fields(edit.after)
        if old is None or new is None:
            fields = wanted = old
        elif now is None:
            raise UsageError(f"{edit.key} has been deleted since {edit.id}. Roll back its deletion first.")
        else:
            fields = {name: value for name, value in old.items() if new[name] != value}
            wanted = now | fields
        if wanted != now:
            entry = before or edit.after
            assert entry
            planned[ledger.name, edit.key] = wanted
            base = 0 if now is None else None
            requests.append(
                EditRequest("rollback", entry.kind, ledger.name, entry.id, fields, base, undoes=edit.id)
            )
    if not requests:
        raise UsageError("That has been rolled back already: nothing would change.")
    return requests


def quarantining(harness: Harness, root: str, moments: range, reason: str) -> list[EditRequest]:
    """Return requests that quarantine what the session `root` and its sub-agents wrote at those moments.

    The version from before the first such edit serves meanwhile.
    """
    requests = []
    for ledger in harness.refresh().ledgers:
        last_good: dict[str, HarnessEntry | None] = {}
        for place, edit in enumerate(ledger.edits()):
            if edit.action in ("release", "rollback") and not edit.evidence.root:  # the user has seen it
                last_good.pop(edit.key, None)
            elif edit.after and edit.evidence.root == root and edit.evidence.moment in moments:
                last_good.setdefault(edit.key, ledger.before(place))
            elif edit.action == "create":  # another entry, which only has the same id
                last_good.pop(edit.key, None)
        for key, earlier in last_good.items():
            entry = ledger.entry(key)
            if entry and entry.status == "active":
                standing = to_builtins(earlier) if earlier and earlier.status == "active" else None
                fields = {"status": "quarantined", "reason": reason, "standing": standing}
                requests.append(
                    EditRequest("quarantine", entry.kind, ledger.name, entry.id, fields, cause=reason)
                )
    return requests


def _fields(entry: HarnessEntry | None) -> dict[str, Any] | None:
    return fields_of(entry) if entry else None
