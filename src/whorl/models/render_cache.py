"""A cache of each message in a provider's format, since every request repeats the whole conversation."""

from collections.abc import Callable, Iterable
from typing import Any

from whorl.core.messages import Message
from whorl.models.spec import ModelSpec

Render = Callable[[Message], Iterable[dict[str, Any]]]


class RenderCache:
    """The rendered messages of a conversation's latest request. They are shared, so never change one."""

    def __init__(self) -> None:
        self._spec: ModelSpec | None = None
        self._latest: dict[int, tuple[tuple[dict[str, Any], ...], Message]] = {}
        """Keyed by `id(message)`. The message is kept alive, so that its id is not reused."""

    def wrap(self, render: Render, spec: ModelSpec) -> Render:
        """Return a `render` for the next request, which reuses the results of the last one."""
        known = self._latest if spec == self._spec else {}
        self._spec = spec
        latest = self._latest = {}

        def cached(message: Message) -> Iterable[dict[str, Any]]:
            latest[id(message)] = found = known.get(id(message)) or (tuple(render(message)), message)
            return found[0]

        return cached
