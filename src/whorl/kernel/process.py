"""The host's handle on one kernel."""

import asyncio
import contextlib
import itertools
import os
import signal
import socket
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from whorl.core import processes
from whorl.core.events import Emit
from whorl.core.messages import Image
from whorl.core.secrets.redactor import Redactor
from whorl.kernel import frames
from whorl.kernel.calls import Calls, HostCall, Stopwatch
from whorl.kernel.connections import Connections
from whorl.kernel.memory import MemoryWatch
from whorl.kernel.output import Output
from whorl.kernel.supervision import listener, supervisor
from whorl.kernel.supervision.policy import Policy
from whorl.kernel.zygote import KernelError, Zygote

T = TypeVar("T")
_Answered = asyncio.Future[frames.Answer | None]
"""The answer to a request, which is None if the kernel dies first."""
Status = Literal["ok", "error", "timeout", "interrupted", "died"]

_RELEASE_MEMORY = "whorl.kernel.inside.memory:release"
_TIME_TO_FREE = 60.0
_PATIENCE = (1.0, 2.0)
"""Seconds to wait after each SIGINT. After the last comes SIGKILL, as loops in C ignore the others."""


class Outcome(Struct, frozen=True):
    status: Status
    text: str
    images: tuple[Image, ...]
    seconds: float
    waited: float
    deleted_for_memory: tuple[str, ...] | None = None
    """If the cell went over the memory limit, those of its new variables that were deleted."""


async def _no_commands(name: str, arguments: dict[str, Any]) -> None:
    """Answer the calls of a kernel that belongs to no agent."""


