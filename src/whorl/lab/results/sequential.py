"""A paired test, and its interval, that stay valid however often the results are looked at.

This is testing by betting, as in Waudby-Smith and Ramdas, "Estimating means of bounded random variables by
betting" (2024). Each difference in score multiplies the evidence by `1 + stake * difference`. If the mean
difference is 0 or less, the chance that the evidence ever reaches N is at most 1 / N.
"""

import bisect
import itertools
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from whorl.lab.results.intervals import LEVEL, Estimate
from whorl.lab.results.significance import Significance

_ENOUGH = 2 / LEVEL
"""The evidence that a verdict takes, in either direction."""
_STAKES = (0.3, 0.6, 0.9, 1.0)
"""The evidence is the mean over these. Small ones find small effects, and large ones end sooner."""
FEWEST = 7
"""How many tasks must differ before the evidence can be enough."""
_MEANS = [step / 100 for step in range(-99, 101)]
"""The values at which an interval can end."""


class Difference(NamedTuple):
    """A cluster's difference in score, from -1 to 1. The two ends differ if a rollout has no score."""

    least: float
    most: float


def judge(differences: Sequence[Difference]) -> Significance:
    """Decide from the differences so far, in an order that was fixed before any was known."""
    gains = _evidence([difference.least for difference in differences])
    losses = _evidence([-difference.most for difference in differences])
    strongest = 1.0
    for gain, loss in zip(gains, losses, strict=True):
        strongest = max(strongest, gain, loss)
        if strongest >= _ENOUGH:
            return Significance("helps" if gain > loss else "hurts", 2 / strongest)
    return Significance("inconclusive", min(1.0, 2 / strongest))


def could_still_decide(differences: Sequence[Difference], left: int) -> bool:
    """Tell whether so many more differences could give a verdict, if they all went one way."""
    endings = ([Difference(value, value)] * left for value in (-1.0, 1.0))
    return any(judge([*differences, *ending]).result != "inconclusive" for ending in endings)


def interval(differences: Sequence[Difference]) -> Estimate:
    """Return the mean difference, with an interval that holds the true mean whenever one stops."""
    mean = statistics.fmean(itertools.chain.from_iterable(differences))
    low = _lowest_mean([difference.least for difference in differences])
    high = -_lowest_mean([-difference.most for difference in differences])
    return Estimate(mean, min(low, mean), max(high, mean))


def most_wins_by_chance(differing: int) -> int:
    """Return the most wins, among tasks that pass on one side alone, that can leave it inconclusive."""

    def is_enough(wins: int) -> bool:
        evidence = ((1 + stake) ** min(wins, 1000) * (1 - stake) ** (differing - wins) for stake in _STAKES)
        return statistics.fmean(evidence) >= _ENOUGH

    return bisect.bisect_left(range(differing + 1), True, key=is_enough) - 1


def _lowest_mean(values: Sequence[float]) -> float:
    """Return the highest mean that the values rule out from below, or -1."""

    def is_possible(mean: float) -> bool:
        rescaled = [(value - mean) / (1 + mean) for value in values]  # which are still -1 or more
        return all(evidence < _ENOUGH for evidence in _evidence(rescaled))

    ruled_out = bisect.bisect_left(_MEANS, True, key=is_possible)
    return _MEANS[ruled_out - 1] if ruled_out else -1.0


def _evidence(values: Sequence[float]) -> Iterator[float]:
    """Yield the evidence that the mean is above 0, after each value."""
    products = [1.0] * len(_STAKES)
    for value in values:
        products = [product * (1 + stake * value) for product, stake in zip(products, _STAKES, strict=True)]
        yield sum(products) / len(products)
