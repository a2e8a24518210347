"""`requireCheck`: what a model writes stays in its session until a check has shown that it helps."""

from collections.abc import Sequence

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.core.errors import UsageError
from whorl.features.learning.agent_harness import harness_of
from whorl.features.learning.harness.edit_requests import Change, EditRequest, fields_of
from whorl.features.learning.harness.records import Action
from whorl.features.learning.harness.store import Harness


def keep_in_session(agent: Agent, requests: Sequence[EditRequest]) -> list[EditRequest]:
    """Redirect to the session each unchecked write to a wider scope. This blocks."""
    if not agent.settings.require_check:
        return list(requests)
    harness = harness_of(agent).refresh()
    session = harness.ledger("session")
    changes = harness.draft(requests)
    unchecked = {change.edit.id: change.edit.key for change in changes if _needs_check(harness, change)}
    put_off = set(unchecked.values())
    written_wider = {edit.key for ledger, _, edit in changes if ledger.scope != "session" and edit.after}
    redirected = set()
    kept = []
    for request, (ledger, before, edit) in zip(requests, changes, strict=True):
        removes_shared = ledger.scope != "session" and edit.key not in written_wider
        if edit.after and edit.id in unchecked:
            if request.action == "rollback":
                raise UsageError(f"Only the user can put the unchecked {edit.key} in {ledger.scope} scope.")
            waiting = session.entry(edit.key)
            updates_waiting = request.action == "update" and waiting and waiting.awaits
            fields = (request.fields or {}) if updates_waiting else fields_of(edit.after)
            fields = fields | {"awaits": ledger.scope}
            action: Action = "update" if waiting or edit.key in redirected else "create"
            redirected.add(edit.key)
            request = replace(request, action=action, id=edit.after.id, fields=fields, base=None)
            kept.append(replace(request, ledger=session.name))
        elif edit.after:
            kept.append(request)
        elif edit.key in put_off or (put_off and removes_shared):
            continue  # a move or a replacement that is put off removes nothing
        elif removes_shared and before and before.result == "helps":
            raise UsageError(f"{edit.key} has been shown to help, so only the user can remove it.")
        else:
            kept.append(request)
    return kept


def _needs_check(harness: Harness, change: Change) -> bool:
    """Return whether a change would put unchecked text before sessions that do not have it already."""
    ledger = change.ledger
    entry = change.edit.after
    if ledger.scope == "session" or entry is None or entry.result == "helps":
        return False
    shared = Harness([harness.ledger("project"), harness.ledger("global")], harness.clock)
    found = shared.usable(entry.key)
    if not found or found.entry.fingerprint != entry.fingerprint:
        return True
    if (found.ledger.scope, ledger.scope) == ("project", "global"):
        raise UsageError(
            f"{entry.key} can go to global scope once the user has found that it helps: "
            f"whorl harness check {found.reference} --eval CONFIG"
        )
    return False
