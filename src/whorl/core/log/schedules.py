"""A session's schedules, and which of their ticks are waiting to be read."""

from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from whorl.core.log.entries import Entry, Halt, Input, LastingEffect, Withdrawn
from whorl.core.log.fold import Fold

TICK = "schedule"
"""The `source` of the input that a tick queues."""

Owner = Literal["user", "agent"]
Mode = Literal["steer", "follow_up"]


class Timing(Struct, frozen=True, omit_defaults=True):
    """When a schedule is due. With neither an interval nor a cron line, it is due once."""

    text: str
    zone: str
    interval: float | None = None
    cron: str | None = None


class Schedule(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An instruction to be sent to the agent at set times. Each sending is a tick."""

    id: str
    owner: Owner
    instruction: str
    timing: Timing
    due: float
    mode: Mode
    label: str | None = None
    is_heartbeat: bool = False
    """Whether it is the one that `/heartbeat` stands for."""
    program: tuple[str, ...] = ()
    """Arguments of `whorl`, which a tick runs in place of sending the instruction."""
    paused: bool = False
    ticks: int = 0

    def describe(self, halt: Halt | None) -> dict[str, Any]:
        """Return the schedule as commands show it. `halt` is the agent's, if it has stopped."""
        status = "held" if holds(halt) else "active"
        return {
            "id": self.id,
            "owner": self.owner,
            "label": self.label,
            "instruction": self.instruction,
            "when": self.timing.text,
            "zone": self.timing.zone,
            "delivery_mode": self.mode,
            "status": "paused" if self.paused else status,
            "next": None if self.paused else self.due,
            "ticks": self.ticks,
        }


class Scheduled(Entry, frozen=True, tag="scheduled"):
    """A new schedule, or a new state of one."""

    schedule: Schedule

    forks = False

    def lasting_effect(self) -> LastingEffect:
        return LastingEffect("Schedules set or changed", self.schedule.label or self.schedule.id)


class Unscheduled(Entry, frozen=True, tag="unscheduled"):
    schedule: str

    forks = False


class Ticked(Entry, frozen=True, tag="ticked"):
    """A schedule came due, and queued the input with `key` for all its due times before `next`."""

    schedule: str
    key: str
    times: int
    """How many due times that input stands for."""
    next: float | None

    forks = False


class ScheduleState(Fold):
    """A session's schedules. Its methods return the entries that make a change, for the caller to append."""

    whole_file = True

    schedules: dict[str, Schedule] = {}
    waiting: dict[str, Ticked] = {}
    """By schedule, the tick that the model has yet to read."""

    def apply(self, entry: Entry) -> None:
        match entry:
            case Scheduled(schedule=schedule):
                self.schedules[schedule.id] = schedule
            case Unscheduled():
                self.schedules.pop(entry.schedule, None)
            case Ticked() if entry.schedule in self.schedules:
                ticked = self.schedules[entry.schedule]
                self.waiting[entry.schedule] = entry
                if entry.next is None:
                    del self.schedules[entry.schedule]
                else:
                    self.schedules[entry.schedule] = replace(ticked, due=entry.next, ticks=ticked.ticks + 1)
            case Input(key=str(key)) | Withdrawn(key=key) if self.waiting:
                self.waiting = {name: tick for name, tick in self.waiting.items() if tick.key != key}

    @property
    def active(self) -> list[Schedule]:
        return [schedule for schedule in self.schedules.values() if not schedule.paused]

    def withdrawing(self, schedule: Schedule) -> list[Entry]:
        tick = self.waiting.get(schedule.id)
        return [Withdrawn(tick.key)] if tick else []

    def cancelling(self, schedule: Schedule) -> list[Entry]:
        return [Unscheduled(schedule.id), *self.withdrawing(schedule)]

    def pausing(self, *schedules: Schedule) -> list[Entry]:
        entries: list[Entry] = []
        for schedule in schedules:
            entries += [Scheduled(replace(schedule, paused=True)), *self.withdrawing(schedule)]
        return entries


def holds(halt: Halt | None) -> bool:
    """Whether no tick may wake an agent that has stopped in this way."""
    return halt is not None and halt.reason == "limit"
