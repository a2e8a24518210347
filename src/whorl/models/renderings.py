"""Remembering what an adapter made of each message, since each request holds the whole conversation again."""

from collections.abc import Callable, Iterable
from typing import Any

from whorl.core.messages import Message
from whorl.models.spec import ModelSpec

Render = Callable[[Message], Iterable[dict[str, Any]]]


class Renderings:
    """Those of one conversation's latest request. The next shares them, so nothing may change one."""

    def __init__(self) -> None:
        self._spec: ModelSpec | None = None
        self._latest: dict[int, tuple[tuple[dict[str, Any], ...], Message]] = {}
        """By the message's `id`. The message is held, so that no other can have that."""

    def through(self, render: Render, spec: ModelSpec) -> Render:
        """`render`, for the next request."""
        known = self._latest if spec == self._spec else {}
        self._spec, self._latest = spec, {}
        latest = self._latest

        def remembering(message: Message) -> Iterable[dict[str, Any]]:
            latest[id(message)] = found = known.get(id(message)) or (tuple(render(message)), message)
            return found[0]

        return remembering
