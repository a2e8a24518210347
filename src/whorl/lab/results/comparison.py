"""How two evaluations of the same tasks differ."""

import statistics
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from whorl.core.errors import UsageError
from whorl.core.text import count
from whorl.lab.results import stats
from whorl.lab.results.folder import SCORING_KEYS, ResultsFolder
from whorl.lab.results.row import Row
from whorl.lab.results.significance import Significance, judge
from whorl.lab.results.stats import Estimate
from whorl.lab.results.summary import Versions, versions


class Comparison(Struct, frozen=True):
    """Two evaluations, compared task by task. Each difference is the second's less the first's."""

    tasks: int
    first: float
    second: float
    difference: Estimate
    tokens: Estimate
    better: int
    worse: int
    notes: list[str]
    test: Significance
    versions: tuple[Versions, Versions]

    def text(self) -> str:
        lines = [
            f"{self.first:.3f} to {self.second:.3f}, over {count(self.tasks, 'task')}: "
            f"better on {self.better:,}, worse on {self.worse:,}.",
            f"Difference in score: {self.difference.text('+.3f')}",
            f"Difference in tokens a rollout: {self.tokens.text('+,.0f')}",
            f"Exact paired test: p = {self.test.p:.2g}. {self.test.advice}".strip(),
        ]
        low, high = self.difference.low or 0, self.difference.high or 0
        if self.test.result == "inconclusive" and low * high > 0:
            lines.append("The interval leaves out zero, but is only approximate: believe the test.")
        return "\n".join((*lines, *self.notes))


def paired(first: list[Row], second: list[Row], notes: Sequence[str] = ()) -> Comparison:
    """Compare two sets of rows for the same tasks."""
    old_scores, new_scores = map(stats.means, (first, second))
    old_tokens, new_tokens = (stats.means(rows, lambda row: row.total_tokens) for rows in (first, second))
    differences = [new_scores[task] - score for task, score in old_scores.items()]
    return Comparison(
        tasks=len(old_scores),
        first=statistics.fmean(old_scores.values()),
        second=statistics.fmean(new_scores.values()),
        difference=stats.estimate(differences),
        tokens=stats.estimate(new_tokens[task] - tokens for task, tokens in old_tokens.items()),
        better=sum(difference > 0 for difference in differences),
        worse=sum(difference < 0 for difference in differences),
        notes=list(notes),
        test=judge(differences),
        versions=(versions(first), versions(second)),
    )


def compare(first: ResultsFolder, second: ResultsFolder) -> Comparison:
    """Compare two evaluations on the tasks that both have finished, with the same content."""
    old, new = first.manifest(), second.manifest()
    old_rows, new_rows = first.rows(), second.rows()
    old_tasks = {(row.task, old["tasks"].get(row.task)) for row in old_rows}
    new_tasks = {(row.task, new["tasks"].get(row.task)) for row in new_rows}
    shared = {task for task, _ in old_tasks & new_tasks}
    if not shared:
        problem = "have no finished task in common, with the same content"
        raise UsageError(f"{first.folder} and {second.folder} {problem}.")
    notes = []
    if left := sorted({task for task, _ in old_tasks ^ new_tasks}):
        notes.append(
            f"Left out, as not in both or not the same: {', '.join(left[:20])} ({len(left):,} in all)."
        )
    notes.append(f"They differ in: {', '.join(_differing_settings(old, new)) or 'no setting'}.")
    old_rows = [row for row in old_rows if row.task in shared]
    new_rows = [row for row in new_rows if row.task in shared]
    return paired(old_rows, new_rows, notes)


def _differing_settings(*manifests: dict[str, Any]) -> list[str]:
    digests = ("weights", "harness", "skills")
    old, new = (
        manifest["config"] | manifest["config"]["run"] | {name: manifest.get(name) for name in digests}
        for manifest in manifests
    )
    names = ["model", "weights", "agent", "limits", "harness", "skills", *SCORING_KEYS]
    if not (old["weights"] and new["weights"]):  # not all evaluations record them
        names.remove("weights")
    return [name for name in names if old[name] != new[name]]
