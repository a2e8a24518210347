"""What the lab needs of a task."""

import hashlib
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from whorl.agent.feature import Feature
from whorl.core.errors import WhorlError
from whorl.lab.isolation.sandbox import RolloutSandbox
from whorl.lab.tasks.judge import Judge

PATCH_FILE = "model.patch"
"""The name, among `Attempt.files`, of the agent's work as a patch."""


class GraderFailure(WhorlError):
    """No score can be given, through no fault of the agent's that can be shown."""


class GraderTimeout(GraderFailure):
    """The grader ran out of time, which the agent's work may have caused."""


class ReferenceFailure(WhorlError):
    """A task's reference solution did not run to its end."""


@dataclass(frozen=True)
class Work:
    """What there is to grade."""

    answer: str | None
    """The final message. None at a checkpoint, and if the agent was stopped."""
    sandbox: RolloutSandbox
    """Run anything that the agent wrote inside this."""
    is_final: bool
    seconds: float
    """How long grading may take."""
    judge: Judge | None = None
    """The task's judge, if it has one."""
    is_validation: bool = False
    """Whether this is a trial of the task itself, so that a grader need not try its own reference first."""


@dataclass
class Attempt:
    """A task as it is set up for one rollout."""

    grade: Callable[[Work], Awaitable[float]]
    variables: dict[str, Any] = field(default_factory=dict)
    """For the kernel. Another harness gets them as files."""
    features: Sequence[type[Feature]] = ()
    """The task's own tools."""
    is_gradual: bool = False
    """Whether work in progress has a score, so that checkpoints are worth grading."""
    details: dict[str, Any] = field(default_factory=dict)
    """For the rollout's row."""
    failure: Callable[[], Awaitable[str | None]] | None = None
    """Asked once the agent has ended: how the task's own tools broke, if they did."""
    solve: Callable[[RolloutSandbox, float], Awaitable[str | None]] | None = None
    """Does the task's reference solution in the agent's place, if it has one. Raises `ReferenceFailure`.

    It is given the rollout's sandbox and a limit in seconds, and returns the final message, if any.
    """
    prepare: Callable[[RolloutSandbox, float], Awaitable[None]] | None = None
    """Finishes the setting up, with the rollout's sandbox and a limit in seconds, before the agent starts."""
    env: dict[str, str] = field(default_factory=dict)
    readable: list[str] = field(default_factory=list)
    """This and `env` are more variables and paths for the agent and the grader. `prepare` may add to them."""
    files: dict[str, bytes] = field(default_factory=dict)
    """For the rollout's folder of results, by name."""


@dataclass(frozen=True)
class Captured:
    """Where and when a task's work was first done. A later task's files may hold its answer."""

    project: str
    time: float


@dataclass(frozen=True, kw_only=True)
class Task:
    """A prompt and its grader. It pickles and needs no local file, so that a cluster can run it."""

    id: str
    prompt: str
    digest: str
    """A hash of all that decides its score."""
    start_digest: str = ""
    """A hash of all that the agent is given, so that a new grader can be told from a new task.

    It is empty if grading needs more than the answer and the workspace, such as a live game or container.
    The rollouts of such a task cannot be graded again.
    """
    hidden: tuple[str, ...] = ()
    """The paths that its grader and answers came from."""
    readable: tuple[str, ...] = ()
    """Paths that it needs, which may be inside hidden ones."""
    gates: tuple[str, ...] = ()
    """Commands that the agent can see and must pass, besides those of the configuration."""
    seconds: float | None = None
    """Its own limit on the agent's time."""
    highest: float = 1.0
    """The score of work that is wholly right."""
    is_offline: bool = False
    """Whether the agent has no network unless the configuration gives it one, since the answer is public."""
    needs_whorl: bool = False
    """Whether it has tools that another harness cannot be given."""
    judge: str = ""
    """The model that marks its answers, if one does."""
    origin: str = ""
    """The session that it was captured from."""
    captured: Captured | None = None
    commits: tuple[str, ...] = ()
    """The commit that it was mined from, and those that belong with it. Tasks that share one are related."""
    cluster: str = ""
    """A name that it shares with its copies and the tasks related to it, if there are any."""

    @property
    def source(self) -> str:
        """What it was made from. Tasks with the same source are likely to pass or fail together."""
        return self.origin

    @property
    def marks(self) -> tuple[str, str]:
        """Return two digests, by one of which it is recognised after a new name or a changed grader."""
        return self.digest, digest_of(self.id, self.prompt)

    def attempt(self, workspace: Path) -> AbstractAsyncContextManager[Attempt]:
        """Fill the empty workspace, and start whatever the rollout needs."""
        raise NotImplementedError


def outermost(paths: set[Path]) -> list[Path]:
    """Return the paths that are inside no other."""
    return [path for path in paths if paths.isdisjoint(path.parents)]


def digest_of(*parts: object) -> str:
    """Return a short hash of bytes and of other values' `repr`s. Stored digests depend on those."""
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(hashlib.sha256(part if isinstance(part, bytes) else repr(part).encode()).digest())
    return hasher.hexdigest()[:16]
