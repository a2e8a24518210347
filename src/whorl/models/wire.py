"""What the adapters share: the request that they build, their faults, and reading counts and limits."""

import contextlib
from typing import Any

from msgspec import Struct

from whorl.core.messages import Fault
from whorl.models.renderings import Render
from whorl.models.request import Request
from whorl.models.spec import Access, ModelSpec

Json = dict[str, Any]

_MOST_IN_A_CALL = 1e10
"""Of tokens or of dollars."""


class Post(Struct, frozen=True):
    url: str
    headers: dict[str, str]
    body: Json


class ProviderFault(Exception):
    """Ends a call from inside a stream."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.message)
        self.fault = fault


def remembered(spec: ModelSpec, request: Request, render: Render) -> Render:
    """`render`, which is not asked again about a message of the conversation's last request."""
    return request.renderings.through(render, spec) if request.renderings else render


def key_header(spec: ModelSpec, access: Access, usual: str = "Authorization") -> dict[str, str]:
    name = spec.compat.get("authHeader") or usual
    if not access.key:
        return {}
    if name is True or name.lower() == "authorization":
        return {"Authorization": f"Bearer {access.key}"}
    return {name: access.key}


def amount(given: Any) -> float | None:
    """A count or a cost from a provider, unless it is one that no call could have."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if 0 <= (number := float(given)) < _MOST_IN_A_CALL:
            return number
    return None


def tokens_in(counts: Json, *names: str) -> int:
    """The first of these counts that is given."""
    return int(next(filter(None, (amount(counts[name]) for name in names if name in counts)), 0))


def output_limit(spec: ModelSpec, request: Request) -> int | None:
    return min(filter(None, (request.max_tokens, spec.max_tokens)), default=None)
