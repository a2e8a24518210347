"""Putting off what an agent does at rest, while its children or jobs are at work."""

import asyncio

from whorl.agent.agent import Agent
from whorl.agent.turn import Turn
from whorl.core.log.entries import Entry, Input, Reply
from whorl.core.log.fold import Fold
from whorl.core.log.schedules import TICK
from whorl.core.tasks import stop, unless

_GLANCE = 1.0


class LastReply(Fold):
    """Replies to ticks do not count, or a short heartbeat would renew the patience for ever."""

    time: float = 0.0
    is_resting: bool = False
    is_on_tick: bool = False

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, Input):
            self.is_on_tick = entry.source == TICK and (self.is_resting or self.is_on_tick)
            self.is_resting = False
        elif isinstance(entry, Reply):
            self.time, self.is_resting = self.time if self.is_on_tick else entry.time, not entry.message.calls


class BackgroundWait:
    """Children are waited for until they finish. A job, which may be a server, gets `patience` seconds."""

    def __init__(self, agent: Agent, patience: float) -> None:
        self._agent, self._patience = agent, patience
        self._alarm: asyncio.Task[None] | None = None

    def sleeps(self) -> bool:
        """If so, the loop is woken when that ends."""
        if (is_waiting := self._is_waiting()) and (self._alarm is None or self._alarm.done()):
            self._alarm = asyncio.create_task(self._wake())
        return is_waiting

    async def settle(self) -> None:
        if self._alarm:
            await asyncio.wait([self._alarm])

    async def close(self) -> None:
        await stop(self._alarm)

    def _is_waiting(self) -> bool:
        agent = self._agent
        is_patient = agent.clock.now() < agent.log.fold(LastReply).time + self._patience
        return any(child.is_awake for child in agent.children.values()) or (
            agent.has_background_work and is_patient
        )

    async def _wake(self) -> None:
        agent = self._agent
        while self._is_waiting() and not (agent.log.fold(Turn).halt or agent.log.fold(Turn).wants_reply):
            await unless(agent.appended.next(), asyncio.sleep(_GLANCE))
        agent.wake()
