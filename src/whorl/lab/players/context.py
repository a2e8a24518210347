"""What a player is given for one rollout, and what it gives back."""

import asyncio
import contextlib
import dataclasses
import os
import shutil
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from whorl.core.budget import Budget, Spending
from whorl.core.errors import OverBudget
from whorl.core.log.spend import Bill
from whorl.features.autonomy.file_digests import fingerprint
from whorl.lab.config import Config
from whorl.lab.isolation.sandbox import RolloutSandbox
from whorl.lab.results.row import Outcome, Point
from whorl.lab.tasks.task import Attempt, GraderFailure, Task, Work
from whorl.server.host.host import Host

_GROWTH = 1.1
"""The factor by which tokens must grow between checkpoints, so that a long rollout has few."""


@dataclass
class RolloutResult:
    outcome: Outcome
    bill: Bill
    answer: str | None = None
    problem: str = ""
    facts: dict[str, Any] = field(default_factory=dict)
    """More fields of the row."""
    is_excused: bool = False

    def end_with(self, outcome: Outcome, problem: str, is_excused: bool = False) -> None:
        self.outcome = outcome
        self.problem = problem
        self.is_excused = is_excused


@dataclass
class RolloutContext:
    """What a player needs for one rollout. It also keeps the limits, and grades checkpoints."""

    task: Task
    attempt: Attempt
    config: Config
    harness: bytes
    """The ledger to start with."""
    host: Host
    env: Mapping[str, str]
    """The user's environment, with its keys."""
    sandbox: RolloutSandbox
    folder: Path
    """Where the files that outlast the rollout go."""
    curve: list[Point] = field(default_factory=list)
    _began: float = field(default_factory=time.monotonic)
    _last_graded: str | None = None
    _paused_at: float | None = None
    """When the checkpoint that is being graded began, or when the agent ended."""

    @property
    def seconds(self) -> float:
        """How long the rollout has run, without the time that checkpoints took."""
        return (self._paused_at or time.monotonic()) - self._began

    @property
    def most_seconds(self) -> float:
        return self.config.limits.seconds_for(self.task)

    def begin(self) -> None:
        """Start the rollout's time now, after its setting up."""
        self._began = time.monotonic()

    def end(self) -> None:
        """Stop the rollout's time."""
        self._paused_at = time.monotonic()

    def exceeded(self, bill: Bill, in_flight: int = 0) -> OverBudget | None:
        """Return why no further call may be made, if a limit is reached. Cache reads count as tokens here."""
        limits = self.config.limits
        budget = Budget(turns=limits.turns, tokens=limits.tokens_for(self.task), cost=limits.cost)
        if meter := budget.reached(replace(Spending.of(bill, in_flight), tokens=bill.usage.total)):
            text = f"The limit on {meter.resource} was reached: {meter.limit:,}."
            return OverBudget(text, halt_cause=meter.resource)
        return None

    async def time_is_up(self) -> OverBudget:
        """Wait until the limit on seconds is reached."""
        limit = self.most_seconds
        while self.seconds < limit:
            await asyncio.sleep(max(limit - self.seconds, 0.05))
        return OverBudget(f"The limit on seconds was reached: {limit:g}.", halt_cause="time")

    def point(self, bill: Bill, score: float) -> Point:
        return Point(bill.usage.total, bill.whole_cost, round(self.seconds, 3), score)

    async def checkpoint(self, bill: Bill) -> None:
        """Grade a copy of the work so far, if that is due. The agent learns nothing of it."""
        if not (self.attempt.is_gradual and self.config.run.checkpoints) or self._paused_at is not None:
            return
        if self.curve and bill.usage.total < self.curve[-1].tokens * _GROWTH and not self.attempt.features:
            return
        self._paused_at = time.monotonic()
        try:
            with contextlib.suppress(OSError):  # work in progress may change as it is copied
                await self._grade_a_copy(bill)
        finally:
            self._began += time.monotonic() - self._paused_at
            self._paused_at = None

    async def _grade_a_copy(self, bill: Bill) -> None:
        workspace = self.sandbox.workspace
        state = await asyncio.to_thread(fingerprint, workspace, set())
        if state and state == self._last_graded and not self.attempt.features:
            return
        with tempfile.TemporaryDirectory(dir=self.sandbox.scratch, ignore_cleanup_errors=True) as copy:
            await asyncio.to_thread(shutil.copytree, workspace, copy, True, _uncopyable, dirs_exist_ok=True)
            sandbox = dataclasses.replace(self.sandbox, files=Path(copy))
            score = 0.0  # which is what stopping here would give, if the work hangs its grader
            with contextlib.suppress(GraderFailure):
                score = await self.attempt.grade(Work(None, sandbox, False, self.config.run.grader_seconds))
        if not (self.attempt.features and self.curve and score == self.curve[-1].score):
            self.curve.append(self.point(bill, score))
        self._last_graded = state


def _uncopyable(folder: str, names: list[str]) -> list[str]:
    """Return the names of pipes, sockets and what may not be read."""

    def can_copy(path: str) -> bool:
        is_plain = os.path.isfile(path) or os.path.isdir(path)
        return os.path.islink(path) or (is_plain and os.access(path, os.R_OK))

    return [name for name in names if not can_copy(f"{folder}/{name}")]
