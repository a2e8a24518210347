"""The exact paired test: could these differences, one for each task, have come with their signs at random?"""

import math
from collections.abc import Iterable

from msgspec import Struct

from whorl.core.text import count
from whorl.features.learning.harness.records import Result

LEVEL = 0.05
"""For both directions together."""
FEWEST = math.ceil(math.log2(2 / LEVEL))
"""Tasks that must differ for any result to be significant."""

_TIE = 1e-9
_FINEST = 840
"""Steps in the largest difference. Means of up to eight repeats that pass or fail fall on them."""
_WORK = 4_000_000


class Significance(Struct, frozen=True):
    result: Result
    p: float
    tasks_needed: int | None = None
    """If there were too few for any result to be significant."""
    advice: str = ""


def judge(differences: Iterable[float]) -> Significance:
    listed = list(differences)
    differing = [each for each in listed if abs(each) > _TIE]
    below, above = _tails(differing)
    p = min(1.0, 2 * min(below, above))
    if p <= LEVEL and (above < below) == (math.fsum(differing) > 0):
        return Significance("helps" if above < below else "hurts", p)
    if len(listed) < FEWEST:
        advice = f"The test needs at least {FEWEST} tasks, and had {len(listed)}."
        return Significance("inconclusive", p, FEWEST, advice)
    if len(differing) < FEWEST:
        needed = math.ceil(FEWEST * len(listed) / len(differing)) if differing else None
        advice = f"The test needs at least {FEWEST} tasks whose scores differ, and had {len(differing)}."
        advice += f" At this rate that takes about {count(needed, 'task')}." if needed else ""
        return Significance("inconclusive", p, needed, advice)
    return Significance("inconclusive", p)


def _tails(differences: list[float]) -> tuple[float, float]:
    """The chances of a sum as low as theirs, and as high, over every choice of signs.

    Sizes are rounded to whole steps, so that sums can be counted. Rounding does not see signs, so the test
    stays exact.
    """
    if not differences:
        return 1.0, 1.0
    steps = max(1, min(_FINEST, _WORK // len(differences) ** 2)) / max(map(abs, differences))
    sizes = [max(1, round(abs(each) * steps)) for each in differences]
    unit = math.gcd(*sizes)
    chances = [1.0]  # by the total size of those that are positive
    for size in sizes:
        gap = [0.0] * (size // unit)
        chances = [(a + b) / 2 for a, b in zip(chances + gap, gap + chances, strict=True)]
    seen = sum(size for size, each in zip(sizes, differences, strict=True) if each > 0) // unit
    return math.fsum(chances[: seen + 1]), math.fsum(chances[seen:])
