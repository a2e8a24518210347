"""How two evaluations of the same tasks differ, and the verdict that follows."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from whorl.core.errors import UsageError
from whorl.features.learning.harness.records import Result
from whorl.lab.results import stats
from whorl.lab.results.clusters import Clusters
from whorl.lab.results.folder import SCORING_KEYS, ResultsFolder
from whorl.lab.results.intervals import Cluster, Estimate, estimate, mean_of, score_limits
from whorl.lab.results.row import Row
from whorl.lab.results.significance import Significance, judge_clusters
from whorl.lab.results.spending import AtEqualCost, Spending, at_equal_cost, spending_of, unit_for
from whorl.lab.results.summary import Unscored, Versions, over_tasks, unscored_among, versions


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
    verdict: Result = "inconclusive"
    clusters: int | None = None
    cost: Estimate | None = None
    """In dollars a rollout, if both sides have a price."""
    margin: float | None = None
    """The loss of score that still counts as being as good."""
    unscored: Unscored | None = None
    spending: tuple[Spending, Spending] | None = None
    at_equal_cost: list[AtEqualCost] = []

    def text(self) -> str:
        lines = [
            f"{self.first:.3f} to {self.second:.3f}, {over_tasks(self.tasks, self.clusters)}: "
            f"better on {self.better:,}, worse on {self.worse:,}.",
            f"Difference in score: {self.difference.text('+.3f')}",
            f"Difference in tokens a rollout: {self.tokens.text('+,.0f')}",
        ]
        if self.cost:
            lines.append(f"Difference in dollars a rollout: {self.cost.text('+,.4f')}")
        if self.spending:
            lines.append(f"The first took {self.spending[0].text()}.")
            lines.append(f"The second took {self.spending[1].text()}.")
        lines += [at.text() for at in self.at_equal_cost]
        lines.append(f"Exact paired test: p = {self.test.p:.2g}. {self.test.advice}".strip())
        if self.verdict == "as good, and cheaper":
            lines.append(f"The intervals rule out a loss of {self.margin:g} in score, and show a saving.")
        if self.unscored:
            lines.append(self.unscored.text("difference", "+.3f"))
        return "\n".join((*lines, *self.notes))


def paired(
    first: list[Row],
    second: list[Row],
    clusters: Clusters,
    margin: float,
    notes: Sequence[str] = (),
) -> Comparison:
    """Compare two sets of rows for the same tasks. Raises `UsageError` if no task has a score in both."""
    shared = stats.means(first).keys() & stats.means(second).keys()
    if not shared:
        raise UsageError("No task has a score on both sides. Run them again, to score what failed.")
    old, new = ([row for row in rows if row.task in shared and row.is_scored] for rows in (first, second))

    def change_in(value: Callable[[Row], float]) -> dict[str, float]:
        return _subtract(stats.means(new, value), stats.means(old, value))

    limits = (-1.0, 1.0) if score_limits([row.score for row in old + new]) else None
    by_task = change_in(lambda row: row.score)
    differences = clusters.group(by_task)
    tokens = estimate(clusters.group(change_in(lambda row: row.total_tokens)), None)
    cost = None
    unit = unit_for(old + new)
    if unit == "cost":
        cost = estimate(clusters.group(change_in(lambda row: row.cost or 0.0)), None)
    test = judge_clusters(differences)
    is_cheaper = ((cost or tokens).high or 0) < 0
    allowed_loss = margin if is_cheaper and limits else None
    verdict = _verdict([differences], allowed_loss)
    notes = list(notes)
    extremes = []
    if not all(row.is_scored for row in first + second):
        extremes = _extremes(first, second, clusters) if limits else []
        certain = _verdict([differences, *extremes], allowed_loss) if extremes else "inconclusive"
        if certain != verdict:
            notes.append(f"The scored rollouts alone say `{verdict}`, but the others could overturn that.")
        verdict = certain
    return Comparison(
        tasks=len(shared),
        first=mean_of(clusters.group(stats.means(old))),
        second=mean_of(clusters.group(stats.means(new))),
        difference=estimate(differences, limits),
        tokens=tokens,
        better=sum(difference > 0 for difference in by_task.values()),
        worse=sum(difference < 0 for difference in by_task.values()),
        notes=notes,
        test=test,
        versions=(versions(first), versions(second)),
        verdict=verdict,
        clusters=len(differences),
        cost=cost,
        margin=margin,
        unscored=unscored_among(first + second, extremes),
        spending=(spending_of(old, clusters, unit), spending_of(new, clusters, unit)),
        at_equal_cost=at_equal_cost(old, new, clusters, unit),
    )


def _subtract(new: Mapping[str, float], old: Mapping[str, float]) -> dict[str, float]:
    return {task: new[task] - value for task, value in old.items()}


def _extremes(first: list[Row], second: list[Row], clusters: Clusters) -> list[list[Cluster]]:
    """Return the differences had every unscored rollout gone against the second side, and then for it."""
    return [
        clusters.group(_subtract(stats.means_if(second, score), stats.means_if(first, 1 - score)))
        for score in (0.0, 1.0)
    ]


def _verdict(cases: list[list[Cluster]], margin: float | None) -> Result:
    """Return the verdict that holds in all these cases. There is a `margin` if the second side is cheaper."""
    results = {judge_clusters(case).result for case in cases}
    if results in ({"helps"}, {"hurts"}):
        return results.pop()
    if margin is None or "hurts" in results:
        return "inconclusive"
    lows = [estimate(case, (-1.0, 1.0)).low for case in cases]
    is_as_good = all(low is not None and low > -margin for low in lows)
    return "as good, and cheaper" if is_as_good else "inconclusive"


def compare(first: ResultsFolder, second: ResultsFolder, margin: float | None = None) -> Comparison:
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
    # If they record different clusters, the one that relates more tasks is the safer.
    every_task = dict.fromkeys(shared, 0.0)
    clusters = min(map(Clusters.recorded_in, (new, old)), key=lambda known: len(known.group(every_task)))
    margin = margin or new["config"]["run"]["margin"]
    return paired(old_rows, new_rows, clusters, margin, notes)


def _differing_settings(*manifests: dict[str, Any]) -> list[str]:
    digests = ("weights", "model_settings", "harness", "skills")
    old, new = (
        manifest["config"] | manifest["config"]["run"] | {name: manifest.get(name) for name in digests}
        for manifest in manifests
    )
    names = ["model", "weights", "model_settings", "agent", "limits", "harness", "skills", *SCORING_KEYS]
    for name in ("weights", "model_settings"):
        if not (old[name] and new[name]):  # not all evaluations record them
            names.remove(name)
    return [name for name in names if old[name] != new[name]]
