"""What an evolution may spend. The final test is within it, so enough is kept back for that."""

from dataclasses import dataclass

from whorl.lab.evolve.options import Options
from whorl.lab.results import Row


class Exhausted(Exception):
    """Its message names the limit."""


@dataclass
class Spent:
    rollouts: int = 0
    reflections: int = 0
    tokens: int = 0
    cost: float | None = 0.0

    def add(self, row: Row) -> None:
        self.rollouts += 1
        self.pay(
            row.tokens.get("total", 0) + row.retried_tokens,
            None if row.cost is None else row.cost + row.retried_cost,
        )

    def pay(self, tokens: int, cost: float | None) -> None:
        self.tokens += tokens
        self.cost = None if self.cost is None or (cost is None and tokens) else self.cost + (cost or 0.0)


@dataclass(frozen=True)
class Budget:
    options: Options
    rollouts: int
    kept_back: int
    """Rollouts, for the test."""

    def require(self, spent: Spent, more: int) -> None:
        """Raises `Exhausted` unless so many more rollouts fit, if each costs what the average has."""
        coming = more + self.kept_back
        if spent.rollouts + coming > self.rollouts:
            raise Exhausted("rollouts")
        if self.options.cost and spent.cost is None:
            raise Exhausted("cost, since a model whose price is unknown took part")
        for name in ("tokens", "cost") if spent.rollouts else ():
            used, most = getattr(spent, name) or 0, getattr(self.options, name)
            if most and used + coming * used / spent.rollouts > most:
                raise Exhausted(name)
