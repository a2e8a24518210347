"""What an evolution may spend. The final test is within it, so enough is kept back for that."""

from dataclasses import dataclass

from whorl.core.budget import Budget, Spending
from whorl.lab.evolve.options import Options
from whorl.lab.results.row import Row


class Exhausted(Exception):
    """The search must stop. The message names the limit, for the report."""


@dataclass
class Spent:
    rollouts: int = 0
    reflections: int = 0
    tokens: int = 0
    cost: float | None = 0.0

    def add(self, row: Row) -> None:
        self.rollouts += 1
        cost = None if row.cost is None else row.cost + row.retried_cost
        self.pay(row.total_tokens + row.retried_tokens, cost)

    def pay(self, tokens: int, cost: float | None) -> None:
        """Add to the totals. Tokens with no known cost make the whole cost unknown."""
        self.tokens += tokens
        self.cost = None if self.cost is None or (cost is None and tokens) else self.cost + (cost or 0.0)


@dataclass(frozen=True)
class Allowance:
    """What the search may use of an evolution's budget."""

    options: Options
    rollouts: int
    kept_back: int
    """How many rollouts the test will take."""

    def require(self, spent: Spent, more: int) -> None:
        """Raise `Exhausted` unless so many more rollouts fit, if each costs what the average has."""
        coming = more + self.kept_back
        if spent.rollouts + coming > self.rollouts:
            raise Exhausted("rollouts")
        if self.options.cost and spent.cost is None:
            raise Exhausted("cost, since a model whose price is unknown took part")
        if not spent.rollouts:
            return
        tokens, cost = (used + coming * used / spent.rollouts for used in (spent.tokens, spent.cost or 0.0))
        expected = Spending(tokens=tokens, cost=cost)
        for meter in Budget(tokens=self.options.tokens, cost=self.options.cost).meters(expected):
            if meter.used > meter.limit:
                raise Exhausted(meter.resource)
