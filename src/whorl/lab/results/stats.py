"""Statistics. The task is the unit: its repeats are averaged first, since they are not independent."""

import itertools
import math
import random
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from whorl.lab.results.row import Point, Row

_RESAMPLES = 4000
_FLAT_SHARE = 0.25


class Estimate(Struct, frozen=True):
    """A mean and its 95% interval. A single task has no interval."""

    mean: float
    low: float | None
    high: float | None

    def text(self, form: str = ".3f") -> str:
        interval = "" if self.low is None else f" (95% interval {self.low:{form}} to {self.high:{form}})"
        return f"{self.mean:{form}}{interval}"


def by_task(rows: Iterable[Row]) -> dict[str, list[Row]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row.task].append(row)
    return dict(sorted(grouped.items()))


def means(rows: Iterable[Row], value: Callable[[Row], float] = lambda row: row.score) -> dict[str, float]:
    """Return each task's mean `value` over its repeats."""
    return {task: statistics.fmean(map(value, repeats)) for task, repeats in by_task(rows).items()}


def estimate(values: Iterable[float]) -> Estimate:
    """Return the mean, with an interval from the percentile bootstrap with a fixed seed."""
    sample = list(values)
    if len(sample) < 2:
        return Estimate(sample[0], None, None)
    if len(set(sample)) == 1:
        return Estimate(sample[0], sample[0], sample[0])
    draw = random.Random(0).choices
    resampled = [statistics.fmean(draw(sample, k=len(sample))) for _ in range(_RESAMPLES)]
    cuts = statistics.quantiles(resampled, n=40, method="inclusive")  # at every 2.5%
    return Estimate(statistics.fmean(sample), cuts[0], cuts[-1])


def best_at(scores: Sequence[float], k: int) -> float:
    """Return the expected best of `k` scores, drawn without replacement."""
    draws = math.comb(len(scores), k)
    return math.fsum(score * (math.comb(rank, k - 1) / draws) for rank, score in enumerate(sorted(scores)))


def means_at(rows: Iterable[Row], unit: str, amount: float) -> dict[str, float]:
    """Return each task's mean score had its rollouts stopped at `amount`: the latest score, not the best."""

    def score_at(row: Row) -> float:
        for point in reversed(row.curve):
            spent = getattr(point, unit)
            if spent is not None and spent <= amount:
                return point.score
        return 0.0

    return means(rows, score_at)


def plateau(row: Row) -> tuple[Point, bool]:
    """Return where a rollout first had its best score, and whether a quarter of its tokens came later."""
    best = max(row.curve, key=lambda point: point.score, default=Point(0, None, 0, 0))
    return best, len(row.curve) > 1 and best.tokens <= (1 - _FLAT_SHARE) * row.curve[-1].tokens


def concurrency(stretches: Sequence[tuple[float, float]]) -> list[tuple[float, int]]:
    """Return each moment at which a stretch of work begins or ends, and how many are under way from then."""
    changes = sorted([(began, 1) for began, _ in stretches] + [(ended, -1) for _, ended in stretches])
    at_work = itertools.accumulate(change for _, change in changes)
    return [(moment, number) for (moment, _), number in zip(changes, at_work, strict=True)]
