"""The exact paired test: could these differences, one for each task, have come with their signs at random?"""

import math
from collections.abc import Iterable

from msgspec import Struct

from whorl.core.text import count
from whorl.features.learning.harness.records import Result
from whorl.lab.results.intervals import LEVEL, Cluster

FEWEST = math.ceil(math.log2(2 / LEVEL))
"""How many tasks must differ for any result to be significant."""

_TIE = 1e-9
_MOST_STEPS = 840
"""Steps in the largest difference. Means of up to eight repeats that pass or fail fall on them."""
_MOST_ADDITIONS = 4_000_000


class Significance(Struct, frozen=True):
    result: Result
    p: float
    tasks_needed: int | None = None
    """Set if there were too few tasks for any result to be significant."""
    advice: str = ""


def judge_clusters(differences: Iterable[Cluster]) -> Significance:
    """Decide as `judge` does. The signs of a cluster's tasks change together."""
    return judge(cluster.mean * cluster.size for cluster in differences)


def judge(values: Iterable[float]) -> Significance:
    """Decide from each task's difference in score whether a change helps, hurts or is inconclusive."""
    differences = list(values)
    differing = [difference for difference in differences if abs(difference) > _TIE]
    below, above = _tails(differing)
    p = min(1.0, 2 * min(below, above))
    if p <= LEVEL and (above < below) == (math.fsum(differing) > 0):
        return Significance("helps" if above < below else "hurts", p)
    if len(differences) < FEWEST:
        advice = f"The test needs at least {FEWEST} tasks that are unrelated, and had {len(differences)}."
        return Significance("inconclusive", p, FEWEST, advice)
    if len(differing) < FEWEST:
        needed = math.ceil(FEWEST * len(differences) / len(differing)) if differing else None
        advice = f"The test needs at least {FEWEST} tasks whose scores differ, and had {len(differing)}."
        advice += f" At this rate that takes about {count(needed, 'task')}." if needed else ""
        return Significance("inconclusive", p, needed, advice)
    return Significance("inconclusive", p)


def _tails(differences: list[float]) -> tuple[float, float]:
    """Return the chances of a sum as low as that of the differences, and as high, over every choice of signs.

    Sizes are rounded to whole steps, so that sums can be counted. Rounding does not see signs, so the test
    stays exact.
    """
    if not differences:
        return 1.0, 1.0
    steps = max(1, min(_MOST_STEPS, _MOST_ADDITIONS // len(differences) ** 2)) / max(map(abs, differences))
    sizes = [max(1, round(abs(difference) * steps)) for difference in differences]
    unit = math.gcd(*sizes)
    chances = [1.0]  # by the total size of those that are positive
    for size in sizes:
        gap = [0.0] * (size // unit)  # the shift in the total if this one is positive
        chances = [(a + b) / 2 for a, b in zip(chances + gap, gap + chances, strict=True)]
    seen = sum(size for size, signed in zip(sizes, differences, strict=True) if signed > 0) // unit
    return math.fsum(chances[: seen + 1]), math.fsum(chances[seen:])
