"""Answering the calls that a kernel makes to its host's commands, and timing the cell that waits."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from whorl.core import jsondata
from whorl.core.errors import UsageError, WhorlError
from whorl.core.tasks import TaskSet
from whorl.core.text import encodable
from whorl.kernel import frames

HostCall = Callable[[str, dict[str, Any]], Awaitable[Any]]

_MOST_CALLS = 100_000


class Stopwatch:
    """Times a cell: all its time, its waits for the host, and the waits that its deadline does not count."""

    def __init__(self) -> None:
        self._began = self._last = time.monotonic()
        self._waited = self._free = 0.0
        self._awaited: set[int] = set()
        self._awaited_freely: set[int] = set()

    def mark(self, call: int, is_awaited: bool, is_free: bool = False) -> None:
        """Note whether the cell now awaits a call. A free wait does not count against its deadline."""
        self._advance()
        self._awaited.discard(call)
        self._awaited_freely.discard(call)
        if is_awaited:
            self._awaited.add(call)
        if is_awaited and is_free:
            self._awaited_freely.add(call)

    @property
    def elapsed(self) -> float:
        return self._advance() - self._began

    @property
    def waited(self) -> float:
        self._advance()
        return self._waited

    def left(self, timeout: float) -> float:
        """Return the seconds that remain of `timeout`."""
        return timeout - self.elapsed + self._free

    def _advance(self) -> float:
        now = time.monotonic()
        if self._awaited:
            self._waited += now - self._last
        if self._awaited_freely:
            self._free += now - self._last
        self._last = now
        return now


class Calls:
    """One kernel's calls. Each runs as a task of its own."""

    def __init__(self, on_call: HostCall, send: Callable[[frames.Answer], None]) -> None:
        self.stopwatch = Stopwatch()
        """The running cell's, which is told when the cell waits for a call."""
        self._on_call, self._send = on_call, send
        self._tasks = TaskSet()
        self._unanswered: dict[int, asyncio.Task[None]] = {}

    def receive(self, frame: frames.Call | frames.Cancel | frames.Awaiting) -> None:
        match frame:
            case frames.Call() if len(self._tasks) >= _MOST_CALLS:
                refusal = f"{_MOST_CALLS:,} calls are unanswered already. Await some, then call again."
                self._send(frames.Answer(frame.id, error=refusal))
            case frames.Call():
                task = self._tasks.start(self._answer(frame))
                if frame.id:
                    self._unanswered[frame.id] = task
                    self.stopwatch.mark(frame.id, frame.blocking)
            case frames.Cancel() if frame.id in self._unanswered:
                # Later, since a task that is cancelled before it starts would never answer.
                asyncio.get_running_loop().call_soon(self._unanswered[frame.id].cancel)
            case frames.Awaiting() if frame.id in self._unanswered:
                self.stopwatch.mark(frame.id, frame.is_awaited, frame.is_free)

    def cancel_all(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _answer(self, call: frames.Call) -> None:
        try:
            if jsondata.is_too_deep(call.arguments):
                raise UsageError(f"The call is refused: {jsondata.TOO_DEEP}.")
            value = await self._on_call(call.name, call.arguments)
            if call.id:
                self._send(frames.Answer(call.id, value))
        except Exception as error:
            message = str(error) if isinstance(error, WhorlError) else f"{call.name} failed: {error!r}"
            if call.id:
                self._send(frames.Answer(call.id, error=encodable(message)))
        except asyncio.CancelledError:
            self._send(frames.Answer(call.id, error="It was cancelled with the cell that awaited it."))
            raise
        finally:
            self._unanswered.pop(call.id, None)
            self.stopwatch.mark(call.id, False)
