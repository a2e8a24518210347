"""95% intervals for a mean over clusters of tasks.

The general method is Gaffke's bound. Each end of the interval is a quantile of the Bayesian bootstrap, after
adding one cluster with the most extreme value that is possible on that side. That cluster stands for what a
small sample may have missed, so scores that all agree still get a wide interval. Unrelated tasks that pass or
fail get Blaker's exact interval, which is a little narrower.
"""

import functools
import math
import statistics
from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec import Struct

LEVEL = 0.05
"""The chance of error that intervals and tests allow, for both directions together."""
_STEPS = 200

Limits = tuple[float, float]
"""The lowest and the highest that a value can be."""


class Cluster(NamedTuple):
    """Related tasks, which together are one observation."""

    mean: float
    size: int = 1


class Estimate(Struct, frozen=True):
    """A mean and its 95% interval. A single cluster has no interval."""

    mean: float
    low: float | None
    high: float | None

    def text(self, form: str = ".3f") -> str:
        interval = "" if self.low is None else f" (95% interval {self.low:{form}} to {self.high:{form}})"
        return f"{self.mean:{form}}{interval}"


def score_limits(scores: Collection[float]) -> Limits | None:
    """Return 0 and 1, unless these scores show that they are on another scale, as a game's points are."""
    return (0.0, 1.0) if all(0 <= score <= 1 for score in scores) else None


def mean_of(clusters: Sequence[Cluster]) -> float:
    """Return the mean over the clusters' tasks."""
    return statistics.fmean([cluster.mean for cluster in clusters], [cluster.size for cluster in clusters])


def estimate(clusters: Sequence[Cluster], limits: Limits | None) -> Estimate:
    """Return the mean over tasks, with its interval.

    Where values have no `limits`, one that was missed is taken to lie beyond those that were seen by as much
    as their range. No method can be certain of such a mean.
    """
    mean = mean_of(clusters)
    if len(clusters) < 2:
        return Estimate(mean, None, None)
    if limits == (0, 1) and set(clusters) <= {Cluster(0), Cluster(1)}:
        passed = clusters.count(Cluster(1))
        failed = len(clusters) - passed
        return Estimate(mean, _lowest_rate(passed, failed), 1 - _lowest_rate(failed, passed))
    least = min(cluster.mean for cluster in clusters)
    most = max(cluster.mean for cluster in clusters)
    lowest, highest = limits or (2 * least - most, 2 * most - least)
    largest = max(cluster.size for cluster in clusters)
    low = _quantile([*clusters, Cluster(lowest, largest)], LEVEL / 2)
    high = _quantile([*clusters, Cluster(highest, largest)], 1 - LEVEL / 2)
    return Estimate(mean, min(low, mean), max(high, mean))


@functools.cache
def _lowest_rate(passed: int, failed: int) -> float:
    """Return the lowest chance of passing that Blaker's two-sided test does not reject."""
    import numpy
    from scipy.special import bdtr, bdtrc, bdtrik, betaincinv

    if not passed:
        return 0.0
    tasks = passed + failed
    # It lies between the one-sided exact bounds at half the level and at the whole of it.
    lowest, highest = betaincinv(passed, failed + 1, (LEVEL / 2, LEVEL))
    rates = numpy.linspace(lowest, highest, _STEPS)
    as_many = bdtrc(passed - 1, tasks, rates)
    as_rare = numpy.floor(bdtrik(as_many, tasks, rates))
    as_few = numpy.where(bdtr(0, tasks, rates) <= as_many, bdtr(as_rare, tasks, rates), 0)
    accepted = numpy.flatnonzero(as_many + as_few > LEVEL)
    return float(rates[max(0, accepted[0] - 1)] if accepted.size else rates[-1])


def _quantile(clusters: list[Cluster], share: float) -> float:
    """Return a quantile of the clusters' mean under random weights.

    It is read from the beta distribution that has the same range, mean and variance, so nothing is drawn.
    """
    from scipy.special import betaincinv

    least = min(cluster.mean for cluster in clusters)
    span = max(cluster.mean for cluster in clusters) - least
    if span < 1e-12:
        return least
    scaled = [Cluster((cluster.mean - least) / span, cluster.size) for cluster in clusters]
    mean = mean_of(scaled)
    tasks = sum(cluster.size for cluster in scaled)
    deviations = math.fsum((cluster.size * (cluster.mean - mean)) ** 2 for cluster in scaled)
    variance = deviations / (tasks**2 + sum(cluster.size**2 for cluster in scaled))
    concentration = mean * (1 - mean) / variance - 1
    return least + span * float(betaincinv(concentration * mean, concentration * (1 - mean), share))
