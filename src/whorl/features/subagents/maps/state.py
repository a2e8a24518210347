"""The entries in a parent's log about its calls of `rlm.map`, and the state that they add up to."""

from typing import Literal

from msgspec import Struct

from whorl.core.log.entries import CellResult, Entry, Halt, Reply
from whorl.core.log.fold import Fold
from whorl.features.subagents.child_records import Reported, Spawned


class MapStarted(Entry, frozen=True, tag="map_started"):
    """A map was started. This entry's id is its number."""

    tasks: int
    plan: str | None = None
    """The file in the session's folder that has the tasks and their options."""

    forks = False


class TaskRefused(Entry, frozen=True, tag="task_refused"):
    """A task of a map could not be made a child."""

    map: int
    index: int
    text: str

    forks = False


class MapEnded(Entry, frozen=True, tag="map_ended"):
    map: int
    stopped: bool = False

    forks = False


class MapChanged(Entry, frozen=True, tag="map_changed"):
    map: int
    change: Literal["orphaned", "told", "taken", "given_up"]
    """Its caller was lost; the model was told so; a cell has its answers; it made the run fail."""

    forks = False


class Task(Struct, array_like=True, gc=False):
    child: str | None = None
    report: int = 0
    """The entry that has its first answer, or until then its latest failure."""
    refusal: str | None = None

    @property
    def is_waiting(self) -> bool:
        return self.child is None and self.refusal is None


class Map(Struct):
    plan: str | None
    tasks: list[Task]
    is_stopped: bool = False
    is_orphaned: bool = False
    """Whether a cell that was to get its answers has been lost."""
    is_told: bool = False
    is_taken: bool = False


class Maps(Fold):
    """An agent's maps: which are running, and whose answers the model has yet to get."""

    whole_file = True

    maps: dict[int, Map] = {}
    running: dict[int, None] = {}
    owed: dict[int, None] = {}
    """Those whose list of answers the model has yet to get."""
    unanswered: dict[str, tuple[int, int]] = {}
    """By child, the map and index of each task that has no answer yet."""

    @property
    def orphaned(self) -> list[int]:
        """The owed maps whose calling cell was lost."""
        return [number for number in self.owed if self.maps[number].is_orphaned]

    def apply(self, entry: Entry) -> None:
        match entry:
            case MapStarted():
                self.maps[entry.id] = Map(entry.plan, [Task() for _ in range(entry.tasks)])
                self.running[entry.id] = self.owed[entry.id] = None
            case Spawned(task=(number, index)) if number in self.maps:
                self.maps[number].tasks[index].child = entry.child
                self.unanswered[entry.child] = number, index
            case Reported() if entry.child in self.unanswered:
                number, index = self.unanswered[entry.child]
                self.maps[number].tasks[index].report = entry.id
                if entry.status == "finished":
                    del self.unanswered[entry.child]
            case TaskRefused() if entry.map in self.maps:
                self.maps[entry.map].tasks[entry.index].refusal = entry.text
            case MapEnded() if entry.map in self.maps:
                self._end(entry)
            case MapChanged() if entry.map in self.maps:
                self._change(entry)
            case Halt(reason="interrupted"):  # so that a crash cannot undo the interrupt
                for number in self.running:
                    self.maps[number].is_stopped = True
            case CellResult():
                self.owed = {number: None for number in self.owed if not self.maps[number].is_taken}
            case Reply(message=message) if not message.calls:
                # The answers of a map that nobody awaited come as messages now.
                self.owed = {n: None for n in self.owed if n in self.running or self.maps[n].is_orphaned}

    def _end(self, entry: MapEnded) -> None:
        ended = self.maps[entry.map]
        self.running.pop(entry.map, None)
        ended.is_stopped = entry.stopped
        if entry.stopped or not (ended.plan or ended.is_orphaned):
            self.owed.pop(entry.map, None)

    def _change(self, entry: MapChanged) -> None:
        changed = self.maps[entry.map]
        match entry.change:
            case "orphaned":
                changed.is_orphaned = True
                changed.is_told = changed.is_taken = False
            case "told":
                changed.is_told = True
            case "taken":
                changed.is_taken = True
            case "given_up":
                self.owed.pop(entry.map, None)
