"""Comparing two arms task by task, until the result is clear or the tasks or the money run out."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from whorl.features.learning.harness.records import Result
from whorl.lab.improve.arms import Arm, Arms
from whorl.lab.improve.spending import LimitReached
from whorl.lab.results import sequential, stats
from whorl.lab.results.clusters import Clusters
from whorl.lab.results.comparison import paired
from whorl.lab.results.forecast import clusters_for_margin
from whorl.lab.results.intervals import mean_of
from whorl.lab.results.row import Row
from whorl.lab.results.sequential import Difference
from whorl.lab.rollouts import ab_test
from whorl.lab.rollouts.ab_test import AbResult
from whorl.lab.tasks.task import Task

Ending = Literal["clear result", "no tasks left", "too few tasks left", "limit on cost"]


class Measurement(Struct, frozen=True):
    ending: Ending
    result: AbResult | None = None
    """None if no task has a score on both sides."""
    is_needless: bool = False
    """Whether the first arm is as good as the second, and cheaper."""
    problem: str = ""
    """If there is no result, why a rollout has no score."""

    @property
    def verdict(self) -> Result:
        return self.result.verdict if self.result else "inconclusive"


async def measure(arms: Arms, sides: dict[str, Arm], clusters: list[list[Task]]) -> Measurement:
    """Measure the change from the first of two named arms to the second."""
    run = arms.study.config.run
    rows: dict[str, list[Row]] = {name: [] for name in sides}
    differences: list[Difference] = []
    with arms.opened(sides) as evaluations:
        while not (ending := _ending(differences, len(clusters), run.margin)):
            at_once = arms.spending.affordable(len(sides) * run.parallel) // len(sides)
            batch = clusters[len(differences) :][: max(1, at_once // run.repeats)]
            try:
                await arms.run(evaluations, [task for cluster in batch for task in cluster])
            except LimitReached:
                ending = "limit on cost"
                break
            for cluster in batch:  # one at a time, so that the size of a batch cannot change the result
                if not _ending(differences, len(clusters), run.margin):
                    own = arms.rows(evaluations, cluster)
                    differences.append(_difference(own, cluster))
                    rows = {name: rows[name] + own[name] for name in sides}
    old, new = rows.values()
    if not stats.means(old).keys() & stats.means(new).keys():
        return Measurement(ending, problem=next((row.problem for row in old + new if not row.is_scored), ""))
    related = Clusters.of([task for cluster in clusters for task in cluster])
    comparison = paired(old, new, related, run.margin)
    test = sequential.judge(differences)
    verdict, is_needless = test.result, False
    if ending == "no tasks left":  # these two rest on intervals for a number of tasks that was fixed before
        is_needless = paired(new, old, related, run.margin).verdict == "as good, and cheaper"
        verdict = comparison.verdict if comparison.verdict == "as good, and cheaper" else verdict
    comparison = replace(comparison, verdict=verdict, test=test, difference=sequential.interval(differences))
    lessons = {name: arm.lessons for name, arm in sides.items()}
    return Measurement(ending, ab_test.result_of(comparison, lessons, rows, arms.folder), is_needless)


def _ending(differences: list[Difference], clusters: int, margin: float) -> Ending | None:
    """Return why no further task should be run, if none should."""
    left = clusters - len(differences)
    if sequential.judge(differences).result != "inconclusive":
        return "clear result"
    if not left:
        return "no tasks left"
    if clusters >= clusters_for_margin(margin) or sequential.could_still_decide(differences, left):
        return None
    return "too few tasks left"


def _difference(sides: dict[str, list[Row]], cluster: list[Task]) -> Difference:
    """Return a cluster's difference, had each unscored rollout gone against the new side, and for it."""

    def mean(rows: list[Row], unscored: float) -> float:
        return mean_of(Clusters.of(cluster).group(stats.means_if(rows, unscored)))

    old, new = sides.values()
    return Difference(mean(new, 0) - mean(old, 1), mean(new, 1) - mean(old, 0))
