"""The timer: it turns due times into queued input."""

import asyncio

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.inbox import Queue, queued
from whorl.agent.roles import LifecycleRole, Proposal, TurnRole
from whorl.agent.turn import Turn
from whorl.client import items
from whorl.core.log.entries import Entry, Input, Withdrawn
from whorl.core.log.schedules import TICK, Schedule, ScheduleState, Ticked, Unscheduled, holds
from whorl.core.messages import text_of
from whorl.core.tasks import stop, unless
from whorl.features.schedules import programs, timing


class Ticks(Feature, TurnRole, LifecycleRole):
    folds = (ScheduleState,)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._programs: dict[str, asyncio.Task[None]] = {}

    @staticmethod
    def item_for(entry: Entry) -> items.Item | None:
        if isinstance(entry, Input) and entry.source == TICK:
            return items.Event.of_text("goal", text_of(entry.content), level="transcript")
        return None

    @property
    def has_background_work(self) -> bool:
        return not all(each.done() for each in self._programs.values())

    async def interrupted(self) -> None:
        await stop(*self._programs.values())

    async def close(self) -> None:
        await stop(*self._programs.values())

    async def background(self) -> None:
        agent = self.agent
        while True:
            soonest = min(self._candidates(), key=lambda each: each.due, default=None)
            if soonest is None:
                await agent.log.grew.next()
            elif soonest.due > (now := agent.clock.now()):
                await unless(agent.log.grew.next(), agent.clock.sleep_until(soonest.due))
            elif agent.busy and not ((turn := agent.log.fold(Turn)).wants_reply or turn.halt):
                # Input would cancel what it does at rest, and a slow gate would never get to its end.
                await unless(agent.log.grew.next(), agent.asleep())
            else:
                due = [each for each in self._candidates() if each.due <= now]
                agent.append(*(entry for each in due for entry in self._tick(each, now)))
                await agent.log.sync()
                for each in (each for each in due if each.program):
                    self._begin(each)

    def _begin(self, schedule: Schedule) -> None:
        """Unless its last run is still going."""
        if not self._programs:
            self.agent.log.followers.append(self._end_if_cancelled)
        if schedule.id not in self._programs or self._programs[schedule.id].done():
            self._programs[schedule.id] = asyncio.create_task(programs.run(self.agent, schedule))

    def _end_if_cancelled(self, entry: Entry) -> None:
        if isinstance(entry, Unscheduled) and (running := self._programs.get(entry.schedule)):
            running.cancel()

    async def while_halted(self) -> Proposal:
        """A failure ends one turn, and an interrupt all that was waiting. Neither ends a schedule."""
        log = self.agent.log
        if (halt := log.fold(Turn).halt) is None or holds(halt) or self.agent.one_shot:
            return ()
        ticks = [each for each in log.fold(Queue).waiting.values() if each.source == TICK]
        if halt.reason == "interrupted" and not any(each.id > halt.id for each in ticks):
            return ()
        return [tick.delivered() for tick in ticks]

    def _candidates(self) -> list[Schedule]:
        agent = self.agent
        if not (active := agent.log.fold(ScheduleState).active):
            return []
        if not agent.is_awake or holds((turn := agent.log.fold(Turn)).halt):
            return []
        if agent.one_shot:  # only what is read on the way to an answer, or the run might never end
            return [each for each in active if each.mode == "steer" and (turn.calls or agent.children)]
        return active

    def _tick(self, schedule: Schedule, now: float) -> list[Entry]:
        """It takes the place of one that is still waiting."""
        schedule_state = self.agent.log.fold(ScheduleState)
        times, following = timing.advance(schedule.timing, schedule.due, now)
        if earlier := schedule_state.waiting.get(schedule.id):
            times += earlier.times
        key = f"tick:{schedule.id}:{schedule.ticks + 1}"
        if schedule.program:
            return [Ticked(schedule.id, key, times, following), Withdrawn(key)]
        whose = "Your heartbeat" if schedule.owner == "agent" else "The user's schedule"
        about = ", ".join(filter(None, (schedule.label, schedule.timing.text)))
        merged = f" This stands for {times:,} ticks; act on it once." if times > 1 else ""
        heading = f"{whose} {schedule.id} ({about}) is due, at {timing.show(now, schedule.timing.zone)}."
        return [
            *schedule_state.withdrawing(schedule),
            Ticked(schedule.id, key, times, following),
            queued(f"{heading}{merged}\n{schedule.instruction}", TICK, schedule.mode, key),
        ]
