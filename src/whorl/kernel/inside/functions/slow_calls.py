"""Slow calls that the host carries out."""

import contextlib
from collections.abc import Callable, Generator, Sequence
from typing import Any, Self, TypeVar

from whorl.core.stubs import Request
from whorl.kernel import frames
from whorl.kernel.inside.functions.pending import Pending
from whorl.kernel.inside.link import link
from whorl.kernel.inside.state import state

R = TypeVar("R")


class SlowCall(Pending[Any]):
    """Work in progress. `await` gives its result."""

    def __init__(
        self,
        label: str,
        request: Request[R],
        finish: Callable[[R], Any] = lambda value: value,
        is_free: bool = False,
    ) -> None:
        """`finish` makes the result of the host's answer. Awaiting a free call uses none of a cell's time."""
        answer = link.call(request, blocking=False)
        self._number, self._finish, self._is_free = answer.number, finish, is_free
        self._finished: list[Any] = []
        super().__init__(label, answer)

    @contextlib.contextmanager
    def _waiting(self) -> Generator[None]:
        tells_host = not (self._waiters or self._future.done() or state.in_background())
        if tells_host:
            link.send(frames.Awaiting(self._number, True, self._is_free))
        try:
            with super()._waiting():
                yield
        finally:
            if tells_host and not self._future.done():
                link.send(frames.Awaiting(self._number, False, False))

    def _take(self) -> Any:
        value = super()._take()
        self._finished = self._finished or [self._finish(value)]
        return self._finished[0]

    @classmethod
    def _abandon(cls, calls: Sequence[Self]) -> None:
        for call in calls:
            call._taken = True
            link.send(frames.Cancel(call._number))
