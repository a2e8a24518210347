"""Which kernels of a tree of agents have their writes watched, and which are running a cell."""

from collections.abc import Callable

from whorl.agent.agent import Agent
from whorl.features.checkpoints.period import Period
from whorl.features.checkpoints.writes.watch import Watch
from whorl.kernel.process import Kernel


class WatchedKernels:
    def __init__(self, start_watch: Callable[[Kernel], Watch | None]) -> None:
        self._start_watch = start_watch
        self._watches: list[Watch] = []
        self._unwatched: set[Agent] = set()
        self.running: dict[Agent, bool] = {}
        """The agents whose cell is running, each with whether all its writes are watched."""

    def watch(self, kernel: Kernel) -> bool:
        """Record a new kernel's writes. Return whether this system can."""
        self._watches = [watch for watch in self._watches if watch.is_open]
        if started := self._start_watch(kernel):
            self._watches.append(started)
        return started is not None

    def watch_cells(self, agent: Agent, kernel: Kernel) -> None:
        """Record the writes of the kernel that runs an agent's cells."""
        is_fork = agent.cells.is_inherited  # which is watched together with the kernel that it came from
        is_watched = agent.parent not in self._unwatched if is_fork else self.watch(kernel)
        if is_watched:
            self._unwatched.discard(agent)
        else:
            self._unwatched.add(agent)

    def is_watched(self, agent: Agent) -> bool:
        return agent not in self._unwatched

    def note_in(self, period: Period) -> None:
        """Tell a period which cells and jobs are running in it."""
        period.has_cell |= bool(self.running)
        period.has_unwatched_job |= any(agent.has_background_work for agent in self._unwatched)
        if not all(self.running.values()) and not period.has_unwatched_cell:
            period.note_unwatched_cell()

    async def close(self) -> None:
        for watch in self._watches:
            await watch.close()
