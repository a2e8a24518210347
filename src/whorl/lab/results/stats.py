"""Statistics. The task is the unit: its repeats are averaged first, since they are not independent."""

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
    mean: float
    low: float | None
    high: float | None
    """A 95% interval. One task has none."""

    def text(self, form: str = ".3f") -> str:
        return f"{self.mean:{form}}" + (
            f" (95% interval {self.low:{form}} to {self.high:{form}})" if self.low is not None else ""
        )


def by_task(
    rows: Iterable[Row], value: Callable[[Row], float] = lambda row: row.score
) -> dict[str, list[float]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row.task].append(value(row))
    return dict(sorted(grouped.items()))


def means(rows: Iterable[Row], value: Callable[[Row], float] = lambda row: row.score) -> dict[str, float]:
    return {task: statistics.fmean(values) for task, values in by_task(rows, value).items()}


def estimate(values: Iterable[float]) -> Estimate:
    """By the percentile bootstrap, with a fixed seed."""
    if len(listed := list(values)) < 2:
        return Estimate(listed[0], None, None)
    if len(set(listed)) == 1:
        return Estimate(listed[0], listed[0], listed[0])
    draw = random.Random(0).choices
    resampled = [math.fsum(draw(listed, k=len(listed))) / len(listed) for _ in range(_RESAMPLES)]
    cuts = statistics.quantiles(resampled, n=40, method="inclusive")
    return Estimate(statistics.fmean(listed), cuts[0], cuts[-1])


def best_at(scores: Sequence[float], k: int) -> float:
    """The expected best of k of these, drawn without replacement."""
    return math.fsum(
        score * (math.comb(rank, k - 1) / math.comb(len(scores), k))
        for rank, score in enumerate(sorted(scores))
    )


def score_at(row: Row, unit: str, amount: float) -> float:
    """What stopping there would have given: the latest score by then, and not the best."""
    within = [each for each in row.curve if (spent := getattr(each, unit)) is not None and spent <= amount]
    return within[-1].score if within else 0.0


def means_at(rows: Iterable[Row], unit: str, amount: float) -> dict[str, float]:
    return means(rows, lambda row: score_at(row, unit, amount))


def plateau(row: Row) -> tuple[Point, bool]:
    """Where it first had its best score, and whether at least a quarter of its tokens came after that."""
    best = max(row.curve, key=lambda each: each.score, default=Point(0, None, 0, 0))
    return best, len(row.curve) > 1 and best.tokens <= (1 - _FLAT_SHARE) * row.curve[-1].tokens


def concurrency(stretches: Iterable[tuple[float, float]]) -> list[tuple[float, int]]:
    """How many are at work from each moment on."""
    changes = sorted(change for began, ended in stretches for change in ((began, 1), (ended, -1)))
    steps, now = [], 0
    for moment, change in changes:
        steps.append((moment, now := now + change))
    return steps
