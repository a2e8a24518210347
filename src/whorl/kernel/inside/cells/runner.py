"""Running cells on the kernel's main thread, and its event loop between them."""

import asyncio
import contextlib
import signal
import threading
import warnings
from collections.abc import Awaitable, Callable
from typing import Any

from whorl.kernel.inside import streams
from whorl.kernel.inside.cells import display, hooks, tracebacks
from whorl.kernel.inside.cells.ipython import Shell
from whorl.kernel.inside.functions import preloaded
from whorl.kernel.inside.functions.pending import Pending, tracker
from whorl.kernel.inside.functions.waiting import Wait
from whorl.kernel.inside.shell_commands import failures
from whorl.kernel.inside.state import origin, state


class Runner:
    def __init__(self, shell: Shell, output: streams.Streams) -> None:
        self._shell, self._streams = shell, output
        self._loop = self._new_loop()
        self._task: asyncio.Future[Any] | None = None
        self._working = False
        self._interrupted = False
        self._woken: asyncio.Future[None] | None = None
        shell.loop_runner = self._await
        signal.signal(signal.SIGINT, self._on_interrupt)
        warnings.filterwarnings("ignore", "To exit: use")

    def idle(self, until: Callable[[], bool]) -> None:
        """Let background tasks run. Another thread calls `wake` when `until` may have come true."""
        while not until():
            if self._loop.is_closed():
                self._loop = self._new_loop()
            self._woken = self._loop.create_future()
            if not until():
                # A background task may stop the loop, call `sys.exit()`, or be interrupted for hogging it.
                with contextlib.suppress(KeyboardInterrupt, SystemExit, RuntimeError):
                    self._loop.run_until_complete(self._woken)

    def wake(self) -> None:
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._set_woken)

    def interruptibly(self, work: Callable[[], Any]) -> Any:
        """Call `work`, which SIGINT may end with KeyboardInterrupt."""
        signal.signal(signal.SIGINT, self._on_interrupt)
        self._working = True
        try:
            return work()
        finally:
            self._working = False

    def run_cell(self, cell: int, code: str) -> bool:
        """Run a cell, and return whether it ran to its end."""
        self._begin(cell)
        try:
            with contextlib.ExitStack() as stack:
                for hook in hooks.around_cell:
                    stack.enter_context(hook(code))
                succeeded = self.interruptibly(lambda: self._evaluate(code))
        except BaseException as error:
            self._streams.flush()
            streams.write(streams.encode(f"{tracebacks.describe(error)}\n"))
            succeeded = False
        self._end()
        return bool(succeeded)

    def _begin(self, cell: int) -> None:
        if self._loop.is_closed():
            self._loop = self._new_loop()
        asyncio.set_event_loop(self._loop)
        others = (thread for thread in threading.enumerate() if thread is not threading.main_thread())
        state.older_threads = frozenset(others)
        self._shell.execution_count = state.cell = state.as_of = cell
        self._interrupted = False
        origin.set(cell)

    def _evaluate(self, code: str) -> bool:
        last = self._shell.displayhook
        assert isinstance(last, display.LastValue)
        last.take()
        for hook in hooks.before_cell:
            hook(code)
        succeeded = self._shell.run_cell(code, store_history=False).success
        self._shell.last_execution_result = None  # its traceback would keep every local alive
        value = last.take()
        if isinstance(value, Pending):
            is_named = any(value is other for other in list(self._shell.user_ns.values()))
            value = self._await(value._as_last_value(is_named))
        elif isinstance(value, Wait):
            value = self._await(value)
        if value is not None and not code.rstrip().endswith(";"):
            assert self._shell.display_formatter
            display.show(self._shell.display_formatter.format(value)[0])
        return bool(succeeded)

    def _end(self) -> None:
        """Restore the streams, and add the notes for the model to the cell's output."""
        self._streams.flush()
        self._streams.restore()
        tracker.end_cell(self._interrupted)
        notes = [*state.notes, *failures.take_notes(), *preloaded.newly_shadowed(self._shell.user_ns)]
        state.notes = []
        streams.write(streams.encode("".join(f"\n[{note}]" for note in notes)))

    def _await(self, awaitable: Awaitable[Any]) -> Any:
        """Run the event loop until `awaitable` is done, or is cancelled by an interrupt."""
        self._task = task = asyncio.ensure_future(awaitable, loop=self._loop)
        try:
            while not task.done():
                try:
                    self._loop.run_until_complete(task)
                except KeyboardInterrupt:  # raised in this task, or in another that was hogging the loop
                    task.cancel()
                except SystemExit:
                    pass
            return task.result()
        except asyncio.CancelledError:
            if self._interrupted:
                raise KeyboardInterrupt from None
            raise
        finally:
            self._task = None

    def _on_interrupt(self, *_: object) -> None:
        if state.deferring:
            state.deferred = self._on_interrupt
            return
        self._interrupted = True
        if self._loop.is_running() and asyncio.current_task(self._loop) is None and self._task:
            # Raising here, in the loop's own code, could leave the loop broken.
            self._loop.call_soon_threadsafe(self._task.cancel)
        elif self._working or self._loop.is_running():
            raise KeyboardInterrupt

    def _set_woken(self) -> None:
        if self._woken and not self._woken.done():
            self._woken.set_result(None)

    def _new_loop(self) -> asyncio.AbstractEventLoop:
        loop = state.loop = asyncio.new_event_loop()
        loop.set_exception_handler(_report_task_error)
        return loop


def _report_task_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    error = context.get("exception")
    detail = f"\n{tracebacks.describe(error)}" if error else ""
    streams.write_background(streams.encode(f"{context['message']}{detail}\n"))
