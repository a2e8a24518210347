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


class GraderFailure(WhorlError):
    """No score can be given, through no fault of the agent's that can be shown."""


@dataclass(frozen=True)
class Work:
    """What there is to grade."""

    answer: str | None
    """The final message. None at a checkpoint, and if the agent was stopped."""
    sandbox: RolloutSandbox
    """Run anything that the agent wrote inside these."""
    is_final: bool
    seconds: float
    """That grading may take."""


@dataclass
class Attempt:
    """One rollout's part of a task."""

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


@dataclass(frozen=True, kw_only=True)
class Task:
    """It must pickle, and need no file of the machine that loaded it, so that a cluster can run it."""

    id: str
    prompt: str
    digest: str
    """Of all that decides its score."""
    hidden: tuple[str, ...] = ()
    """The paths that its grader and answers came from."""
    readable: tuple[str, ...] = ()
    """Paths that it needs, which may be inside hidden ones."""
    needs_whorl: bool = False
    """Whether it has tools that another harness cannot be given."""
    origin: str = ""
    """The session that it was captured from."""

    @property
    def marks(self) -> tuple[str, str]:
        """By one of which it is known again, under a new name or with a mended grader."""
        return self.digest, digest_of(self.id, self.prompt)

    def attempt(self, workspace: Path) -> AbstractAsyncContextManager[Attempt]:
        """Fill the empty workspace, and start whatever the rollout needs."""
        raise NotImplementedError


def digest_of(*parts: object) -> str:
    whole = hashlib.sha256()
    for part in parts:
        whole.update(hashlib.sha256(part if isinstance(part, bytes) else repr(part).encode()).digest())
    return whole.hexdigest()[:16]