class Kernel:
    def __init__(
        self,
        zygote: Zygote,
        on_call: HostCall = _no_commands,
        on_death: Callable[[], None] = lambda: None,
        memory_limit: int = 0,
        secrets: Redactor | None = None,
    ) -> None:
        """`memory_limit` is in bytes, and 0 for none."""
        self.pid = 0
        self.is_supervised = False
        self.is_ready = False
        """Whether it has finished starting."""
        self._memory_limit = memory_limit
        self._secrets = secrets or Redactor()
        self.death: str | None = None
        """How it ended, in words. None while it lives."""
        self.zygote = zygote
        self._on_death = on_death
        self._ids = itertools.count(1)
        self._waiting: dict[int, _Answered] = {}
        self._calls = Calls(on_call, self._send)
        self._is_adopted = False
        self._exit_code: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._interrupted: asyncio.Future[None] | None = None
        self._killed_because: str | None = None
        self._resources = contextlib.ExitStack()
        self._serving: asyncio.Task[None] | None = None

    async def start(
        self,
        start: frames.Start | Awaitable[frames.Start],
        output_folder: Path,
        emit: Emit,
        inherited: Connections | None = None,
    ) -> None:
        """Start the kernel, or adopt `inherited`, another kernel's fork. If this raises, still `close` it."""
        connections = inherited or await Connections.spawn(self.zygote, self._exited)
        self.pid = connections.pid
        self._is_adopted = inherited is not None
        self.memory = MemoryWatch(self.pid, self._memory_limit, self.interrupt, self._kill)
        channel, self._side, pipe = connections.channel, connections.side, connections.pipe
        if inherited:
            self.zygote.watch(self.pid, self._exited)
        os.set_blocking(pipe, False)
        self._output = Output(pipe, output_folder, emit, self._secrets)
        for close in (channel.close, self._side.close, self._output.close):
            self._resources.callback(close)
        reader, self._writer = await asyncio.open_connection(sock=channel)
        self._resources.callback(self._writer.transport.abort)
        loop = asyncio.get_running_loop()
        loop.add_reader(pipe, lambda: self._output.read() or loop.remove_reader(pipe))
        self._resources.callback(loop.remove_reader, pipe)
        self._serving = asyncio.create_task(self._serve(reader))
        described = start if isinstance(start, frames.Start) else await start
        if described.confinement and described.policies and not inherited:
            loop.add_reader(self._side, self._supervise, described.policies)
            self._resources.callback(loop.remove_reader, self._side)
        ready = await self._ask(0, described)
        if ready is None or ready.error:
            raise KernelError(f"The kernel could not start: {ready.error if ready else self.death}.")
        self.is_ready = True

    async def execute(self, cell: int, code: str, timeout: float, limit: int) -> Outcome:
        """Run a cell. Stop it with `interrupt`, and not by cancellation, which would lose its output."""
        self._calls.stopwatch = watch = Stopwatch()
        self._output.begin(cell)
        self.memory.begin_cell()
        self._interrupted = interrupted = asyncio.get_running_loop().create_future()
        number = next(self._ids)
        answer = self._ask(number, frames.Execute(number, cell, code))
        either: list[asyncio.Future[Any]] = [answer, interrupted]
        while not (answer.done() or interrupted.done()) and watch.left(timeout) > 0:
            left = max(watch.left(timeout), 0.05)
            await asyncio.wait(either, timeout=left, return_when=asyncio.FIRST_COMPLETED)
        status: Status
        if not answer.done():
            status = "interrupted" if interrupted.done() else "timeout"
            await self._stop(answer)
        elif done := answer.result():
            status = "ok" if done.value else "error"
        else:
            status = "died"
        waited, seconds = watch.waited, watch.elapsed
        text, images = await self._output.end(limit)
        await self.memory.check()
        deleted = None
        if self.memory.has_stopped_cell:
            deleted = await self._give_back_memory()
            status = "died" if self.death else "error"
        self.memory.end_cell()
        return Outcome(status, text, images, seconds, waited, deleted)

    def allow_output(self, size: int) -> None:
        """Let the running cell show `size` bytes without being cut."""
        self._output.least_limit = max(self._output.least_limit, size)

    @contextlib.contextmanager
    def deadline_paused(self) -> Iterator[None]:
        """Keep the running cell's deadline from coming nearer, while the host waits for the user."""
        watch = self._calls.stopwatch
        wait = -next(self._ids)  # the kernel's own calls have positive numbers
        watch.mark(wait, True, is_free=True)
        try:
            yield
        finally:
            watch.mark(wait, False)

    async def _give_back_memory(self) -> tuple[str, ...]:
        """Free memory, and return the variables deleted for it. If that is too little, kill the kernel."""
        deleted: tuple[str, ...] = ()
        with contextlib.suppress(KernelError):
            if excess := await self.memory.excess():
                names = await self.invoke(_RELEASE_MEMORY, {"excess": excess}, _TIME_TO_FREE)
                deleted = expect(names, tuple[str, ...])
        if await self.memory.excess():
            self.memory.kill_kernel()
        if self._killed_because and self._serving:
            await asyncio.wait([self._serving])
        return deleted

    def receive_fork(self) -> Connections:
        """Take the connections of the fork that a cell has just made for a sub-agent."""
        return Connections.receive(self._side)

    def interrupt(self) -> None:
        if self._interrupted and not self._interrupted.done():
            self._interrupted.set_result(None)

    async def invoke(
        self, target: str, arguments: dict[str, Any], timeout: float, descriptors: Sequence[int] = ()
    ) -> Any:
        """Call `module:function` in the kernel, between cells. Raises `KernelError`."""
        answer = self._invoke(target, arguments, descriptors)
        try:
            await asyncio.wait([answer], timeout=timeout)
        finally:
            is_late = not answer.done()
            if is_late:
                await self._stop(answer)
        done = answer.result()
        if is_late and done and done.error:
            raise KernelError(f"it took more than {timeout:g} s")
        return await self._value(answer)

    def request(
        self, target: str, arguments: dict[str, Any], descriptors: Sequence[int] = ()
    ) -> Coroutine[Any, Any, Any]:
        """Call a function as `invoke` does, but queue behind any cell. Giving up interrupts nothing."""
        return self._value(self._invoke(target, arguments, descriptors))

    def call_at_once(
        self, target: str, arguments: dict[str, Any], descriptors: Sequence[int] = ()
    ) -> Coroutine[Any, Any, Any]:
        """Call a function in a thread of the kernel, beside any cell. Raises `KernelError`."""
        return self._value(self._invoke(target, arguments, descriptors, at_once=True))

    async def close(self) -> None:
        self._kill("it was shut down")
        if self._serving:
            await self._serving
        self._resources.close()

    def _supervise(self, policies: Sequence[Policy]) -> None:
        """Hand the zygote the listener that the kernel sends before it runs any of the project's code."""
        asyncio.get_running_loop().remove_reader(self._side)
        taken = listener.take(self._side)
        if taken is not None:
            self.zygote.supervise(self.pid, supervisor.descriptors_for(taken, policies))
            self.is_supervised = True

    def _invoke(
        self, target: str, arguments: dict[str, Any], descriptors: Sequence[int], at_once: bool = False
    ) -> _Answered:
        if descriptors and self.death is None:
            with contextlib.suppress(OSError):
                socket.send_fds(self._side, [b"."], descriptors)
        number = next(self._ids)
        return self._ask(number, frames.Invoke(number, target, arguments, len(descriptors), at_once))

    async def _value(self, answer: _Answered) -> Any:
        done = await answer
        if done is None:
            raise KernelError(f"the kernel died: {self.death}")
        if done.error:
            raise KernelError(done.error)
        return done.value

    def _ask(self, number: int, frame: frames.ToKernel) -> _Answered:
        answer: _Answered = asyncio.get_running_loop().create_future()
        if self.death:
            answer.set_result(None)
        else:
            self._send(frame)
            self._waiting[number] = answer
        return answer

    def _send(self, frame: frames.ToKernel) -> None:
        if not self._writer.is_closing():
            self._writer.write(frames.encode(frame))

    async def _stop(self, answer: _Answered) -> None:
        """Interrupt a request, and kill the kernel if it goes on."""
        for patience in _PATIENCE:
            processes.signal_group(self.pid, signal.SIGINT)
            await asyncio.wait([answer], timeout=patience)
            if answer.done():
                return
        self._kill("it ignored the interrupt, so it was killed")
        await asyncio.wait([answer])

    def _kill(self, reason: str) -> None:
        if self.pid and self.death is None:
            self._killed_because = self._killed_because or reason
            if not self._exit_code.done():
                # At once, since we and the zygote may not live to see it exit.
                processes.kill_session(self.pid)
                with contextlib.suppress(OSError):
                    os.kill(self.pid, signal.SIGKILL)  # it may have no session yet
            if self._serving:
                self._writer.transport.abort()

    def _exited(self, code: int) -> None:
        self._exit_code.set_result(code)
        if self._serving and self.death is None:
            # Normally the channel has ended already, but a process that escaped may hold it open.
            asyncio.get_running_loop().call_later(0.2, self._writer.transport.abort)

    async def _serve(self, reader: asyncio.StreamReader) -> None:
        """Handle the kernel's frames until its channel closes, and then record its death."""
        try:
            while True:
                (length,) = frames.LENGTH.unpack(await reader.readexactly(frames.LENGTH.size))
                if length > frames.LARGEST:
                    raise ValueError
                self._receive(frames.to_host.decode(await reader.readexactly(length)))
                if self._writer.transport.get_write_buffer_size() > frames.LARGEST:
                    await self._writer.drain()  # a kernel that asks and does not read must wait
        except (asyncio.IncompleteReadError, OSError):
            pass
        except (ValueError, TypeError, RecursionError):
            self._kill("it wrote garbage to its channel, so it was killed")
        if not self._is_adopted:  # whose exit nobody sees
            await asyncio.wait([self._exit_code], timeout=0.25)
        if not self._exit_code.done():
            # No zygote is there to do it, or the kernel closed its channel and lives.
            processes.kill_session(self.pid)
        self.memory.close()
        self.zygote.forget(self.pid)
        self.death = self._killed_because or _cause(self._exit_code)
        self._calls.cancel_all()
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_result(None)
        self._on_death()

    def _receive(self, frame: frames.ToHost) -> None:
        match frame:
            case frames.Answer():
                answer = self._waiting.pop(frame.id, None)
                if answer and not answer.done():
                    answer.set_result(frame)
            case frames.Call() | frames.Cancel() | frames.Awaiting():
                self._calls.receive(frame)
            case frames.Picture():
                self._output.add_image(frame.image)
            case frames.Live():
                self._output.show(frame.data)
            case frames.Background():
                self._output.add_background(frame.data)


def expect(answer: Any, kind: type[T]) -> T:
    """Check a kernel's answer, since a cell can replace the function that gave it. Raises `KernelError`."""
    try:
        return msgspec.convert(answer, kind)
    except msgspec.ValidationError as error:
        raise KernelError(f"the kernel's answer is malformed ({error})") from None


def _cause(exit_code: asyncio.Future[int]) -> str:
    if not exit_code.done():
        return "its channel to the host closed"
    code = exit_code.result()
    if code >= 0:
        return f"it exited with code {code}"
    if code == -signal.SIGKILL:
        return "it was killed with SIGKILL, perhaps for using too much memory"
    return f"it was ended by signal {-code} ({signal.strsignal(-code)})"
