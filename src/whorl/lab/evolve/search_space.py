"""The texts of a harness that a search may change: `kind/id` for content, and `skill/id:code` for code."""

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
"""The texts of one version of the harness, by name."""
CODE = ":code"

_NEW_NAMES = {"prompt": "note", "memory": "memory", "skill": "skill", "subagent": "role"}


class SearchSpace:
    def __init__(self, start: FlatHarness, options: Options, taken: Iterable[str]) -> None:
        """`taken` are ids that a new entry may not have."""
        self.start = start
        self._options = options
        unpinned = {key: lesson for key, lesson in start.items() if not lesson.pinned}
        names = {name for key, lesson in unpinned.items() for name in (key, lesson.id)}
        chosen: set[str] = set()
        for pattern in options.entries:
            matching = {name for name in names if fnmatchcase(name, pattern)}
            if not matching and pattern != "*":
                hint = suggest(pattern, names)
                raise UsageError(f"evolve.entries: no active, unpinned entry is {pattern!r}.{hint}")
            chosen |= matching
        self.seed: Candidate = {}
        for key, lesson in unpinned.items():
            if key in chosen or lesson.id in chosen:
                self.seed |= {key: lesson.content} | ({key + CODE: lesson.code} if lesson.code else {})
        ids = {*taken, *(lesson.id for lesson in start.values())}
        self._blanks = {blank.key: blank for blank in (_blank(kind, ids) for kind in options.new)}
        self.seed |= dict.fromkeys(self._blanks, "")
        if not self.seed:
            reason = "evolve.entries matches nothing, and evolve.new is empty"
            raise UsageError(f"There is nothing to evolve: {reason}.")

    def entry(self, name: str) -> HarnessEntry:
        """Return the entry that has this text, as it was at the start."""
        key = name.removesuffix(CODE)
        return self.start.get(key) or self._blanks[key]

    def harness_of(self, candidate: Candidate) -> FlatHarness:
        """Return the starting harness with the candidate's texts in it."""
        made = dict(self.start)
        for name, text in candidate.items():
            if text != self.seed[name]:
                lesson = made.get(name.removesuffix(CODE)) or self.entry(name)
                field = "code" if name.endswith(CODE) else "content"
                made[lesson.key] = replace(lesson, verdict=None, **{field: text})
        return made

    def room(self, candidate: Candidate, name: str) -> int:
        """Return the most characters that a text may have. What was longer at the start may stay as long."""
        options = self._options
        own = max(len(self.seed[name]), options.code_size if name.endswith(CODE) else options.text_size)
        grown = sum(len(candidate[other]) - len(text) for other, text in self.seed.items() if other != name)
        return min(own, len(self.seed[name]) + options.growth - grown)

    def relevant_to(self, rows: list[Row]) -> list[str]:
        """Return the texts that could have mattered in these rollouts: used, then new, then only shown."""
        used = [name for name in self.seed if any(name.removesuffix(CODE) in row.used for row in rows)]
        shown = [name for name in self.seed if any(name in row.shown for row in rows)]
        return [*used, *self._blanks, *shown] or list(self.seed)


def _blank(kind: Kind, taken: set[str]) -> HarnessEntry:
    names = (f"evolved-{_NEW_NAMES[kind]}-{number}" for number in itertools.count(1))
    return HarnessEntry(kind, next(name for name in names if name not in taken), "Learned from practice", "")
