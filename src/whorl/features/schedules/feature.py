"""Making and changing schedules: the user's commands, and the agent's `rlm_heartbeat`."""

import os
import re
from typing import Any, Literal

from msgspec.structs import replace

from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.turn import Turn
from whorl.core.errors import UsageError
from whorl.core.log.schedules import Mode, Owner, Schedule, Scheduled, ScheduleState, Timing
from whorl.core.text import clip, count, encodable
from whorl.features.schedules import stubs, timing

_MOST_HEARTBEATS = 20
_USAGE = "/heartbeat [--follow-up] every 10m INSTRUCTION, or /heartbeat status|pause|resume|clear"
_HEARTBEAT = (
    r"(?is)(?:--(?P<mode>steer|follow-up)\s+)?"
    rf"""(?:(?P<quote>["'])(?P<quoted>.*?)(?P=quote)|(?P<when>(?:every |in )?{timing.SPAN}|at \S+|@\w+))"""
    r"(?:\s+--(?P<later>steer|follow-up))?(?:\s+--)?\s+(?P<instruction>.+)"
)


class Schedules(Feature):
    """The commands that add, change and end a session's schedules."""

    guide = '`rlm_heartbeat.create(instruction, interval="5m")` wakes you on a timer.'
    folds = (ScheduleState,)

    @property
    def _state(self) -> ScheduleState:
        return self.agent.log.fold(ScheduleState)

    def pause_all(self) -> None:
        if active := self._state.active:
            self.agent.append(*self._state.pausing(*active))
            names = " ".join(schedule.id for schedule in active)
            self.agent.say(
                f"Paused {count(len(active), 'schedule')}. To go on: whorl schedule resume {names}"
            )

    @command(stubs.add_schedule)
    async def add(
        self,
        when: str,
        instruction: str,
        zone: str | None = None,
        label: str | None = None,
        mode: Mode = "follow_up",
        program: tuple[str, ...] = (),
    ) -> dict[str, Any]:
        return self._save(replace(self._new("user", when, instruction, label, mode, zone), program=program))

    @command(stubs.resume_schedule)
    async def resume(self, id: str) -> dict[str, Any]:
        return self._save(self._resumed(self._find(id)))

    @command("heartbeat", slash="heartbeat")
    async def heartbeat(self, words: str = "status") -> str:
        """Repeat an instruction, as in `every 10m Check the build`; or status, pause, resume, clear."""
        state = self._state
        current = next((schedule for schedule in state.schedules.values() if schedule.is_heartbeat), None)
        if words not in ("status", "pause", "resume", "clear", "stop"):
            new = self._new_heartbeat(words)
            if current:
                self.agent.append(*state.cancelling(current))
            self._save(new)
            current = new
        elif current is None:
            if words != "status":
                raise UsageError(f"There is no heartbeat. Use {_USAGE}")
            return "There is no heartbeat."
        elif words == "pause":
            self.agent.append(*state.pausing(current))
        elif words == "resume":
            self._save(self._resumed(current))
        elif words != "status":
            self.agent.append(*state.cancelling(current))
            return "The heartbeat is cleared."
        current = state.schedules[current.id]
        status = self._describe(current)["status"]
        if status == "active":
            status += f", next at {timing.show(current.due, current.timing.zone)}"
        return f"Heartbeat {current.id}, {current.timing.text}, {status}: {current.instruction}"

    @command("rlm_heartbeat.create", kernel=True)
    async def create(
        self, instruction: str, interval: str = "5m", label: str | None = None, delivery_mode: Mode = "steer"
    ) -> dict[str, Any]:
        """Have `instruction` sent to you on a timer, until you delete it. Returns a dict with its "id".

        interval: "5m", "1h30m", a cron line ("0 9 * * 1-5 Europe/Paris"), or once: "in 2h", "at 09:00".
        "steer" reaches you between cells, "follow_up" when your turn has ended. Missed ticks merge into one.

        Example:
            beat = rlm_heartbeat.create("Check the build.", interval="10m")
        """
        if self.agent.parent:
            raise UsageError(
                "A sub-agent ends with its answer, so it has no heartbeats. "
                "Wait inside a cell, or ask your parent to set one and message you."
            )
        own = [schedule for schedule in self._state.schedules.values() if schedule.owner == "agent"]
        if len(own) >= _MOST_HEARTBEATS:
            raise UsageError(f"You have {_MOST_HEARTBEATS} heartbeats, which is the most. Delete one first.")
        made = self._save(self._new("agent", interval, instruction, label, delivery_mode))
        if self.agent.one_shot:
            made["note"] = "This run ends with your final answer, and no tick comes after that."
        return made

    @command("rlm_heartbeat.list", kernel=True)
    async def listing(self) -> list[dict[str, Any]]:
        """This session's schedules. Those whose "owner" is "user" are not yours to change.

        Example:
            print(rlm_heartbeat.list())
        """
        return [self._describe(schedule) for schedule in self._state.schedules.values()]

    @command("rlm_heartbeat.update", kernel=True)
    async def update(
        self,
        id: str,
        instruction: str | None = None,
        interval: str | None = None,
        label: str | None = None,
        delivery_mode: Mode | None = None,
        status: Literal["pause", "paused", "resume", "active"] | None = None,
    ) -> dict[str, Any]:
        """Change what you give, and keep the rest. `status` is "pause" or "resume".

        Example:
            beat = rlm_heartbeat.create("Check the build.", interval="10m")
            rlm_heartbeat.update(beat["id"], status="pause")
        """
        old = self._own(id)
        new = replace(
            old,
            instruction=old.instruction if instruction is None else _instruction(instruction),
            label=old.label if label is None else _label(label),
            mode=delivery_mode or old.mode,
        )
        if interval is not None:
            when, due = self._parse(interval, old.timing.zone)
            new = replace(new, timing=when, due=due)
        if status in ("pause", "paused"):
            self.agent.append(*self._state.pausing(new))
            return self._describe(self._find(id))
        return self._save(self._resumed(new) if status else new)

    @command("rlm_heartbeat.delete", kernel=True)
    async def delete(self, id: str) -> None:
        """End one of your heartbeats.

        Example:
            beat = rlm_heartbeat.create("Check the build.", interval="10m")
            rlm_heartbeat.delete(beat["id"])
        """
        self.agent.append(*self._state.cancelling(self._own(id)))

    def _new_heartbeat(self, words: str) -> Schedule:
        given = re.fullmatch(_HEARTBEAT, words)
        if not given:
            raise UsageError(f"Cannot read a time and an instruction in {clip(words, 60)!r}. Use {_USAGE}")
        mode: Mode = "follow_up" if "follow-up" in (given["mode"], given["later"]) else "steer"
        new = self._new("user", given["when"] or given["quoted"], given["instruction"], "heartbeat", mode)
        return replace(new, is_heartbeat=True)

    def _new(
        self, owner: Owner, when: str, text: str, label: str | None, mode: Mode, zone: str | None = None
    ) -> Schedule:
        parsed, due = self._parse(when, zone)
        return Schedule(
            id=os.urandom(4).hex(),
            owner=owner,
            instruction=_instruction(text),
            timing=parsed,
            due=due,
            mode=mode,
            label=_label(label or ""),
        )

    def _parse(self, when: str, zone: str | None) -> tuple[Timing, float]:
        return timing.parse(when, zone or timing.local_zone(self.agent.env), self.agent.clock.now())

    def _resumed(self, schedule: Schedule) -> Schedule:
        """Return a schedule unpaused. What fell due meanwhile is skipped, unless it was the only time."""
        due = schedule.due
        now = self.agent.clock.now()
        if schedule.paused and due <= now:
            due = timing.advance(schedule.timing, due, now)[1] or due
        return replace(schedule, paused=False, due=due)

    def _save(self, schedule: Schedule) -> dict[str, Any]:
        self.agent.append(Scheduled(schedule))
        if schedule.owner == "user":  # a session that was loaded for this command has no timer yet
            self.agent.start()
        return self._describe(schedule)

    def _describe(self, schedule: Schedule) -> dict[str, Any]:
        return schedule.describe(self.agent.log.fold(Turn).halt)

    def _find(self, name: str) -> Schedule:
        if found := self._state.schedules.get(name):
            return found
        known = ", ".join(self._state.schedules) or "none"
        raise UsageError(f"There is no schedule with the id {name!r}. This session has: {known}.")

    def _own(self, name: str) -> Schedule:
        found = self._find(name)
        if found.owner != "agent":
            raise UsageError(f"The schedule {name} is the user's, and only the user can change or delete it.")
        return found


def _instruction(text: str) -> str:
    if not text.strip():
        raise UsageError("The instruction is empty.")
    return encodable(text.strip())


def _label(text: str) -> str | None:
    return clip(" ".join(encodable(text).split()), 80) or None
