"""What a run will be able to show, and what it will cost. It is worked out before any model is called."""

import bisect
import math
import statistics
from collections.abc import Sequence

from msgspec import Struct

from whorl.core.messages import Usage
from whorl.core.text import count
from whorl.lab.config import Study
from whorl.lab.results import sequential
from whorl.lab.results.clusters import Clusters
from whorl.lab.results.intervals import LEVEL, Cluster, estimate
from whorl.lab.results.row import Row
from whorl.lab.results.significance import FEWEST
from whorl.lab.results.summary import cost_text, over_tasks
from whorl.models.spec import Price

POWER = 0.8
"""The chance of finding an effect that counts as being able to detect it."""
CHANCE_CHANGES = 0.2
"""The share of tasks that is taken to pass in one run and fail in another by chance, with a noisy agent."""
_ASSUMED_USAGE = Usage(input=95_000, output=5_000)
"""What a rollout is taken to use, until one has been measured."""


class Forecast(Struct, frozen=True, kw_only=True):
    tasks: int
    clusters: int
    rollouts: int
    """How many are still to run."""
    half_width: float | None
    """Of the interval of a score near one half, for tasks that pass or fail."""
    detectable: float | None
    """The smallest gain that a comparison is likely to find, if no task changes by chance."""
    detectable_with_noise: float | None
    margin: float
    clusters_for_margin: int
    """The fewest that can show that a loss is within the margin."""
    measured: int
    """How many earlier rollouts the figures below come from. With none, they rest on an assumed usage."""
    tokens: int
    cost: float | None
    most_tokens: int | None
    most_cost: float | None
    """What the limits allow."""

    def text(self) -> str:
        plan = f"{count(self.rollouts, 'rollout')} to run, {over_tasks(self.tasks, self.clusters)}."
        return "\n".join((plan, self.power_text(), self.cost_text()))

    def power_text(self) -> str:
        sentences = []
        if self.half_width:
            sentences.append(f"A score near 0.5 will be known to within {self.half_width:.2f}.")
        if self.detectable is None:
            sentences.append(f"A comparison can only be inconclusive: it takes {FEWEST} unrelated tasks.")
            return " ".join(sentences)
        noisy = f"{self.detectable_with_noise:.2f}" if self.detectable_with_noise else "perhaps none"
        sentences.append(
            f"A comparison is likely to detect a gain of {self.detectable:.2f}, "
            f"or {noisy} if a fifth of the tasks change by chance."
        )
        if self.clusters < self.clusters_for_margin:
            needed = f"{self.clusters_for_margin:,} unrelated tasks"
            sentences.append(f"To show `as good` within {self.margin:g} takes at least {needed}.")
        return " ".join(sentences)

    def cost_text(self) -> str:
        basis = f"if a rollout takes {self.tokens // max(1, self.rollouts):,} tokens, which is a guess"
        if self.measured:
            basis = f"going by {count(self.measured, 'earlier rollout')}"
        text = f"Expect {self.tokens:,} tokens and {cost_text(self.cost)}, {basis}."
        limits = [f"{self.most_tokens:,} tokens"] if self.most_tokens else []
        limits += [cost_text(self.most_cost)] if self.most_cost else []
        if not limits:
            return f"{text} There is no limit on tokens or cost."
        return f"{text} The limits allow about {' and '.join(limits)}."


def forecast(study: Study, rollouts: int, price: Price | None, earlier: Sequence[Row]) -> Forecast:
    """Forecast so many more `rollouts` of a study. `earlier` are scored rows of its model and tasks."""
    limits = study.config.limits
    margin = study.config.run.margin
    clusters = Clusters.of(study.tasks).group({task.id: 0.0 for task in study.tasks})
    # Clusters of unequal sizes tell as much as this many of equal size.
    effective = round(sum(size for _, size in clusters) ** 2 / sum(size**2 for _, size in clusters))
    effective = max(effective, min(len(clusters), FEWEST))
    half = estimate([Cluster(at % 2, size) for at, (_, size) in enumerate(clusters)], (0, 1))
    most_tokens = max(limits.tokens_for(task) or math.inf for task in study.tasks)
    tokens: float = min(_ASSUMED_USAGE.total * study.config.agent.attempts, most_tokens)
    cost = price.of(_ASSUMED_USAGE) * tokens / _ASSUMED_USAGE.total if price else None
    if earlier:
        tokens = statistics.fmean(row.total_tokens for row in earlier)
        costs = [row.cost for row in earlier if row.cost is not None]
        cost = statistics.fmean(costs) if costs else None
    return Forecast(
        tasks=len(study.tasks),
        clusters=len(clusters),
        rollouts=rollouts,
        half_width=None if half.low is None or half.high is None else (half.high - half.low) / 2,
        detectable=detectable(effective, 0),
        detectable_with_noise=detectable(effective, CHANCE_CHANGES),
        margin=margin,
        clusters_for_margin=clusters_for_margin(margin),
        measured=len(earlier),
        tokens=round(tokens * rollouts),
        cost=None if cost is None else min(cost, limits.cost or math.inf) * rollouts,
        most_tokens=None if most_tokens == math.inf else round(most_tokens * rollouts),
        most_cost=limits.cost and limits.cost * rollouts,
    )


def clusters_for_margin(margin: float) -> int:
    """Return the fewest unrelated tasks that can show that a loss is within the margin."""
    return math.ceil(math.log(LEVEL / 2) / math.log(1 - margin))


def detectable(tasks: int, noise: float, is_sequential: bool = False) -> float | None:
    """Return the smallest gain, in hundredths, that a test is likely to find on pass-or-fail tasks.

    A share `noise` of the tasks changes by chance, half for the better and half for the worse.
    """
    from scipy.special import bdtrik

    if is_sequential:
        by_chance = [sequential.most_wins_by_chance(differing) for differing in range(FEWEST, tasks + 1)]
    else:
        by_chance = [
            math.ceil(bdtrik(1 - LEVEL / 2, differing, 0.5)) for differing in range(FEWEST, tasks + 1)
        ]
    gains = [step / 100 for step in range(1, round(100 * (1 - noise)) + 1)]
    found = bisect.bisect_left(gains, POWER, key=lambda gain: _power(tasks, gain, noise, by_chance))
    return gains[found] if found < len(gains) else None


def _power(tasks: int, gain: float, noise: float, most_wins_by_chance: list[int]) -> float:
    """Return the chance of the verdict `helps`, summed over how many tasks might differ, from `FEWEST` up."""
    import numpy
    from scipy.special import bdtr, bdtrc

    differing = numpy.arange(FEWEST, tasks + 1)
    share = min(1.0, gain + noise)
    chances = bdtr(differing, tasks, share) - bdtr(differing - 1, tasks, share)
    return float(chances @ bdtrc(most_wins_by_chance, differing, min(1.0, (gain + noise / 2) / share)))
