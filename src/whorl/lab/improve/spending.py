"""Keeping all that one command spends within a limit."""

import dataclasses
from pathlib import Path

from msgspec.structs import replace

from whorl.lab.results.row import Judging, Row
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
    known_cost: float = 0.0
    has_unpriced_tokens: bool = False
    has_cut_a_rollout: bool = False
    _share: float | None = None

    @property
    def cost(self) -> float | None:
        return None if self.has_unpriced_tokens else self.known_cost

    @property
    def _left(self) -> float:
        return (self.limit or 0.0) - self.known_cost

    @property
    def _usual(self) -> float:
        return self.known_cost / self.rollouts if self.rollouts else self.guess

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
        self.known_cost += cost or 0.0
        self.has_unpriced_tokens |= cost is None and tokens > 0

    def _pay_judge(self, now: Judging | None, before: Judging | None = None) -> None:
        """Pay for a rollout's gradings since `before`."""
        if now:
            before = before or Judging(now.model)
            self.pay(now.tokens - before.tokens, now.cost and now.cost - (before.cost or 0.0))

    def limiting(self, run_rollout: RunRollout) -> RunRollout:
        """Return a runner that stops each rollout at its share. One that is stopped so is not scored."""

        async def run(job: Job, folder: Path) -> Row:
            if job.kept:  # it is only graded again
                row = await run_rollout(job, folder)
                self._pay_judge(row.judging, job.kept[0].judging)
                return row
            share, limits = self._share, job.config.limits
            if share and share < (limits.cost or float("inf")):
                job = dataclasses.replace(job, config=replace(job.config, limits=replace(limits, cost=share)))
            row = await run_rollout(job, folder)
            self.rollouts += 1
            self.pay(row.total_tokens, row.cost)
            self.pay(row.retried_tokens, row.retried_cost)
            self._pay_judge(row.judging)
            if share and job.config.limits.cost == share <= (row.cost or 0.0) and row.outcome != "completed":
                self.has_cut_a_rollout = True
                return replace(row, is_excused=True, problem="The command's limit on cost cut it short.")
            return row

        return run
