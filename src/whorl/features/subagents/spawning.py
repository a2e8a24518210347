"""Checking a cell's request for a sub-agent, and starting that sub-agent."""

import asyncio
import contextlib
import itertools
import json
import os
import re
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from whorl.agent import schemas
from whorl.agent.agent import Agent
from whorl.agent.inbox import queued
from whorl.agent.interfaces import SubagentSpecs
from whorl.agent.limits import KernelSlot
from whorl.agent.subagent_spec import SubagentSpec
from whorl.core import files
from whorl.core.errors import UsageError, WhorlError
from whorl.core.log.context import Context
from whorl.core.log.entries import Entry, Header, Lineage, ModelChosen
from whorl.core.log.location import Worktree
from whorl.core.log.store import Log, folder_of
from whorl.core.messages import Thinking
from whorl.features.subagents.child_records import ChildRecords, Spawned
from whorl.features.subagents.child_side import Assigned
from whorl.features.subagents.loaded_children import LoadedChildren, log_path
from whorl.kernel.connections import Connections
from whorl.models.naming import split_thinking
from whorl.models.tokens import estimate_text
from whorl.safety.sandbox import views
from whorl.safety.worktrees import lifecycle
from whorl.safety.worktrees.git import confined_git

_NAME = re.compile(r"\w[\w .:/-]{0,63}")
_STORED = re.compile(r"(parcels|maps)/[0-9a-f]{16}")
_RESERVED = ("parent", "all")
_TIME_TO_FORK = 120


class Order(Struct, frozen=True):
    """A cell's request for one sub-agent."""

    task: str
    cwd: str
    name: str | None = None
    model: str | None = None
    thinking: Thinking | None = None
    spec: str | None = None
    schema: schemas.Schema | None = None
    worktree: bool = False
    parcels: tuple[str, ...] = ()
    given: dict[str, str] = {}
    """The types of the variables in them."""
    digests: tuple[str, ...] = ()
    """Of the values in them, for a map."""
    inherit: bool = False
    fork: int | None = None
    shares_fork: bool = False
    """The fork is a template for many orders, each of which gets a fork of it when its turn comes."""
    snapshot: str | None = None
    """The folder that has the template's variables, in case the template is lost."""


class FeatureOrder(Order, frozen=True):
    """A feature's request for a sub-agent. It may bring a role that is not a saved one."""

    role: SubagentSpec | None = None


