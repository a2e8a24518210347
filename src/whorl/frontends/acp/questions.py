"""Putting a session's question to an editor."""

import acp
from acp import schema

from whorl.client import items

_TYPE_INSTEAD = "type"
_APPROVAL_KINDS = {"session": "allow_always", "project": "allow_always", "no": "reject_once"}


async def choose(editor: acp.Client, session: str, question: items.Question) -> str | None:
    """Return the option that the user picks in the editor, or None if they must type their answer."""
    if not question.options:
        return None
    kinds = _APPROVAL_KINDS if question.kind == "approval" else {}
    options = {str(number): option for number, option in enumerate(question.options, 1)}
    offered = [
        {"optionId": number, "name": label, "kind": kinds.get(option, "allow_once")}
        for (number, option), label in zip(options.items(), question.labels, strict=True)
    ]
    if question.takes_text:
        offered.append({"optionId": _TYPE_INSTEAD, "name": "Type an answer", "kind": "reject_once"})
    call = schema.ToolCallUpdate(
        tool_call_id=f"question.{question.id}", title=f"{question.heading}: {question.text}", kind="other"
    )
    try:
        response = await editor.request_permission(
            session_id=session,
            tool_call=call,
            options=list(map(schema.PermissionOption.model_validate, offered)),
        )
    except (
        acp.RequestError,
        ConnectionError,
        ValueError,
    ):  # the editor cannot ask, or its answer is malformed
        return None
    return options.get(response.outcome.option_id) if response.outcome.outcome == "selected" else None
