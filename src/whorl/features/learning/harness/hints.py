"""How gated runs went with and without each lesson.

The runs had different tasks, so these counts are hints and never proof. They choose what to measure first,
and change no lesson.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from whorl.features.learning.harness import usage
from whorl.features.learning.harness.records import HarnessEntry, Scope
from whorl.features.learning.harness.store import Harness
from whorl.features.learning.harness.usage import GatedRun, Source


class Counts(Struct, frozen=True):
    passed: int
    failed: int

    @classmethod
    def of(cls, runs: Sequence[GatedRun]) -> "Counts":
        passed = sum(run.passed for run in runs)
        return cls(passed, len(runs) - passed)

    @property
    def total(self) -> int:
        return self.passed + self.failed


class Hint(Struct, frozen=True):
    """The gated runs of one project that had a lesson's present text, and that had no version of it."""

    with_it: Counts
    without_it: Counts
    with_it_elsewhere: Counts
    """The runs of other projects, which can have a global lesson."""

    @property
    def doubt(self) -> float:
        """How many standard errors more often runs fail with it than without it. It is 0 if nobody knows."""
        with_it, without_it = self.with_it, self.without_it
        if not (with_it.total and without_it.total):
            return 0.0
        difference = with_it.failed / with_it.total - without_it.failed / without_it.total
        # One more pass and one more failure keep the variance above 0.
        rate = (with_it.failed + without_it.failed + 1) / (with_it.total + without_it.total + 2)
        return difference / math.sqrt(rate * (1 - rate) * (1 / with_it.total + 1 / without_it.total))


class Hints:
    """The gated runs that are recorded beside a harness's ledgers."""

    def __init__(self, harness: Harness) -> None:
        """Read the usage files. This blocks."""
        self._sources = defaultdict[str, set[Source]](set)
        here = self._read(harness, "project")
        anywhere = self._read(harness, "global")
        self._here = list(here.values())
        self._elsewhere = [run for name, run in anywhere.items() if name not in here]

    def about(self, lesson: HarnessEntry) -> Hint:
        key, fingerprint = lesson.key, lesson.fingerprint
        taught_by = set(map(self._run_that_taught, self._sources.get(fingerprint, ())))
        here = [run for run in self._here if not (taught_by and run in taught_by)]
        elsewhere = [run for run in self._elsewhere if not (taught_by and run in taught_by)]
        return Hint(
            Counts.of([run for run in here if fingerprint in run.fingerprints]),
            Counts.of([run for run in here if key not in run.keys]),
            Counts.of([run for run in elsewhere if fingerprint in run.fingerprints]),
        )

    def _read(self, harness: Harness, scope: Scope) -> dict[tuple[str, int], GatedRun]:
        """Note a scope's sources, and return its runs. A run that was recorded twice is returned once."""
        runs = {}
        for ledger in (ledger for ledger in harness.ledgers if ledger.scope == scope):
            for line in usage.lines(ledger):
                if line.run:
                    runs[line.run.session, line.run.first] = line.run
                if line.source:
                    self._sources[line.source.fingerprint].add(line.source)
        return runs

    def _run_that_taught(self, source: Source) -> GatedRun | None:
        """Return the latest run within the work that a lesson was written from."""
        own = (run for run in (*self._here, *self._elsewhere) if run.session == source.session)
        within = [run for run in own if run.first <= source.last and source.first <= run.last]
        return max(within, key=lambda run: run.first, default=None)


def most_in_doubt_first(harness: Harness, lessons: Sequence[HarnessEntry]) -> list[HarnessEntry]:
    """Return lessons in the order in which to measure them. Equals keep their order. This blocks.

    Those that runs fail with more than without come first, and many runs weigh more than a few.
    Those that a check has settled come last. The runs are those of the harness's project.
    """
    hints = Hints(harness)

    def order(lesson: HarnessEntry) -> tuple[bool, float]:
        is_settled = lesson.result not in (None, "inconclusive")
        return is_settled, -hints.about(lesson).doubt

    return sorted(lessons, key=order)
