"""What the parts of a kernel's process share: which cell is running, and whether it can be interrupted."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path

origin: ContextVar[int | None] = ContextVar("cell", default=None)
"""The cell that started the current asyncio task."""


class State:
    def __init__(self) -> None:
        self.cell: int | None = None
        """The running cell. None between cells."""
        self.as_of = 0
        """The last cell whose effects the namespace holds."""
        self.cells_run = 0
        self.last_use: dict[str, int] = {}
        """For each variable, what `cells_run` was when a cell last used it."""
        self.older_threads: frozenset[threading.Thread] = frozenset()
        """Threads that were alive when the running cell began."""
        self.notes: list[str] = []
        """Notes for the model, to go at the end of the running cell's output."""
        self.loop: asyncio.AbstractEventLoop | None = None
        self.job_folder = Path()
        self.first_directory = ""
        """The agent's directory, in which the kernel started."""
        self.deferring = False
        self.deferred: Callable[[], None] | None = None
        """The handler of an interrupt that `uninterrupted` has put off."""

    def reset(self) -> None:
        self.__init__()  # type: ignore[misc]

    def in_background(self) -> bool:
        """Return whether the calling code was left running by an earlier cell."""
        if self.cell is None or origin.get() not in (None, self.cell):
            return True
        return bool(self.older_threads) and threading.current_thread() in self.older_threads

    @contextlib.contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """Put off an interrupt, which could otherwise tear a frame or orphan a process."""
        if self.deferring or threading.current_thread() is not threading.main_thread():
            yield
            return
        self.deferring = True
        try:
            yield
        finally:
            self.deferring = False
            deferred, self.deferred = self.deferred, None
            if deferred:
                deferred()


state = State()
