"""Which of an `rlm.map`'s tasks have become children, so that a crash cannot drop the rest unnoticed."""

from collections.abc import Collection

from msgspec import Struct

from whorl.features.family.registry import Spawned
from whorl.log.entries import Entry
from whorl.log.fold import Fold
from whorl.text import clip


class MapStarted(Entry, frozen=True, tag="map_started"):
    tasks: int

    forks = False


class MapEnded(Entry, frozen=True, tag="map_ended"):
    map: int

    forks = False


class _Map(Struct):
    tasks: int
    unstarted: set[int]


class OpenMaps(Fold):
    whole_file = True

    maps: dict[int, _Map] = {}

    def apply(self, entry: Entry) -> None:
        match entry:
            case MapStarted():
                self.maps[entry.id] = _Map(entry.tasks, set(range(entry.tasks)))
            case Spawned(task=(number, place)) if number in self.maps:
                self.maps[number].unstarted.discard(place)
            case MapEnded():
                self.maps.pop(entry.map, None)


def cut_short(tasks: int, unstarted: Collection[int]) -> str:
    """Children start side by side, so those that a crash caught need not be the very last."""
    first = tasks
    while first - 1 in unstarted:
        first -= 1
    earlier = sorted(each for each in unstarted if each < first)
    parts = [f"those at the indices {clip(str(earlier), 500)}"] * bool(earlier)
    parts += [f"the last {tasks - first}"] * (first < tasks)
    return f"An rlm.map was cut short: {' and '.join(parts)} of its {tasks} tasks were never started."
