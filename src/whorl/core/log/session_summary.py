"""What a list of sessions shows of one, read without opening it."""

import contextlib
import os
from pathlib import Path

import msgspec

from whorl.core.log import caches, lines
from whorl.core.log.entries import (
    CellStarted,
    Entry,
    Forked,
    Halt,
    Input,
    ModelChosen,
    Queued,
    Reply,
    Rewound,
    ShellRan,
)
from whorl.core.log.fold import Fold
from whorl.core.log.location import Location
from whorl.core.log.schedules import Scheduled, ScheduleState
from whorl.core.log.spend import Spend
from whorl.core.log.store import folder_of
from whorl.core.log.transcript import excerpt
from whorl.core.messages import text_of

_VERSION = 7


class Named(Entry, frozen=True, tag="named"):
    name: str

    forks = False


class SessionSummary(Fold):
    whole_file = True

    name: str = ""
    title: str = ""
    """The start of the first request."""
    model: str = ""
    updated: float = 0.0
    spoken: float = 0.0
    """When the user last spoke to it, or 0 if they never have. Work that goes on by itself does not count."""
    cursor: int = 0
    cells: int = 0
    has_begun: bool = False
    """A sub-agent's log is made before its parent's names it, so a crash can leave one that never begins."""
    halt: Halt | None = None
    spend: Spend = msgspec.field(default_factory=Spend)
    schedule_state: ScheduleState = msgspec.field(default_factory=ScheduleState)
    location: Location = msgspec.field(default_factory=Location)

    def apply(self, entry: Entry) -> None:
        if self._is_the_users(entry):
            self.spoken = entry.time
        self.spend.apply(entry)
        self.schedule_state.apply(entry)
        self.location.apply(entry)
        self.cursor = entry.id
        self.has_begun |= isinstance(entry, (Input, Reply, Halt))
        match entry:
            case Named():
                self.name = entry.name
            case ModelChosen():
                self.model = entry.model
            case Input() | Queued():
                self.title = self.title or excerpt(text_of(entry.content[-1:]), width=80)
                self.halt, self.updated = None, entry.time
            case Scheduled():
                self.title = self.title or excerpt(entry.schedule.instruction, width=80)
            case Reply():
                self.updated = entry.time
            case CellStarted():
                self.cells += 1
            case Halt():
                self.halt, self.updated = entry, entry.time
            case Rewound() | Forked():
                self.halt, self.updated = None, entry.time

    def _is_the_users(self, entry: Entry) -> bool:
        match entry:
            # An input with a key was queued earlier, and is delivered whenever the agent gets to it.
            case Queued(source="user") | Input(source="user", key=None) | ShellRan() | Rewound() | Forked():
                return True
            case Scheduled(schedule=schedule):
                return schedule.is_heartbeat and schedule.id not in self.schedule_state.schedules
        return False


class _Saved(msgspec.Struct):
    """The card when the log was `size` bytes long. Deleting it only costs time."""

    version: int
    size: int
    seal: int
    card: SessionSummary


def read(path: Path) -> SessionSummary:
    """This blocks, for as long as it takes to read what the saved card lacks."""
    with path.open("rb") as file:
        size, saved = os.fstat(file.fileno()).st_size, _Saved(_VERSION, 0, 0, SessionSummary())
        found = caches.read(_cache(path), _Saved)
        if found and (found.version, found.seal) == (_VERSION, lines.seal(file.fileno(), found.size)):
            saved = found
        reached = saved.size
        for offset, line, head in lines.ordered(file.fileno(), saved.size, size, saved.card.cursor):
            if line.endswith(b"\n"):
                reached = offset + len(line)
                if head and (entry := lines.decode(line, head)):
                    saved.card.apply(entry)
    if reached > saved.size:
        save(path, reached, saved.card)
    return saved.card


def directory_of(path: Path) -> Path:
    """Return the directory that a session now works in. This blocks."""
    header = lines.read_header(path)
    return Path(read(path).location.directory(header))


def save(path: Path, size: int, card: SessionSummary) -> None:
    with contextlib.suppress(OSError), path.open("rb") as file:
        caches.write(_cache(path), _Saved(_VERSION, size, lines.seal(file.fileno(), size), card))


def _cache(path: Path) -> Path:
    return folder_of(path) / "card.cache"
