"""A harness as gepa sees it: texts, named `kind/id` for content and `skill/id:code` for code."""

import itertools
from collections.abc import Iterable
from fnmatch import fnmatchcase

from msgspec.structs import replace

from whorl.core.errors import UsageError, suggest
from whorl.features.learning.harness.flattened import FlatHarness
from whorl.features.learning.harness.records import HarnessEntry, Kind
from whorl.lab.evolve.options import Options
from whorl.lab.results.row import Row

Candidate = dict[str, str]
CODE = ":code"

_NEW = {"prompt": "note", "memory": "memory", "skill": "skill", "subagent": "role"}


class SearchSpace:
    def __init__(self, start: FlatHarness, options: Options, taken: Iterable[str] = ()) -> None:
        """`taken` are ids that a new entry may not have."""
        self.start, self._options = start, options
        free = {key: each for key, each in start.items() if not each.pinned}
        names = {name for key, each in free.items() for name in (key, each.id)}
        for pattern in options.entries:
            if pattern != "*" and not any(fnmatchcase(name, pattern) for name in names):
                raise UsageError(
                    f"evolve.entries: no active, unpinned entry is {pattern!r}.{suggest(pattern, names)}"
                )
        self.seed: Candidate = {}
        for key, lesson in free.items():
            if any(fnmatchcase(name, pattern) for name in (key, lesson.id) for pattern in options.entries):
                self.seed |= {key: lesson.content} | ({key + CODE: lesson.code} if lesson.code else {})
        ids = {*taken, *(each.id for each in start.values())}
        self._blanks = {(blank := _blank(kind, ids)).key: blank for kind in options.new}
        self.seed |= dict.fromkeys(self._blanks, "")
        if not self.seed:
            raise UsageError(
                "There is nothing to evolve: evolve.entries matches nothing, and evolve.new is empty."
            )

    def entry(self, name: str) -> HarnessEntry:
        """As it was at the start."""
        return self.start.get(key := name.removesuffix(CODE)) or self._blanks[key]

    def edition(self, candidate: Candidate) -> FlatHarness:
        made = dict(self.start)
        for name in (name for name, text in candidate.items() if text != self.seed[name]):
            lesson = replace(made.get(name.removesuffix(CODE)) or self.entry(name), verdict=None)
            text = candidate[name]
            made[lesson.key] = (
                replace(lesson, code=text) if name.endswith(CODE) else replace(lesson, content=text)
            )
        return made

    def room(self, candidate: Candidate, name: str) -> int:
        """The most characters that it may have. What was longer at the start may stay as long."""
        options = self._options
        own = max(len(self.seed[name]), options.code_size if name.endswith(CODE) else options.text_size)
        grown = sum(len(candidate[each]) - len(text) for each, text in self.seed.items() if each != name)
        return min(own, len(self.seed[name]) + options.growth - grown)

    def at_stake(self, rows: Iterable[Row]) -> list[str]:
        """The texts that could have mattered in these rollouts: used, then new, then only shown."""
        rows = list(rows)
        used, shown = ({key for row in rows for key in getattr(row, how)} for how in ("used", "shown"))
        found = [name for name in self.seed if name.removesuffix(CODE) in used]
        found += [*self._blanks, *(name for name in self.seed if name in shown)]
        return list(dict.fromkeys(found)) or list(self.seed)


def _blank(kind: Kind, taken: set[str]) -> HarnessEntry:
    names = (f"evolved-{_NEW[kind]}-{number}" for number in itertools.count(1))
    return HarnessEntry(kind, next(each for each in names if each not in taken), "Learned from practice", "")
