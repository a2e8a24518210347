"""Keeping all that one command spends within a limit."""

import dataclasses
from pathlib import Path

from msgspec.structs import replace

from whorl.lab.results.row import Row
from whorl.lab.rollouts.evaluation import RunRollout
from whorl.lab.rollouts.rollout import Job

_ROOM = 2
"""A rollout starts only with room for this many times the usual cost, unless it runs alone."""


class LimitReached(Exception):
    """Nothing more can be paid for."""


@dataclasses.dataclass
class Spending:
    """Counts what is spent. Rollouts that run together each get a share of what is left."""

    limit: float | None
    guess: float
    """What a rollout is taken to cost, until one has run."""
    rollouts: int = 0
    tokens: int = 0
    cost: float | None = 0.0
    """None if a model has no price."""
    has_cut_a_rollout: bool = False
    _share: float | None = None

    @property
    def _left(self) -> float:
        return (self.limit or 0.0) - (self.cost or 0.0)

    @property
    def _usual(self) -> float:
        return (self.cost or 0.0) / self.rollouts if self.rollouts else self.guess

    def affordable(self, wanted: int) -> int:
        """Return how many of the `wanted` rollouts may run together. It can be 0."""
        if not (self.limit and self._usual):
            return wanted
        return max(0, min(wanted, int(self._left / self._usual / _ROOM)))

    def share_among(self, rollouts: int) -> None:
        """Divide what is left among the next rollouts or calls. Raises `LimitReached`."""
        if self.limit and rollouts:
            self._share = self._left / rollouts
            if self.has_cut_a_rollout or self._share <= 0 or (self.rollouts and self._share < self._usual):
                raise LimitReached

    def pay(self, tokens: int, cost: float | None) -> None:
        self.tokens += tokens
        self.cost = None if cost is None or self.cost is None else self.cost + cost

    def limiting(self, run_rollout: RunRollout) -> RunRollout:
        """Return a runner that stops each rollout at its share. One that is stopped so is not scored."""

        async def run(job: Job, folder: Path) -> Row:
            if job.kept:  # it is only graded again
                return await run_rollout(job, folder)
            share, limits = self._share, job.config.limits
            if share and share < (limits.cost or float("inf")):
                job = dataclasses.replace(job, config=replace(job.config, limits=replace(limits, cost=share)))
            row = await run_rollout(job, folder)
            self.rollouts += 1
            self.pay(row.total_tokens + row.retried_tokens, row.cost and row.cost + row.retried_cost)
            if share and job.config.limits.cost == share <= (row.cost or 0.0) and row.outcome != "completed":
                self.has_cut_a_rollout = True
                return replace(row, is_excused=True, problem="The command's limit on cost cut it short.")
            return row

        return run
