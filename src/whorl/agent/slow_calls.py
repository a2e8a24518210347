"""A feature's slow calls, which a cell starts and need not await."""

import asyncio
import contextlib

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.roles import LifecycleRole
from whorl.agent.turn import Turn
from whorl.core.tasks import Tally
from whorl.kernel.zygote import KernelError

_TIME_TO_REPORT = 5.0


class SlowCalls(Feature, LifecycleRole):
    """A feature whose commands may outlast their cell. Each runs within `running.this_task()`."""

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self.running = Tally()
        self.may_have_failed = False

    @property
    def has_background_work(self) -> bool:
        return bool(self.running)

    async def interrupted(self) -> None:
        await self.running.cancel()

    async def settle(self, final: bool) -> None:
        """Return once none runs, and the kernel has reported any failure that nobody awaited."""
        if self.agent.log.fold(Turn).halt:
            return
        await self.running.none_left()
        kernel = self.agent.cells.kernel
        if self.may_have_failed and kernel:
            # It answers in order, so its report comes before this answer.
            with contextlib.suppress(KernelError, TimeoutError):
                await asyncio.wait_for(kernel.request("os:getpid", {}), _TIME_TO_REPORT)
        self.may_have_failed = False
