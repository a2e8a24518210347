"""The record of one rollout: a line of results.jsonl."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

Outcome = Literal[
    "completed", "out of budget", "model failure", "harness failure", "grader failure", "violation"
]


class Point(Struct, frozen=True):
    """A score, and what had been spent by then."""

    tokens: int
    cost: float | None
    seconds: float
    score: float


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
    is_excused: bool = False
    """Whether a provider's outage, or a failure of the task's own tools, cut into the agent's work."""

    @property
    def total_tokens(self) -> int:
        return self.tokens.get("total", 0)

    @property
    def is_scored(self) -> bool:
        """Whether its score says something of the agent. If not, it is in no mean, and is run again."""
        never_began = self.outcome in ("model failure", "harness failure") and not self.total_tokens
        return not (self.is_excused or never_began or self.outcome == "grader failure")


def join_versions(versions: Iterable[str]) -> str:
    """Join a model's distinct versions. There are several if a provider changed what a name stands for."""
    return ", ".join(sorted(set(", ".join(versions).split(", ")) - {""}))
