"""`requireCheck`: what a model writes stays in its session until a check has shown that it helps."""

from collections.abc import Sequence

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.core.errors import UsageError
from whorl.features.learning.agent_harness import harness_of
from whorl.features.learning.harness.edit_requests import Change, EditRequest, fields_of
from whorl.features.learning.harness.records import Action
from whorl.features.learning.harness.store import Harness


def kept_back(agent: Agent, wishes: Sequence[EditRequest]) -> list[EditRequest]:
    """With each unproven write to a wider scope turned into one to the session's. This blocks."""
    if not agent.settings.require_check:
        return list(wishes)
    harness = harness_of(agent).refresh()
    own, drafted = harness.ledger("session"), harness.draft(wishes)
    unproven = {each.edit.id for each in drafted if _is_unproven(harness, each)}
    arriving = {each.edit.key for each in drafted if each.ledger.scope != "session" and each.edit.after}
    put_off = {each.edit.key for each in drafted if each.edit.id in unproven}
    kept, written = [], set[str]()
    for wish, (ledger, before, edit) in zip(wishes, drafted, strict=True):
        is_shared = ledger.scope != "session"
        if edit.after and edit.id in unproven:
            if wish.action == "rollback":
                raise UsageError(f"Only the user can put the unchecked {edit.key} in {ledger.scope} scope.")
            waiting = own.entry(edit.key)
            is_sequel = wish.action == "update" and waiting and waiting.awaits
            fields = (wish.fields or {} if is_sequel else fields_of(edit.after)) | {"awaits": ledger.scope}
            action: Action = "update" if waiting or edit.key in written else "create"
            written.add(edit.key)
            kept.append(
                replace(wish, action=action, ledger=own.name, id=edit.after.id, fields=fields, base=None)
            )
        elif edit.after:
            kept.append(wish)
        elif edit.key in put_off or (is_shared and put_off and edit.key not in arriving):
            continue  # a move or a replacement that is put off removes nothing
        elif is_shared and before and before.result == "helps" and edit.key not in arriving:
            raise UsageError(f"{edit.key} has been shown to help, so only the user can remove it.")
        else:
            kept.append(wish)
    return kept


def _is_unproven(harness: Harness, change: Change) -> bool:
    """A text that is in force at least as widely already reaches nobody new."""
    ledger, lesson = change.ledger, change.edit.after
    if ledger.scope == "session" or lesson is None or lesson.result == "helps":
        return False
    shared = Harness([harness.ledger("project"), harness.ledger("global")], harness.clock)
    if not (found := shared.usable(lesson.key)) or found.entry.fingerprint != lesson.fingerprint:
        return True
    if (found.ledger.scope, ledger.scope) == ("project", "global"):
        raise UsageError(
            f"{lesson.key} can go to global scope once the user has found that it helps: "
            f"whorl harness check {found.reference} --eval CONFIG"
        )
    return False
