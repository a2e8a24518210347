"""A score against what it took: in dollars, or in tokens where a model has no price."""

import statistics
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from whorl.lab.results import stats
from whorl.lab.results.clusters import Clusters
from whorl.lab.results.intervals import Estimate, estimate, mean_of
from whorl.lab.results.row import Row

Unit = Literal["cost", "tokens"]


class Spending(Struct, frozen=True):
    unit: Unit
    a_rollout: Estimate
    a_point: float | None
    """What was spent for each point of score, which is a solved task if tasks pass or fail."""

    def text(self) -> str:
        a_rollout = f"{amount_text(self.a_rollout.mean, self.unit)} a rollout"
        if self.a_point is None:
            return a_rollout
        return f"{a_rollout}, or {amount_text(self.a_point, self.unit)} for each point of score"


class AtEqualCost(Struct, frozen=True):
    """The scores of two evaluations, had each rollout been stopped at the same amount."""

    unit: Unit
    amount: float
    first: float
    second: float

    def text(self) -> str:
        return (
            f"Within {amount_text(self.amount, self.unit)} a rollout: {self.first:.3f} to {self.second:.3f}"
        )


def amount_text(amount: float, unit: Unit) -> str:
    return f"${amount:,.4f}" if unit == "cost" else f"{amount:,.0f} tokens"


def unit_for(rows: Sequence[Row]) -> Unit:
    """Return `cost` if all these rollouts have a price and not all were free."""
    is_priced = all(row.cost is not None for row in rows) and any(row.cost for row in rows)
    return "cost" if is_priced else "tokens"


def spent(row: Row, unit: Unit) -> float:
    return (row.cost or 0.0) if unit == "cost" else row.total_tokens


def spending_of(scored: Sequence[Row], clusters: Clusters, unit: Unit) -> Spending:
    a_rollout = estimate(clusters.group(stats.means(scored, lambda row: spent(row, unit))), None)
    if a_rollout.low is not None:
        a_rollout = Estimate(a_rollout.mean, max(a_rollout.low, 0.0), a_rollout.high)
    score = mean_of(clusters.group(stats.means(scored)))
    return Spending(unit, a_rollout, a_rollout.mean / score if score > 0 else None)


def at_equal_cost(
    first: Sequence[Row], second: Sequence[Row], clusters: Clusters, unit: Unit
) -> list[AtEqualCost]:
    """Return both scores at each side's median spending, and at the most that any rollout spent."""
    sides = [[spent(row, unit) for row in rows] for rows in (first, second)]
    amounts = sorted({*map(statistics.median_low, sides), max(map(max, sides))})

    def score(rows: Sequence[Row], amount: float) -> float:
        return mean_of(clusters.group(stats.means_at(rows, unit, amount)))

    return [AtEqualCost(unit, amount, score(first, amount), score(second, amount)) for amount in amounts]
