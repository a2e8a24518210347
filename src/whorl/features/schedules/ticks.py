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
    """Waits for each schedule's time, and then queues its instruction or runs its command."""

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
        return not all(task.done() for task in self._programs.values())

    async def interrupted(self) -> None:
        await stop(*self._programs.values())

    async def close(self) -> None:
        await stop(*self._programs.values())

    async def background(self) -> None:
        agent = self.agent
        while True:
            candidates = self._candidates()
            now = agent.clock.now()
            due = [schedule for schedule in candidates if schedule.due <= now]
            turn = agent.log.fold(Turn)
            if not candidates:
                await agent.log.grew.next()
            elif not due:
                soonest = min(schedule.due for schedule in candidates)
                await unless(agent.log.grew.next(), agent.clock.sleep_until(soonest))
            elif agent.busy and not (turn.wants_reply or turn.halt):
                # Input would cancel what it does at rest, and a slow gate would never get to its end.
                await unless(agent.log.grew.next(), agent.asleep())
            else:
                agent.append(*(entry for schedule in due for entry in self._tick(schedule, now)))
                await agent.log.sync()
                for schedule in due:
                    if schedule.program:
                        self._start_program(schedule)

    def _start_program(self, schedule: Schedule) -> None:
        """Start a schedule's command, unless its last run is still going."""
        if not self._programs:
            self.agent.log.followers.append(self._end_if_cancelled)
        if schedule.id not in self._programs or self._programs[schedule.id].done():
            self._programs[schedule.id] = asyncio.create_task(programs.run(self.agent, schedule))

    def _end_if_cancelled(self, entry: Entry) -> None:
        if isinstance(entry, Unscheduled) and entry.schedule in self._programs:
            self._programs[entry.schedule].cancel()

    async def while_halted(self) -> Proposal:
        """Deliver waiting ticks, since neither a failure nor an interrupt ends a schedule."""
        halt = self.agent.log.fold(Turn).halt
        if halt is None or holds(halt) or self.agent.one_shot:
            return ()
        ticks = [message for message in self.agent.log.fold(Queue).waiting.values() if message.source == TICK]
        if halt.reason == "interrupted" and not any(tick.id > halt.id for tick in ticks):
            return ()
        return [tick.delivered() for tick in ticks]

    def _candidates(self) -> list[Schedule]:
        """Return the schedules that may tick as things stand."""
        agent = self.agent
        turn = agent.log.fold(Turn)
        if not agent.is_awake or holds(turn.halt):
            return []
        active = agent.log.fold(ScheduleState).active
        if agent.one_shot:  # only what is read on the way to an answer, or the run might never end
            is_working = turn.calls or agent.children
            return [schedule for schedule in active if schedule.mode == "steer" and is_working]
        return active

    def _tick(self, schedule: Schedule, now: float) -> list[Entry]:
        """Return the entries of a tick, which takes the place of one that is still waiting."""
        state = self.agent.log.fold(ScheduleState)
        times, following = timing.advance(schedule.timing, schedule.due, now)
        if earlier := state.waiting.get(schedule.id):
            times += earlier.times
        key = f"tick:{schedule.id}:{schedule.ticks + 1}"
        if schedule.program:
            return [Ticked(schedule.id, key, times, following), Withdrawn(key)]
        whose = "Your heartbeat" if schedule.owner == "agent" else "The user's schedule"
        about = ", ".join(filter(None, (schedule.label, schedule.timing.text)))
        merged = f" This stands for {times:,} ticks; act on it once." if times > 1 else ""
        heading = f"{whose} {schedule.id} ({about}) is due, at {timing.show(now, schedule.timing.zone)}."
        return [
            *state.withdrawing(schedule),
            Ticked(schedule.id, key, times, following),
            queued(f"{heading}{merged}\n{schedule.instruction}", TICK, schedule.mode, key),
        ]
