"""What rollouts with and without a change to the harness have shown."""

from collections import Counter
from pathlib import Path

from msgspec import Struct

from whorl.core.text import count
from whorl.features.learning.harness import flattened
from whorl.features.learning.harness.flattened import FlatHarness
from whorl.features.learning.harness.records import HarnessEntry, Result, Verdict
from whorl.lab.config import Study
from whorl.lab.results.comparison import Comparison, paired
from whorl.lab.rollouts import side_by_side
from whorl.lab.rollouts.runner import Lab
from whorl.lab.tasks.task import Task


class Use(Struct, frozen=True):
    """In how many rollouts of the arm that has the entry."""

    loaded: int
    used: int


class AbResult(Struct, frozen=True):
    verdict: Result
    comparison: Comparison
    """From without to with."""
    rollouts: int
    """In each arm."""
    entries: dict[str, Use]
    outcomes: dict[str, dict[str, int]]
    """By arm."""
    folder: str

    @property
    def was_loaded(self) -> bool:
        return any(each.loaded for each in self.entries.values())

    def on(self, lesson: HarnessEntry, subject: str) -> Verdict:
        """An entry that no rollout was given has no share in what the others did."""
        found, use = self.comparison, self.entries.get(lesson.key, Use(0, 0))
        return Verdict(
            self.verdict if use.loaded else "inconclusive",
            lesson.fingerprint,
            subject,
            found.versions[1].model,
            found.tasks,
            found.difference.mean,
            found.difference.low,
            found.difference.high,
            found.test.p,
            found.tokens.mean,
            use.loaded,
            use.used,
            self.folder,
            found.versions[1].model_version,
        )

    def text(self) -> str:
        old, new = self.comparison.versions
        lines = [
            self.comparison.text(),
            *(
                f"{key} was loaded in {use.loaded:,} of {count(self.rollouts, 'rollout')}, "
                f"and used in {use.used:,}."
                for key, use in self.entries.items()
            ),
            *["No rollout was given the change, so any difference is chance."] * (not self.was_loaded),
            *(
                f"Outcomes {arm}: " + ", ".join(f"{number:,} {name}" for name, number in ended.items())
                for arm, ended in self.outcomes.items()
            ),
            f"Versions: {new.model} is {new.model_version}; harness {old.harness} to {new.harness}.",
        ]
        return "\n".join(lines)


async def run(
    lab: Lab,
    study: Study,
    arms: dict[str, FlatHarness],
    tasks: list[Task],
    folder: Path,
    outer: Path | None = None,
) -> AbResult:
    """Run `tasks` in two arms, of which the first is without the change. `outer` is hidden from them."""
    (first, old), (second, new) = arms.items()
    keys = {key: second if key in new else first for key in flattened.differing(old, new)}
    encoded = {name: (study, flattened.encode(each)) for name, each in arms.items()}
    rows = await side_by_side.run(lab, encoded, tasks, folder, outer)
    without, within = rows.values()
    comparison = paired(without, within)
    entries = {
        key: Use(
            sum(key in (*each.shown, *each.used) for each in rows[arm]),
            sum(key in each.used for each in rows[arm]),
        )
        for key, arm in keys.items()
    }
    return AbResult(
        comparison.test.result if any(each.loaded for each in entries.values()) else "inconclusive",
        comparison,
        len(within),
        entries,
        {arm: dict(Counter(each.outcome for each in own)) for arm, own in rows.items()},
        str(folder),
    )
