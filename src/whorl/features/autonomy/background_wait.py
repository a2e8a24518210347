"""Putting off what a feature does at rest, while the agent's sub-agents or jobs are at work."""

import asyncio

from whorl.agent.feature import Feature
from whorl.agent.roles import LifecycleRole
from whorl.agent.turn import Turn
from whorl.core.log.entries import Entry, Input, Reply
from whorl.core.log.fold import Fold
from whorl.core.log.schedules import TICK
from whorl.core.tasks import stop, unless

_SECONDS_BETWEEN_CHECKS = 1.0


class LastReply(Fold):
    """When the model last replied. Replies to ticks do not count, or a heartbeat would prolong every wait."""

    time: float = 0.0
    is_resting: bool = False
    is_on_tick: bool = False

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, Input):
            self.is_on_tick = entry.source == TICK and (self.is_resting or self.is_on_tick)
            self.is_resting = False
        elif isinstance(entry, Reply):
            self.is_resting = not entry.message.calls
            if not self.is_on_tick:
                self.time = entry.time


class WaitsForBackground(Feature, LifecycleRole):
    """A feature that acts only once the agent's background work has ended."""

    _alarm: asyncio.Task[None] | None = None

    def must_wait(self, patience: float) -> bool:
        """Return whether there is work to wait for. If so, the loop is woken when that ends.

        Sub-agents are waited for until they finish. A job gets `patience` seconds, and a server none.
        """
        if not self._is_waiting(patience):
            return False
        if self._alarm is None or self._alarm.done():
            self._alarm = asyncio.create_task(self._wake(patience))
        return True

    def delays_outcome(self) -> bool:
        return self._alarm is not None and not self._alarm.done()

    async def settle(self, final: bool) -> None:
        if self._alarm:
            await asyncio.wait([self._alarm])

    async def close(self) -> None:
        await stop(self._alarm)

    def _is_waiting(self, patience: float) -> bool:
        agent = self.agent
        if any(child.is_awake for child in agent.children.values()):
            return True
        is_patient = agent.clock.now() < agent.log.fold(LastReply).time + patience
        return is_patient and any(feature.expects_news() for feature in agent.with_role(LifecycleRole))

    async def _wake(self, patience: float) -> None:
        log = self.agent.log
        while self._is_waiting(patience) and not (log.fold(Turn).halt or log.fold(Turn).wants_reply):
            await unless(self.agent.appended.next(), asyncio.sleep(_SECONDS_BETWEEN_CHECKS))
        self.agent.wake()
