"""The record of one rollout: a line of results.jsonl."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

Outcome = Literal[
    "completed", "out of budget", "model failure", "harness failure", "grader failure", "violation"
]


class Point(Struct, frozen=True):
    """A score, and what had been spent by then."""

    tokens: int
    cost: float | None
    seconds: float
    score: float


class Judging(Struct, frozen=True):
    """The model that gave a score, and what it has spent. That is no part of the agent's spending."""

    model: str
    calls: int = 0
    tokens: int = 0
    cost: float | None = 0.0


def total_judging(parts: Iterable[Judging | None]) -> Judging | None:
    """Add up what judges spent, under the name of the last."""
    judged = [part for part in parts if part]
    if not judged:
        return None
    costs = [part.cost for part in judged if part.cost is not None]
    return Judging(
        judged[-1].model,
        sum(part.calls for part in judged),
        sum(part.tokens for part in judged),
        sum(costs) if len(costs) == len(judged) else None,
    )


class Row(Struct, frozen=True, kw_only=True):
    """The record of one rollout. All but the score counts the whole tree of agents."""

    task: str
    repeat: int
    score: float
    outcome: Outcome
    problem: str = ""
    answer: str = ""
    model: str = ""
    model_version: str = ""
    """A digest of an embedded model's weights, or the name that a provider's replies gave."""
    harness: str = ""
    """The digest of the entries that it started with."""
    tokens: dict[str, int] = {}
    cost: float | None = None
    seconds: dict[str, float] = {}
    calls: int = 0
    other_models: list[str] = []
    """The models that served it besides `model`, for a sub-agent or as a fallback."""
    cells: int = 0
    tool_failures: int = 0
    interventions: int = 0
    passed_gates: bool | None = None
    """Whether the session ended with all its gates passing. None if it had no gate."""
    attempt_states: list[str] = []
    """How each attempt ended, if the session tried several ways at once."""
    attempts: int = 1
    """How many times the rollout was run."""
    retried_tokens: int = 0
    retried_cost: float = 0.0
    """What the runs before the last one spent."""
    curve: list[Point] = []
    agents: list[tuple[float, float]] = []
    """When each sub-agent began and ceased a stretch of work, in seconds from the start."""
    births: list[float] = []
    """When each sub-agent was spawned."""
    subagents: int = 0
    shown: list[str] = []
    used: list[str] = []
    """The entries of the harness that agents were shown, and that they used, each as `kind/id`."""
    transcript: str | None = None
    details: dict[str, Any] = {}
    judging: Judging | None = None
    """None unless a model gave the score. It covers every grading of the rollout."""
    is_excused: bool = False
    """Whether a provider's outage, or a failure of the task's own tools, cut into the agent's work."""
    is_kept: bool = False
    """Whether its folder has its work, so that it can be graded again."""
    why_not_kept: str = ""
    gradings: int = 1
    """How many times its work was graded."""
    earlier_scores: list[float] = []
    """The scores that its work had before it was graded again, the oldest first."""

    @property
    def total_tokens(self) -> int:
        return self.tokens.get("total", 0)

    @property
    def is_scored(self) -> bool:
        """Whether its score says something of the agent. If not, it is in no mean, and is run again."""
        never_began = self.outcome in ("model failure", "harness failure") and not self.total_tokens
        return not (self.is_excused or never_began or self.outcome == "grader failure")

    @property
    def awaits_grade(self) -> bool:
        """Whether its kept work can get it a score, with no need to run the agent again."""
        return self.is_kept and self.outcome == "grader failure"

    @property
    def is_paid_for(self) -> bool:
        """Whether no agent has to run for it again."""
        return self.is_scored or self.awaits_grade

    def after(self, discarded: "Row | None") -> "Row":
        """Return this row, with a count of the earlier run that it takes the place of."""
        if not discarded:
            return self
        return replace(
            self,
            attempts=self.attempts + discarded.attempts,
            retried_tokens=self.retried_tokens + discarded.retried_tokens + discarded.total_tokens,
            retried_cost=self.retried_cost + discarded.retried_cost + (discarded.cost or 0.0),
            judging=self.judging and total_judging((discarded.judging, self.judging)),
        )

    def graded_again(
        self,
        outcome: Outcome,
        problem: str,
        score: float,
        details: dict[str, Any],
        judging: Judging | None = None,
    ) -> "Row":
        """Return this row with a new grade. Checkpoints are not kept work, so a new score drops theirs."""
        is_by_rule = outcome != "grader failure" and not judging
        is_same = self.is_scored and (outcome, score) == (self.outcome, self.score)
        return replace(
            self,
            outcome=outcome,
            problem=problem,
            score=score,
            details=details,
            judging=None if is_by_rule else total_judging((self.judging, judging)),
            curve=self.curve if is_same else [replace(last, score=score) for last in self.curve[-1:]],
            earlier_scores=[*self.earlier_scores, self.score] if self.is_scored else self.earlier_scores,
        )


def join_versions(versions: Iterable[str]) -> str:
    """Join a model's distinct versions. There are several if a provider changed what a name stands for."""
    return ", ".join(sorted(set(", ".join(versions).split(", ")) - {""}))
