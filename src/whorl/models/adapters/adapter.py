"""What an adapter is, and the functions that all adapters share."""

import contextlib
from collections.abc import Iterable
from typing import Any, Protocol

from whorl.core.messages import AssistantMessage, Message
from whorl.models.partial_reply import PartialReply
from whorl.models.render_cache import Render
from whorl.models.request import Json, Post, Request
from whorl.models.spec import Access, ModelSpec

_MOST_IN_A_CALL = 1e10  # tokens or dollars


class Adapter(Protocol):
    """A module that translates to and from one provider protocol. It does no I/O."""

    def post(self, spec: ModelSpec, access: Access, request: Request) -> Post:
        """Build the HTTP request. The messages have already been through `history.repair`."""

    def read(self, event: Json, reply: PartialReply) -> None:
        """Add to `reply` the next event of a stream, or the whole body from a server that did not stream."""


def cached_render(spec: ModelSpec, request: Request, render: Render) -> Render:
    """Return `render`, behind the conversation's cache if the request has one."""
    return request.render_cache.wrap(render, spec) if request.render_cache else render


def alternating_turns(messages: Iterable[Message], render: Render, model_role: str, field: str) -> list[Json]:
    """Merge consecutive messages from one side into a turn, which has a `role` and blocks under `field`."""
    turns: list[Json] = []
    for message in messages:
        role = model_role if isinstance(message, AssistantMessage) else "user"
        if turns and turns[-1]["role"] == role:
            turns[-1][field] += render(message)
        else:
            turns.append({"role": role, field: list(render(message))})
    return turns


def key_header(spec: ModelSpec, access: Access, usual: str = "Authorization") -> dict[str, str]:
    """Return the header that carries the key: the one that `compat.authHeader` names, or else `usual`."""
    name = spec.compat.get("authHeader") or usual
    if not access.key:
        return {}
    if access.is_bearer or name is True or name.lower() == "authorization":
        return {"Authorization": f"Bearer {access.key}"}
    return {name: access.key}


def output_limit(spec: ModelSpec, request: Request) -> int | None:
    usual = spec.max_tokens
    if usual and request.thinking not in (None, "off"):
        usual += spec.thinking_room
    if not request.max_tokens:
        return usual
    return min(request.max_tokens, usual or spec.most_output or request.max_tokens)


def amount(given: Any) -> float | None:
    """Return a provider's count or cost as a number, or None if no call could have it."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if 0 <= float(given) < _MOST_IN_A_CALL:
            return float(given)
    return None


def tokens_in(counts: Json, *names: str) -> int:
    """Return the first of the named counts that is given and not zero, or else 0."""
    amounts = (amount(counts[name]) for name in names if name in counts)
    return int(next(filter(None, amounts), 0))
