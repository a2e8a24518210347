"""Grouping messages into turns, for the protocols in which two roles must alternate."""

from collections.abc import Iterable

from whorl.core.messages import AssistantMessage, Message
from whorl.models.renderings import Render
from whorl.models.wire import Json


def alternate(messages: Iterable[Message], render: Render, model_role: str, field: str) -> list[Json]:
    """Each turn has a `role`, and under `field` the blocks of all the messages in a row from that side."""
    turns: list[Json] = []
    for message in messages:
        role = model_role if isinstance(message, AssistantMessage) else "user"
        if turns and turns[-1]["role"] == role:
            turns[-1][field] += render(message)
        else:
            turns.append({"role": role, field: list(render(message))})
    return turns
