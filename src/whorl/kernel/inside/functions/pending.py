"""Slow calls, which start at once, can be awaited from any event loop, and never fail unnoticed."""

import asyncio
import contextlib
import os
import threading
from collections.abc import Awaitable, Coroutine, Generator, Sequence
from concurrent.futures import Future
from typing import Any, Generic, NoReturn, Self, TypeVar

from whorl.core.text import encodable
from whorl.kernel import stubs
from whorl.kernel.inside.link import link
from whorl.kernel.inside.state import state

T = TypeVar("T")


class NotAwaited(TypeError, AttributeError):
    pass


class Pending(Generic[T]):
    """Work in progress. `await` gives its result."""

    def __init__(self, label: str, future: Future[T]) -> None:
        self._label, self._future = label, future
        self._cell = state.cell
        self._waiters = 0
        self._was_awaited = self._taken = False
        self._notice_key: str | None = None
        self._coroutine: Coroutine[Any, Any, T] | None = None
        tracker.add(self)
        future.add_done_callback(lambda _: tracker.finished(self))

    def __await__(self) -> Generator[Any, None, T]:
        return self._result().__await__()

    def __repr__(self) -> str:
        return f"<{self._label}: {'finished' if self._future.done() else 'running'}; await it for the result>"

    # With these three it is a coroutine to `asyncio.run` and `asyncio.create_task`.

    def send(self, value: Any) -> Any:
        return self._as_coroutine().send(value)

    def throw(self, *error: Any) -> Any:
        return self._as_coroutine().throw(*error)

    def close(self) -> None:
        if self._coroutine:
            self._coroutine.close()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._not_a_value()

    def _not_a_value(self, *_: object) -> NoReturn:
        raise NotAwaited(f"{self._label} has started, and this is not its result: add await before it")

    __str__ = __format__ = __iter__ = __len__ = __getitem__ = __contains__ = _not_a_value
    __add__ = __radd__ = __int__ = __float__ = __lt__ = __gt__ = _not_a_value

    def __bool__(self) -> bool:
        self._not_a_value()

    def _as_coroutine(self) -> Coroutine[Any, Any, T]:
        self._coroutine = self._coroutine or self._result()
        return self._coroutine

    async def _result(self) -> T:
        # Not `wrap_future`: a waiter that gives up, as in `wait_for`, must not end the work.
        loop = asyncio.get_running_loop()
        done = asyncio.Event()

        def wake(_: object) -> None:
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(done.set)

        with self._waiting():
            self._future.add_done_callback(wake)
            await done.wait()
            return self._take()

    @contextlib.contextmanager
    def _waiting(self) -> Generator[None]:
        self._waiters += 1
        self._was_awaited = True
        try:
            yield
        finally:
            self._waiters -= 1

    def _take(self) -> T:
        """Return the result, blocking until it is there. The model then needs no notice of it."""
        self._future.exception()
        tracker.taken(self)
        return self._future.result()

    def _as_last_value(self, is_named: bool) -> Awaitable[Any]:
        """Return what to await if a cell ends with this call, or with a variable that holds it."""
        return self

    def _notice(self) -> str | None:
        """Return what the model must be told if this ends with nobody waiting."""
        error = self._future.exception()
        return f"{self._label}, which nobody awaited, failed: {error}" if error else None

    @classmethod
    def _abandon(cls, calls: Sequence[Self]) -> None:
        """React to an interrupt of the cell that started these calls and was waiting for them."""

    def _outlive_cell(self) -> None:
        """React to the end of the cell that started this call, which is still running."""

    def _after_notice(self) -> None:
        """React to the end of this call, once any notice of it is on its way."""


class Tracker:
    """Makes sure that the end of each slow call reaches a cell, or else the model as a notice."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._started: list[Pending[Any]] = []
        self._ended: list[Pending[Any]] = []

    def add(self, pending: Pending[Any]) -> None:
        with self._lock:
            if state.cell is not None:
                self._started.append(pending)

    def finished(self, pending: Pending[Any]) -> None:
        with self._lock:
            # News of an earlier cell's call goes to the host at once, in case this cell kills the kernel.
            if state.cell is not None and (pending._cell == state.cell or pending._waiters):
                self._ended.append(pending)
            elif not (pending._waiters or pending._taken):
                self._notify(pending)
            pending._after_notice()

    def _notify(self, pending: Pending[Any]) -> None:
        if notice := pending._notice():
            pending._notice_key = os.urandom(8).hex()
            link.tell(stubs.notify(pending._notice_key, encodable(notice)))

    def taken(self, pending: Pending[Any]) -> None:
        with self._lock:
            pending._taken = True
            if pending._notice_key:
                link.tell(stubs.withdraw(pending._notice_key))
                pending._notice_key = None
            if self._started and self._started[-1] is pending:  # a long loop of calls holds no results
                self._started.pop()
            if self._ended and self._ended[-1] is pending:
                self._ended.pop()

    def end_cell(self, interrupted: bool) -> None:
        awaited = [call for call in self._started[:] if call._was_awaited and not call._future.done()]
        if interrupted:
            for kind in {type(call) for call in awaited}:
                kind._abandon([call for call in awaited if type(call) is kind])
        with self._lock:
            for pending in self._started:
                if not pending._future.done():
                    pending._outlive_cell()
            unseen = (call for call in self._ended if not (call._taken or call._waiters))
            state.notes += filter(None, (pending._notice() for pending in unseen))
            self._started, self._ended = [], []
            state.cell = None

    def reset(self) -> None:
        self.__init__()  # type: ignore[misc]


tracker = Tracker()
os.register_at_fork(after_in_child=tracker.reset)
