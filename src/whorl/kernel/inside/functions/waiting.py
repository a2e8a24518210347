"""Waits that work whether or not the model remembers to await them."""

import asyncio
import time
from collections.abc import Coroutine, Generator
from typing import Any, NoReturn, TypeVar

from whorl.kernel.inside.functions.pending import NotAwaited
from whorl.kernel.inside.state import state

T = TypeVar("T")
Steps = Generator[None, None, T]
"""A wait, as a generator that yields for as long as it must go on, and then returns its result."""

_PAUSE = 0.01


class Wait(Coroutine[Any, Any, T]):
    """A wait that begins when it is awaited. The model is told of one that never was."""

    def __init__(self, label: str, steps: Steps[T]) -> None:
        self._label, self._steps = label, steps
        self._coroutine: Coroutine[Any, Any, T] | None = None
        self._reminder = f"{label} has waited for nothing: add await before it."
        state.notes.append(self._reminder)

    def __await__(self) -> Generator[Any, None, T]:
        return self._begun().__await__()

    def send(self, value: Any) -> Any:
        return self._begun().send(value)

    def throw(self, *error: Any) -> Any:
        return self._begun().throw(*error)

    def close(self) -> None:
        self._begun().close()

    def __getattr__(self, name: str) -> NoReturn:
        raise NotAwaited(f"This is {self._label}, and not its result: add await before it")

    def __getitem__(self, key: object) -> NoReturn:
        self.__getattr__("")

    def _begun(self) -> Coroutine[Any, Any, T]:
        if self._coroutine is None:
            self._coroutine = self._run()
            if self._reminder in state.notes:
                state.notes.remove(self._reminder)
        return self._coroutine

    async def _run(self) -> T:
        try:
            while True:
                next(self._steps)
                await asyncio.sleep(_PAUSE)
        except StopIteration as end:
            result: T = end.value
            return result
        finally:
            self._steps.close()


def awaited_or_not(label: str, steps: Steps[T]) -> Wait[T] | T:
    """Return a wait to await. Where no event loop runs, the code has no `await`, so wait here."""
    if asyncio._get_running_loop():
        return Wait(label, steps)
    try:
        while True:
            next(steps)
            time.sleep(_PAUSE)
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        steps.close()
