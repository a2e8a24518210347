"""How two evaluations of the same tasks differ."""

import statistics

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
    """Each difference is the second's less the first's, task by task."""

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


def paired(first: list[Row], second: list[Row], notes: list[str] | None = None) -> Comparison:
    """Of rows for the same tasks."""
    (a, b), spent = (
        map(stats.means, (first, second)),
        [stats.means(each, lambda row: row.tokens.get("total", 0)) for each in (first, second)],
    )
    differences = [b[task] - a[task] for task in a]
    return Comparison(
        len(a),
        statistics.fmean(a.values()),
        statistics.fmean(b.values()),
        stats.estimate(differences),
        stats.estimate(spent[1][task] - spent[0][task] for task in a),
        sum(each > 0 for each in differences),
        sum(each < 0 for each in differences),
        notes or [],
        judge(differences),
        (versions(first), versions(second)),
    )


def compare(first: ResultsFolder, second: ResultsFolder) -> Comparison:
    manifests, rows = [each.manifest() for each in (first, second)], [each.rows() for each in (first, second)]
    ours, theirs = (
        {(row.task, each["tasks"].get(row.task)) for row in own}
        for each, own in zip(manifests, rows, strict=True)
    )
    if not (shared := {task for task, _ in ours & theirs}):
        raise UsageError(
            f"{first.folder} and {second.folder} have no finished task in common, with the same content."
        )
    left = {task for task, _ in ours ^ theirs}
    notes = [
        f"Left out, as not in both or not the same: {', '.join(sorted(left)[:20])} ({len(left):,} in all)."
    ] * bool(left)
    a, b = (
        each["config"]
        | each["config"]["run"]
        | {name: each.get(name) for name in ("weights", "harness", "skills")}
        for each in manifests
    )
    differing = [
        name
        for name in ("model", "weights", "agent", "limits", "harness", "skills", *SCORING_KEYS)
        if a[name] != b[name] and (name != "weights" or (a[name] and b[name]))  # not all record them
    ]
    notes.append(f"They differ in: {', '.join(differing) or 'no setting'}.")
    return paired(
        [each for each in rows[0] if each.task in shared],
        [each for each in rows[1] if each.task in shared],
        notes,
    )
