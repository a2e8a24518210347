"""Testing a change to the harness, by running the same tasks without it and with it."""

from collections import Counter
from pathlib import Path

from msgspec import Struct

from whorl.core.text import count
from whorl.features.learning.harness import flattened
from whorl.features.learning.harness.flattened import FlatHarness
from whorl.features.learning.harness.records import HarnessEntry, Result, Verdict
from whorl.lab.config import Study
from whorl.lab.results.clusters import Clusters
from whorl.lab.results.comparison import Comparison, paired
from whorl.lab.results.row import Row
from whorl.lab.results.summary import outcomes_text
from whorl.lab.rollouts import side_by_side
from whorl.lab.rollouts.runner import Lab
from whorl.lab.tasks.task import Task


class Use(Struct, frozen=True):
    """In how many rollouts an entry was given to the agent, and in how many it was used."""

    loaded: int
    used: int


class AbResult(Struct, frozen=True):
    verdict: Result
    comparison: Comparison
    """From without the change to with it."""
    rollouts: int
    """How many ran on each side."""
    entries: dict[str, Use]
    outcomes: dict[str, dict[str, int]]
    """How each side's rollouts ended."""
    folder: str

    @property
    def was_loaded(self) -> bool:
        return any(use.loaded for use in self.entries.values())

    def verdict_on(self, lesson: HarnessEntry, subject: str) -> Verdict:
        """Return the verdict to store with an entry. It is inconclusive if no rollout was given the entry."""
        comparison = self.comparison
        use = self.entries.get(lesson.key, Use(0, 0))
        return Verdict(
            self.verdict if use.loaded else "inconclusive",
            lesson.fingerprint,
            subject,
            comparison.versions[1].model,
            comparison.tasks,
            comparison.difference.mean,
            comparison.difference.low,
            comparison.difference.high,
            comparison.test.p,
            comparison.tokens.mean,
            use.loaded,
            use.used,
            self.folder,
            comparison.versions[1].model_version,
        )

    def text(self) -> str:
        old, new = self.comparison.versions
        rollouts = count(self.rollouts, "rollout")
        lines = [self.comparison.text()]
        for key, use in self.entries.items():
            lines.append(f"{key} was loaded in {use.loaded:,} of {rollouts}, and used in {use.used:,}.")
        if not self.was_loaded:
            lines.append("No rollout was given the change, so any difference is chance.")
        lines += [f"Outcomes {side}: {outcomes_text(ended)}" for side, ended in self.outcomes.items()]
        lines.append(f"Versions: {new.model} is {new.model_version}; harness {old.harness} to {new.harness}.")
        return "\n".join(lines)


async def run(
    lab: Lab, study: Study, sides: dict[str, FlatHarness], tasks: list[Task], folder: Path, hidden: Path
) -> AbResult:
    """Run `tasks` with two named harnesses, the first without the change. Rollouts cannot see `hidden`."""
    setups = {name: (study, flattened.encode(flat)) for name, flat in sides.items()}
    rows = await side_by_side.run(lab, setups, tasks, folder, hidden)
    old_rows, new_rows = rows.values()
    comparison = paired(old_rows, new_rows, Clusters.of(tasks), study.config.run.margin)
    return result_of(comparison, sides, rows, folder)


def result_of(
    comparison: Comparison, sides: dict[str, FlatHarness], rows: dict[str, list[Row]], folder: Path
) -> AbResult:
    """Add to a comparison what the rollouts did with the entries. It shows nothing if none was given one."""
    old, new = sides.values()
    old_rows, new_rows = rows.values()
    entries = {}
    for key in flattened.differing(old, new):
        having = new_rows if key in new else old_rows
        loaded = sum(key in row.shown + row.used for row in having)
        entries[key] = Use(loaded, sum(key in row.used for row in having))
    was_withheld = entries and not any(use.loaded for use in entries.values())
    verdict = "inconclusive" if was_withheld else comparison.verdict
    outcomes = {side: dict(Counter[str](row.outcome for row in rows[side])) for side in sides}
    return AbResult(verdict, comparison, len(new_rows), entries, outcomes, str(folder))
