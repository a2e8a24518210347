"""Waiting for tasks, racing them and stopping them."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")


class Signal:
    """A recurring event. Waiting starts at `next()`, not at the `await`, so that none is missed."""

    def __init__(self) -> None:
        self._waiters: set[asyncio.Future[None]] = set()

    def next(self) -> asyncio.Future[None]:
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.add(waiter)
        waiter.add_done_callback(self._waiters.discard)
        return waiter

    def fire(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)


class TaskSet(set[asyncio.Task[Any]]):
    """Background tasks, each kept until it ends."""

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self.add(task)
        task.add_done_callback(self.discard)
        return task


class Tally:
    """The tasks that are in the middle of some kind of work."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self._ended = Signal()

    def __bool__(self) -> bool:
        return bool(self._tasks)

    @contextlib.contextmanager
    def this_task(self) -> Iterator[None]:
        task = asyncio.current_task()
        assert task
        self._tasks.add(task)
        try:
            yield
        finally:
            self._tasks.discard(task)
            if not self._tasks:
                self._ended.fire()

    async def none_left(self) -> None:
        while self._tasks:
            await self._ended.next()

    async def cancel(self) -> None:
        await stop(*self._tasks)


async def in_turns(items: Sequence[U], work: Callable[[U], Awaitable[T]], at_once: int) -> list[T]:
    """Run `work` on each item, `at_once` at a time, and return the results in order.

    The first exception cancels the rest.
    """
    results: dict[int, T] = {}
    waiting = enumerate(items)

    async def worker() -> None:
        for position, item in waiting:
            results[position] = await work(item)

    workers = [asyncio.create_task(worker()) for _ in range(min(at_once, len(items)))]
    try:
        await asyncio.gather(*workers)
    finally:
        await stop(*workers)
    return [results[position] for position in range(len(items))]


async def unless(event: asyncio.Future[Any], work: Awaitable[T]) -> T | None:
    """Return the result of `work`. If `event` happens before it is delivered, cancel it and return None."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.wait([task, event], return_when=asyncio.FIRST_COMPLETED)
        return None if event.done() else task.result()
    finally:
        event.cancel()
        await stop(task)


async def uninterrupted(work: Awaitable[T]) -> T:
    """Return the result of `work`. If the caller is cancelled, that takes effect once the work has ended."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    finally:
        while not task.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([task])


async def ends_within(task: asyncio.Future[Any], seconds: float) -> bool:
    """Wait for a task without cancelling it, and return whether it has ended in time."""
    done, _ = await asyncio.wait([task], timeout=seconds)
    return bool(done)


async def stop(*tasks: asyncio.Future[Any] | None) -> None:
    """Cancel tasks, and wait while they clean up."""
    running = [task for task in tasks if task and not task.done()]
    for task in running:
        if not (isinstance(task, asyncio.Task) and task.cancelling()):
            task.cancel()
    if running:
        await asyncio.wait(running)
