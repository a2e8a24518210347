"""A session's schedules, and which of their ticks are waiting to be read."""

from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from whorl.core.log.entries import Entry, Halt, Input, Withdrawn
from whorl.core.log.fold import Fold

TICK = "schedule"
"""The `source` of the input that a tick queues."""

Owner = Literal["user", "agent"]
Mode = Literal["steer", "follow_up"]


class Timing(Struct, frozen=True, omit_defaults=True):
    """With neither an interval nor a cron line, it is one time only."""

    text: str
    zone: str
    interval: float | None = None
    cron: str | None = None


class Schedule(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    owner: Owner
    instruction: str
    timing: Timing
    due: float
    mode: Mode
    label: str | None = None
    is_heartbeat: bool = False
    """It is the one that `/heartbeat` stands for."""
    program: tuple[str, ...] = ()
    """Arguments of `whorl`, which a tick runs in place of sending the instruction."""
    paused: bool = False
    ticks: int = 0

    def describe(self, halt: Halt | None) -> dict[str, Any]:
        return {
            "id": self.id,
            "owner": self.owner,
            "label": self.label,
            "instruction": self.instruction,
            "when": self.timing.text,
            "zone": self.timing.zone,
            "delivery_mode": self.mode,
            "status": "paused" if self.paused else "held" if holds(halt) else "active",
            "next": None if self.paused else self.due,
            "ticks": self.ticks,
        }


class Scheduled(Entry, frozen=True, tag="scheduled"):
    """A new schedule, or a new state of one."""

    schedule: Schedule

    forks = False


class Unscheduled(Entry, frozen=True, tag="unscheduled"):
    schedule: str

    forks = False


class Ticked(Entry, frozen=True, tag="ticked"):
    """The schedule's due times before `next` are claimed by the input that is queued with `key`."""

    schedule: str
    key: str
    times: int
    """How many due times that input stands for."""
    next: float | None

    forks = False


class ScheduleState(Fold):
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
            case Ticked() if ticked := self.schedules.get(entry.schedule):
                self.waiting[entry.schedule] = entry
                if entry.next is None:
                    del self.schedules[entry.schedule]
                else:
                    ticks = ticked.ticks + 1
                    self.schedules[entry.schedule] = replace(ticked, due=entry.next, ticks=ticks)
            case Input(key=str(key)) | Withdrawn(key=key) if self.waiting:
                self.waiting = {name: tick for name, tick in self.waiting.items() if tick.key != key}

    @property
    def active(self) -> list[Schedule]:
        return [each for each in self.schedules.values() if not each.paused]

    def withdrawing(self, schedule: Schedule) -> list[Entry]:
        return [Withdrawn(tick.key)] if (tick := self.waiting.get(schedule.id)) else []

    def cancelling(self, schedule: Schedule) -> list[Entry]:
        return [Unscheduled(schedule.id), *self.withdrawing(schedule)]

    def pausing(self, *schedules: Schedule) -> list[Entry]:
        return [
            entry
            for each in schedules
            for entry in (Scheduled(replace(each, paused=True)), *self.withdrawing(each))
        ]


def holds(halt: Halt | None) -> bool:
    """Whether no tick may wake an agent that has stopped in this way."""
    return halt is not None and halt.reason == "limit"
