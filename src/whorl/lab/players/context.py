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
"""Of the tokens between checkpoints, so that a long rollout has few."""


@dataclass
class RolloutResult:
    outcome: Outcome
    bill: Bill
    answer: str | None = None
    problem: str = ""
    facts: dict[str, Any] = field(default_factory=dict)
    """More fields of the row."""


@dataclass
class RolloutContext:
    task: Task
    attempt: Attempt
    config: Config
    harness: bytes
    """The ledger to start with."""
    lender: Host
    env: Mapping[str, str]
    """The user's, with its keys."""
    sandbox: RolloutSandbox
    place: Path
    """For what is to be kept."""
    curve: list[Point] = field(default_factory=list)
    _began: float = field(default_factory=time.monotonic)
    _graded: str | None = None
    _grading: asyncio.Lock = field(default_factory=asyncio.Lock)
    _paused_at: float | None = None

    @property
    def seconds(self) -> float:
        """Without the time that checkpoints have taken."""
        return (self._paused_at or time.monotonic()) - self._began

    def exceeded(self, bill: Bill, in_flight: int = 0) -> OverBudget | None:
        """Return why no further call may be made, if a limit is reached. Cache reads count as tokens here."""
        limits = self.config.limits
        budget = Budget(turns=limits.turns, tokens=limits.tokens, cost=limits.cost)
        if meter := budget.reached(replace(Spending.of(bill, in_flight), tokens=bill.usage.total)):
            text = f"The limit on {meter.resource} was reached: {meter.limit:,}."
            return OverBudget(text, halt_cause=meter.resource)
        return None

    async def time_is_up(self) -> OverBudget:
        while (left := self.config.limits.seconds - self.seconds) > 0:
            await asyncio.sleep(max(left, 0.05))
        text = f"The limit on seconds was reached: {self.config.limits.seconds:g}."
        return OverBudget(text, halt_cause="time")

    def point(self, bill: Bill, score: float) -> Point:
        return Point(bill.usage.total, bill.whole_cost, round(self.seconds, 3), score)

    async def checkpoint(self, bill: Bill) -> None:
        """Grade a copy of the work so far, if that is due. The agent learns nothing of it."""
        is_due = (
            not self.curve or bill.usage.total >= self.curve[-1].tokens * _GROWTH or self.attempt.features
        )
        if not (is_due and self.attempt.is_gradual and self.config.run.checkpoints) or self._grading.locked():
            return
        async with self._grading:
            self._paused_at = time.monotonic()
            try:
                await self._grade_a_copy(bill)
            except OSError:
                pass  # work in progress may change as it is copied
            finally:
                self._began, self._paused_at = self._began + time.monotonic() - self._paused_at, None

    async def _grade_a_copy(self, bill: Bill) -> None:
        workspace = self.sandbox.workspace
        state = await asyncio.to_thread(fingerprint, workspace, set())
        if state and state == self._graded and not self.attempt.features:
            return
        with tempfile.TemporaryDirectory(dir=self.sandbox.scratch, ignore_cleanup_errors=True) as copy:
            await asyncio.to_thread(shutil.copytree, workspace, copy, True, _uncopyable, dirs_exist_ok=True)
            sandbox = dataclasses.replace(self.sandbox, files=Path(copy))
            score = 0.0  # which is what stopping here would give, if the work hangs its grader
            with contextlib.suppress(GraderFailure):
                score = await self.attempt.grade(Work(None, sandbox, False, self.config.run.grader_seconds))
        if not (self.attempt.features and self.curve and score == self.curve[-1].score):
            self.curve.append(self.point(bill, score))
        self._graded = state


def _uncopyable(folder: str, names: list[str]) -> list[str]:
    """Pipes, sockets and what may not be read."""

    def is_plain(path: str) -> bool:
        return (os.path.isfile(path) or os.path.isdir(path)) and os.access(path, os.R_OK)

    return [name for name in names if not (os.path.islink(path := f"{folder}/{name}") or is_plain(path))]
