"""Figures from rows. A task's repeats are averaged first, and an unscored rollout is in no mean."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from whorl.lab.results.row import Point, Row

_FLAT_SHARE = 0.25


def by_task(rows: Iterable[Row]) -> dict[str, list[Row]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row.task].append(row)
    return dict(sorted(grouped.items()))


def means(rows: Iterable[Row], value: Callable[[Row], float] = lambda row: row.score) -> dict[str, float]:
    """Return each task's mean `value` over its scored repeats. A task with none is left out."""
    scored = by_task(row for row in rows if row.is_scored)
    return {task: statistics.fmean(map(value, repeats)) for task, repeats in scored.items()}


def means_if(rows: Iterable[Row], score: float) -> dict[str, float]:
    """Return each task's mean score, had every unscored rollout been given `score`."""
    return {
        task: statistics.fmean(row.score if row.is_scored else score for row in repeats)
        for task, repeats in by_task(rows).items()
    }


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
