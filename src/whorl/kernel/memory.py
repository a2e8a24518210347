"""Holding a kernel, with all that it has started, to a limit on the memory that they really use.

A limit on address space would break programs that reserve far more than they touch, so the host measures.
"""

import asyncio
import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterable

from msgspec import Struct

from whorl.kernel import footprint
from whorl.kernel.footprint import MEGABYTE

_FASTEST_GROWTH = 4000 * MEGABYTE
"""Bytes a second. The next look comes before the limit can be reached at this rate."""
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_NOISE = 4 * MEGABYTE


class _Usage(Struct, frozen=True):
    sizes: dict[int, int]
    """By process id."""
    total: int
    """Their sum. Near the limit, pages that they share count only once."""


def limit_of(megabytes: int | None) -> int:
    """Return the bytes that the setting `memoryLimit` allows, which are 0 for no limit."""
    if megabytes is None:
        megabytes = footprint.machine_memory() * 3 // 4 // MEGABYTE
    return megabytes * MEGABYTE


class MemoryWatch:
    """Stops whatever grows past the limit: the running cell, an earlier job, or the kernel itself.

    It looks only while a cell runs, a process of the kernel's lives or the kernel keeps growing.
    """

    def __init__(
        self, kernel: int, limit: int, interrupt: Callable[[], None], kill: Callable[[str], None]
    ) -> None:
        self.described = f"the memory limit of {limit // MEGABYTE:,} MB"
        self.has_stopped_cell = False
        self.ended_jobs = 0
        """How many processes of earlier cells it has killed."""
        self._kernel, self._limit, self._interrupt, self._kill = kernel, limit, interrupt, kill
        self._accepted: dict[int, int] = {}
        """The size of each process when they were last within the limit."""
        self._cell_began: float | None = None
        self._task: asyncio.Task[None] | None = None

    def begin_cell(self) -> None:
        self._cell_began = time.monotonic()
        self.has_stopped_cell = False
        if self._limit and (self._task is None or self._task.done()):
            # Variables that were restored are no cell's fault, even if the limit has been lowered since.
            self._accepted = self._accepted or {self._kernel: footprint.size(self._kernel)}
            self._task = asyncio.create_task(self._watch())

    async def check(self) -> None:
        """Look now if the kernel may have grown too much, since a quick cell can end between two looks."""
        sizes = self._accepted | {self._kernel: footprint.size(self._kernel)}
        if self._limit and sum(sizes.values()) > self._limit:
            self._enforce(await asyncio.to_thread(self._measure))

    async def excess(self) -> int:
        """Kill what the stopped cell started, and return the bytes that the kernel must still give back."""
        usage = await asyncio.to_thread(self._measure)
        started_by_cell = self._started_by_cell(usage)
        _kill_all(started_by_cell)
        left = min(usage.total, sum(size for pid, size in usage.sizes.items() if pid not in started_by_cell))
        return max(0, left - self._limit) if self._growth(usage, [self._kernel]) > _NOISE else 0

    def end_cell(self) -> None:
        self._cell_began = None

    def kill_kernel(self) -> None:
        self._kill(f"it went over {self.described}, so it was killed")

    def close(self) -> None:
        self._limit = 0
        if self._task:
            self._task.cancel()

    async def _watch(self) -> None:
        total = sum(self._accepted.values())
        seconds_to_measure = 0.0
        while True:
            pause = max(_SHORTEST_PAUSE, (self._limit - total) / _FASTEST_GROWTH, 10 * seconds_to_measure)
            is_stopping = self.has_stopped_cell and self._cell_began is not None
            await asyncio.sleep(_SHORTEST_PAUSE if is_stopping else min(pause, _LONGEST_PAUSE))
            began = time.monotonic()
            cell = self._cell_began
            usage = await asyncio.to_thread(self._measure)
            seconds_to_measure = time.monotonic() - began
            is_growing = usage.total > total
            total = usage.total
            if self._cell_began != cell and usage.total > self._limit:  # it may have been freed since
                continue
            self._enforce(usage)
            if self._cell_began is None and len(usage.sizes) <= 1 and not is_growing:
                return

    def _measure(self) -> _Usage:
        sizes = {pid: footprint.size(pid) for pid in footprint.members(self._kernel)}
        sizes = {pid: size for pid, size in sizes.items() if size}  # the rest have exited
        total = sum(sizes.values())
        if total > self._limit and len(sizes) > 1:
            total = max(sum(map(footprint.share, sizes)), *sizes.values())
        return _Usage(sizes, total)

    def _enforce(self, usage: _Usage) -> None:
        """If the usage is over the limit, stop whichever has grown most: earlier jobs or the cell."""
        if usage.total <= self._limit:
            self._accepted = usage.sizes
            return
        if not self._limit or self._growth(usage, usage.sizes) <= _NOISE:
            return
        started_by_cell = self._started_by_cell(usage)
        earlier = usage.sizes.keys() - started_by_cell - {self._kernel}
        if self._growth(usage, earlier) > self._growth(usage, [self._kernel, *started_by_cell]):
            most = max(self._growth(usage, [pid]) for pid in earlier)
            self.ended_jobs += _kill_all(pid for pid in earlier if self._growth(usage, [pid]) >= most / 2)
        elif self._cell_began is None:
            self.kill_kernel()
        elif not self.has_stopped_cell:
            # Before any killing, or the cell would run on as though its programs had ended by themselves.
            self.has_stopped_cell = True
            self._interrupt()
        else:
            _kill_all(started_by_cell)
            # Code in C heeds no interrupt, and must not take the rest of the machine meanwhile.
            if usage.sizes.get(self._kernel, 0) > self._limit + footprint.machine_memory() // 10:
                self.kill_kernel()

    def _started_by_cell(self, usage: _Usage) -> set[int]:
        """Return the processes that began while the cell ran."""
        if self._cell_began is None:
            return set()
        others = usage.sizes.keys() - {self._kernel}
        return {pid for pid in others if footprint.age(pid) <= time.monotonic() - self._cell_began}

    def _growth(self, usage: _Usage, pids: Iterable[int]) -> int:
        return sum(max(0, usage.sizes.get(pid, 0) - self._accepted.get(pid, 0)) for pid in pids)


def _kill_all(pids: Iterable[int]) -> int:
    killed = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
            killed += 1
    return killed