class Spawner:
    """Starts one parent's sub-agents, alone or for a map."""

    def __init__(self, parent: Agent, loaded: LoadedChildren) -> None:
        self.forks: dict[int, Connections] = {}
        """Of the parent's kernel, which no child has yet."""
        self._parent = parent
        self._loaded = loaded
        self._starting_names: set[str] = set()
        self._reserved: set[str] = set()
        """The names in running maps."""
        self._git = asyncio.Lock()
        self._forking_template = asyncio.Lock()

    async def validate(self, orders: list[Order]) -> list[Order]:
        """Return the orders with their models named in full. Raises `UsageError` if any cannot be met."""
        parent = self._parent
        limit = parent.settings.max_depth
        if parent.depth >= limit:
            raise UsageError(
                f"Sub-agents may go only {limit} deep (--max-depth). Do it yourself, or use llm_query."
            )
        names = [order.name for order in orders if order.name is not None]
        if len(set(names)) < len(names):
            raise UsageError("Two of the tasks have the same name.")
        for schema in {json.dumps(order.schema): order.schema for order in orders}.values():
            if schema is not None:
                await asyncio.to_thread(schemas.check, schema)
        if specs := {order.spec for order in orders if order.spec is not None}:
            await parent.feature(SubagentSpecs).refresh_specs(specs)
        models: dict[str, str] = {}
        validated = []
        for order in orders:
            spec, _ = self._spec(order)
            name, level = split_thinking(order.model or (spec and spec.model) or None)
            level = level or (spec and spec.thinking) or None
            if name and name not in models:
                models[name] = await parent.models.choose(name, None, parent.cwd)
            thinking = order.thinking or level or cast(Thinking | None, parent.log.fold(Context).thinking)
            model = models[name] if name else parent.calls.model
            validated.append(replace(order, model=model, thinking=thinking))
            self._check(validated[-1])
        return validated

    async def spawn(self, order: Order, task: tuple[int, int] | None = None) -> Spawned:
        """Start a child. Once that has begun, cancelling the caller does not stop it."""
        # A fork is a live kernel from the start, so it queues now. Any other queues at its first cell.
        slot = await self._parent.limits.kernel_slot(self._parent.depth + 1) if order.fork else None
        try:
            return await self._loaded.shielded(self._spawn(order, slot, task))
        except Exception:
            if slot:  # `_spawn` may not have begun
                slot.release()
            raise

    @contextlib.contextmanager
    def reserving(self, orders: list[Order]) -> Iterator[None]:
        """Keep the names of a map's tasks for them."""
        names = {order.name for order in orders if order.name}
        self._reserved |= names
        try:
            yield
        finally:
            self._reserved -= names

    def has_read_only(self, orders: list[Order]) -> bool:
        """Return whether any of these validated orders is for a role that may not write."""
        return any(spec and spec.read_only for spec, _ in map(self._spec, orders))

    def fork_of(self, orders: list[Order]) -> Connections | None:
        """Return the fork that these orders share."""
        return next((self.forks.get(order.fork) for order in orders if order.fork), None)

    async def _spawn(self, order: Order, slot: KernelSlot | None, task: tuple[int, int] | None) -> Spawned:
        """Write the sub-agent's log, then name it in the parent's, and only then start it."""
        parent = self._parent
        child_id = os.urandom(6).hex()
        assert order.model
        with contextlib.ExitStack() as undo:
            if slot:
                undo.callback(slot.release)
            if fork := await self._fork_for(order):
                undo.callback(fork.close)
            if task and order.spec is not None:  # a map that goes on after a crash has not read the specs
                await parent.feature(SubagentSpecs).refresh_specs({order.spec})
            self._check(order, is_reserved=task is not None)
            spec, spec_used = self._spec(order)
            name = order.name or self._free_name()
            self._starting_names.add(name)
            try:
                cwd, worktree = await self._directory(order, child_id, name)
                lineage = Lineage(parent.log.header.id, name, parent.depth + 1)
                header = Header(id=child_id, cwd=str(cwd), time=round(parent.clock.now(), 3), lineage=lineage)
                log = await parent.write(lambda: self._create(header, bool(fork)))
                inherits = bool(fork or order.snapshot)
                assigned = Assigned(order.parcels, order.schema, inherits, spec, order.snapshot)
                await log.commit(ModelChosen(order.model, order.thinking), assigned, queued(_task(order)))
                async with self._loaded.lock(child_id):
                    spawned = Spawned(child_id, name, order.model, str(cwd), worktree, task)
                    parent.append(spawned)
                    if spec_used:
                        parent.append(spec_used)
                    child = self._loaded.adopt(log)
                    child.cells.inherited = fork
                    child.cells.slot = slot
                    undo.pop_all()
                    await parent.log.sync()
                    child.start()
            finally:
                self._starting_names.discard(name)
        return spawned

    async def _directory(self, order: Order, child_id: str, name: str) -> tuple[Path, Worktree | None]:
        """Return where a sub-agent is to work, adding a worktree if the order asks for one."""
        if not order.worktree:
            return Path(order.cwd), None
        root = self._parent.home.worktrees / self._parent.root.log.header.id / child_id
        branch = f"whorl/{lifecycle.slug(name) or 'agent'}-{child_id[:6]}"
        async with self._git:
            git = confined_git(Path(order.cwd), await self._parent.cells.describe(), look_above=True)
            return await lifecycle.create(git, root, branch, "worktree=True")

    def release(self, orders: list[Order]) -> None:
        """End the forks of orders that were not carried out."""
        for order in orders:
            if fork := self.forks.pop(order.fork or 0, None):
                fork.close()

    async def _fork_for(self, order: Order) -> Connections | None:
        if not order.shares_fork:
            return self.forks.pop(order.fork or 0, None)
        try:
            return await self._fork_template(order)
        except WhorlError:
            if order.snapshot is None:
                raise
            return None

    async def _fork_template(self, order: Order) -> Connections:
        async with self._forking_template:
            template = self.forks.get(order.fork or 0)
            if template is None:
                raise WhorlError("The fork of your kernel was lost, and its variables could not be saved.")
            with template.side.dup() as side:  # the template's own may be closed meanwhile
                with contextlib.suppress(OSError):  # then it has sent nothing, and `receive` says so
                    side.settimeout(_TIME_TO_FORK)
                    side.send(b".")
                    await asyncio.to_thread(side.recv, 1, socket.MSG_PEEK)
                side.setblocking(False)
                return Connections.receive(side)

    def _create(self, header: Header, is_forked: bool) -> Log:
        path = log_path(self._parent, header.id)
        if is_forked:  # its snapshots will refer to them
            files.share(self._parent.log.folder / "kernel", folder_of(path) / "kernel", "*.evicted")
        log = Log.create(path, header, self._parent.log.fold_kinds, self._parent.clock)
        log.secrets = self._parent.log.secrets
        return log

    def _spec(self, order: Order) -> tuple[SubagentSpec | None, Entry | None]:
        """Return the order's spec, and the entry that records its use."""
        if order.spec is None:
            return order.role if isinstance(order, FeatureOrder) else None, None
        return self._parent.feature(SubagentSpecs).find_spec(order.spec)

    def _check(self, order: Order, is_reserved: bool = False) -> None:
        assert order.model
        name = order.name
        room = self._parent.models.window(order.model) // 2
        if not order.task.strip():
            raise UsageError("The task is empty.")
        if estimate_text(order.task) > room:
            raise UsageError(f"The task is over {room:,} tokens long. Pass its data in variables= instead.")
        if order.worktree and self._parent.is_in_attempt:
            raise UsageError("An attempt's sub-agents share its copy of the files. Leave out worktree=True.")
        if not os.path.isdir(views.on_disk(self._parent.copy, Path(order.cwd))):
            raise UsageError(f"{order.cwd} is not a directory.")
        for stored in filter(None, (*order.parcels, order.snapshot)):
            if not _STORED.fullmatch(stored):
                raise UsageError("The order names variables that were not stored.")
            if not (self._parent.log.folder / stored).exists():
                raise UsageError(f"The task's variables are gone from {self._parent.log.folder / stored}.")
        if order.fork and self.has_read_only([order]):  # its file has changed since the kernel forked
            raise UsageError(f"The spec {order.spec!r} is read-only, so it cannot start from a fork.")
        if name is not None and (not _NAME.fullmatch(name) or name in _RESERVED):
            raise UsageError(f"{name!r} cannot be a name. Use up to 64 letters, digits, spaces and . : / - _")
        if name and (self._is_in_use(name) or (name in self._reserved and not is_reserved)):
            raise UsageError(
                f"You already have a sub-agent named {name!r}. Message it with agent_message.send, free the "
                "name with rlm.delete_subagent, or choose another."
            )

    def _free_name(self) -> str:
        records = self._parent.log.fold(ChildRecords)
        numbered = (f"agent-{number}" for number in itertools.count(records.spawned + 1))
        return next(name for name in numbered if not (self._is_in_use(name) or name in self._reserved))

    def _is_in_use(self, name: str) -> bool:
        return name in self._starting_names or name in self._parent.log.fold(ChildRecords).ids


def _task(order: Order) -> str:
    given = ", ".join(f"`{name}` ({kind})" for name, kind in order.given.items())
    notes = [
        "Your kernel starts with all my variables." if order.inherit else "",
        f"Your kernel has these variables: {given}." if given else "",
        "You have a git worktree of your own. What you leave there is committed." if order.worktree else "",
        "" if order.schema is None else f"Answer with rlm.reply(obj), fitting: {json.dumps(order.schema)}",
    ]
    return "\n\n".join(filter(None, (order.task, *notes)))
