"""What the parts of one agent share: its log, settings, surroundings and features."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self, TypeVar

from whorl.agent.commands import Commands
from whorl.agent.limits import Limits
from whorl.agent.roles import AccessRole
from whorl.core import moved_folders
from whorl.core.clock import Clock
from whorl.core.events import Emit, Event, Status
from whorl.core.home import Home, project_root
from whorl.core.log.location import Copy, InCopy
from whorl.core.log.session_summary import SessionSummary
from whorl.core.log.store import Log
from whorl.core.search_paths import without_projects
from whorl.core.settings import Settings
from whorl.core.tasks import Signal
from whorl.kernel.frames import KernelCode
from whorl.kernel.zygote import Zygote
from whorl.models.catalog import Catalog

T = TypeVar("T")


class AnyFeature(Protocol):
    """A `Feature` as the agent uses it. `Feature` documents these members, and depends on the agent."""

    guide: ClassVar[str]
    kernel_code: ClassVar[KernelCode]

    async def preamble(self) -> Sequence[str]: ...
    async def carry_over(self) -> Sequence[str]: ...
    def remark(self, output: str) -> str | None: ...
    async def background(self) -> None: ...
    async def close(self) -> None: ...


def kernel_code_of(features: Iterable[AnyFeature | type[AnyFeature]]) -> KernelCode:
    """Return the `kernel_code` of all these features together."""
    code: dict[str, tuple[str, ...]] = {}
    for feature in features:
        for module, names in feature.kernel_code.items():
            code[module] = code.get(module, ()) + names
    return code


@dataclass(eq=False, repr=False, kw_only=True)
class AgentState:
    """The half of `Agent` that its loop, model calls and cells depend on."""

    log: Log
    settings: Settings
    env: Mapping[str, str]
    home: Home
    models: Catalog
    zygote: Zygote
    clock: Clock
    umask: int | None = None
    process_limits: dict[str, list[int]] = field(default_factory=dict)
    """Its caller's resource limits and priorities."""
    parent: Self | None = None
    one_shot: bool = False
    """Whether it ends when it has answered, as with `-p`."""
    can_ask: bool = False
    """Whether a user can answer its questions, now or later."""
    mcp_servers: Mapping[str, object] = field(default_factory=dict)
    """The MCP servers that its client brought."""
    features: Sequence[AnyFeature] = field(init=False)
    commands: Commands = field(init=False)

    def __post_init__(self) -> None:
        parent = self.parent
        header = self.log.header
        self.depth: int = parent.depth + 1 if parent else 0
        self.is_attempt = bool(header.lineage and header.lineage.is_attempt)
        self.is_in_attempt: bool = self.is_attempt or bool(parent and parent.is_in_attempt)
        """Whether it or an agent above it is an attempt, whose work may be dropped."""
        self.limits: Limits = parent.limits if parent else Limits(self.settings)
        self.secrets = self.log.secrets
        """The tree's redactor. `holds(text)` finds a known secret, and `add(value)` makes one known."""
        location = self.root.log.fold(SessionSummary).location
        self.moves = [
            (move.old, move.new) for move in location.moves if not parent or move.time >= header.time
        ]
        """The old and new directory of each move of the root since this agent was made."""
        self.cwd = Path(moved_folders.follow(header.cwd, self.moves) if parent else location.cwd(header))
        self.copy: Copy | None = parent.copy if parent else None
        """The private copy that it works in. The host reads its files through `views.on_disk`."""
        if parent and (given := self.log.fold(InCopy).entry):
            self.copy = given.copy
        if self.copy:
            self.cwd = self.copy.moved(self.cwd)
        self.users_directory = Path(location.directory(self.root.log.header))
        """Where the session was started. With `--worktree`, the root's `cwd` is not there."""
        self.worktree = location.worktree
        """The session's own, if it was started with `--worktree`."""
        self.watchers: list[Emit] = []
        self.appended = Signal()
        self.input_arrived = Signal()
        self._by_role: dict[type, Sequence[Any]] = {}

    @property
    def root(self) -> Self:
        return self.parent.root if self.parent else self

    @property
    def project(self) -> Path:
        """The root of the user's own checkout, to which settings, trust and lessons belong."""
        return project_root(self.users_directory)

    @property
    def unconfined_env(self) -> dict[str, str]:
        """The environment for a program that runs outside the sandbox. No cell can add to its `PATH`."""
        return without_projects(self.env, self.cwd, self.users_directory)

    def and_ancestors(self) -> list[Self]:
        """Return this agent, its parent, and so on up to the root."""
        return [self, *self.parent.and_ancestors()] if self.parent else [self]

    def with_role(self, role: type[T]) -> Sequence[T]:
        """Return the features that have a role, in their order."""
        if role not in self._by_role:
            self._by_role[role] = [feature for feature in self.features if isinstance(feature, role)]
        return self._by_role[role]

    def feature(self, kind: type[T]) -> T:
        """Return the feature that is of a class, or that provides an interface."""
        return self.with_role(kind)[0]

    def conceals(self, path: Path) -> bool:
        """Return whether the agent may not see a file, so that the host must not read it on its behalf."""
        return any(feature.conceals(path) for feature in self.with_role(AccessRole))

    @property
    def is_kept_from_writing(self) -> bool:
        """Whether a feature of this agent, or of one above it, forbids writing."""
        features = (feature for agent in self.and_ancestors() for feature in agent.with_role(AccessRole))
        return any(feature.forbids_writing() for feature in features)

    def emit(self, event: Event) -> None:
        for watcher in self.watchers[:]:
            watcher(event)

    def say(self, text: str, is_logged: bool = False) -> None:
        """Tell the user, and not the model. `is_logged` means that an entry's item says the same."""
        self.emit(Status(self.secrets.mask_known(text), is_logged))
