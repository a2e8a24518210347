"""A feature's slow calls, which a cell starts and need not await."""

import asyncio
import contextlib

from whorl.agent.agent import Agent
from whorl.agent.turn import Turn
from whorl.core.tasks import Tally
from whorl.kernel.zygote import KernelError

_TIME_TO_REPORT = 5.0


class SlowCalls:
    """Counts a feature's slow calls, so that the agent can wait for them before it ends."""

    def __init__(self, agent: Agent) -> None:
        self.running = Tally()
        self.may_have_failed = False
        self._agent = agent

    async def settle(self) -> None:
        """Return once none runs, and the kernel has reported any failure that nobody awaited."""
        if self._agent.log.fold(Turn).halt:
            return
        await self.running.none_left()
        kernel = self._agent.cells.kernel
        if self.may_have_failed and kernel:
            # It answers in order, so its report comes before this answer.
            with contextlib.suppress(KernelError, TimeoutError):
                await asyncio.wait_for(kernel.request("os:getpid", {}), _TIME_TO_REPORT)
        self.may_have_failed = False
