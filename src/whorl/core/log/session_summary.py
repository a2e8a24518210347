"""The facts that a list of sessions shows about one, read without opening its log for writing."""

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
from whorl.core.log.outcome import WorkOutcome
from whorl.core.log.schedules import Scheduled, ScheduleState
from whorl.core.log.spend import Spend
from whorl.core.log.store import folder_of
from whorl.core.log.transcript import excerpt
from whorl.core.messages import words_of

_VERSION = 10


class Named(Entry, frozen=True, tag="named"):
    """The session has this name from here on."""

    name: str

    forks = False


class SessionSummary(Fold):
    """A session's name, title, spend, schedules and state."""

    whole_file = True

    name: str = ""
    title: str = ""
    """The start of the first request."""
    model: str = ""
    updated: float = 0.0
    spoken: float = 0.0
    """When the user last spoke to it, or 0 if they never have. Work that goes on by itself does not count."""
    cursor: int = 0  # the id of the newest entry
    cells: int = 0
    has_begun: bool = False
    """Whether it has had any input. A crash can leave a sub-agent's log that its parent never starts."""
    halt: Halt | None = None
    outcome: WorkOutcome = msgspec.field(default_factory=WorkOutcome)
    spend: Spend = msgspec.field(default_factory=Spend)
    schedule_state: ScheduleState = msgspec.field(default_factory=ScheduleState)
    location: Location = msgspec.field(default_factory=Location)

    @property
    def has_work_left(self) -> bool:
        """Whether it would do more if it were loaded, now or on a schedule."""
        return self.outcome.is_unfinished or bool(self.schedule_state.active)

    def apply(self, entry: Entry) -> None:
        if self._is_user_action(entry):
            self.spoken = entry.time
        self.outcome.apply(entry)
        self.spend.apply(entry)
        self.schedule_state.apply(entry)
        self.location.apply(entry)
        self.cursor = entry.id
        self.has_begun |= isinstance(entry, (Input, Reply, Halt))
        if isinstance(entry, (Input, Queued, Reply, Halt, Rewound, Forked)):
            self.updated = entry.time
        match entry:
            case Named():
                self.name = entry.name
            case ModelChosen():
                self.model = entry.model
            case Input() | Queued():
                self.title = self.title or excerpt(words_of(entry.content), width=80)
                self.halt = None
            case Scheduled():
                self.title = self.title or excerpt(entry.schedule.instruction, width=80)
            case CellStarted():
                self.cells += 1
            case Halt():
                self.halt = entry
            case Rewound() | Forked():
                self.halt = None

    def _is_user_action(self, entry: Entry) -> bool:
        match entry:
            # An input with a key was queued earlier, and is delivered whenever the agent gets to it.
            case Queued(source="user") | Input(source="user", key=None) | ShellRan() | Rewound() | Forked():
                return True
            case Scheduled(schedule=schedule):
                return schedule.is_heartbeat and schedule.id not in self.schedule_state.schedules
        return False


class _Saved(msgspec.Struct):
    """The summary when the log was `size` bytes long. Deleting it only costs time."""

    version: int
    size: int
    seal: int
    summary: SessionSummary


def read(path: Path) -> SessionSummary:
    """Return a session's summary. This blocks while it reads the entries that the cached one lacks."""
    with path.open("rb") as file:
        log = file.fileno()
        size = os.fstat(log).st_size
        saved = caches.read(_cache(path), _Saved)
        if not (saved and saved.version == _VERSION and saved.seal == lines.tail_checksum(log, saved.size)):
            saved = _Saved(_VERSION, 0, 0, SessionSummary())
        reached = saved.size
        for offset, line, envelope in lines.ordered(log, saved.size, size, saved.summary.cursor):
            if line.endswith(b"\n"):
                reached = offset + len(line)
                entry = lines.decode(line, envelope) if envelope else None
                if entry:
                    saved.summary.apply(entry)
    if reached > saved.size:
        save(path, reached, saved.summary)
    return saved.summary


def directory_of(path: Path) -> Path:
    """Return the directory that a session now works in. This blocks."""
    header = lines.read_header(path)
    return Path(read(path).location.directory(header))


def save(path: Path, size: int, summary: SessionSummary) -> None:
    """Cache the summary of the first `size` bytes of a log."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        caches.write(_cache(path), _Saved(_VERSION, size, lines.tail_checksum(file.fileno(), size), summary))


def _cache(path: Path) -> Path:
    return folder_of(path) / "card.cache"
