"""One live agent: its features, and the task that runs its loop."""

import asyncio
import contextlib
import dataclasses
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from msgspec.structs import replace

from whorl.agent import loop
from whorl.agent.calls import Calls
from whorl.agent.cells import Cells
from whorl.agent.commands import Commands, SlashAlias
from whorl.agent.describing import Describer, DescribesEntries
from whorl.agent.roles import AliasRole, LifecycleRole
from whorl.agent.state import AgentState, AnyFeature
from whorl.agent.turn import Turn
from whorl.core import disk_full
from whorl.core.causes import Activity
from whorl.core.errors import UsageError, WhorlError
from whorl.core.log.context import Context
from whorl.core.log.entries import CellResult, Entry, Halt, ModelChosen, Queued, Rewound
from whorl.core.log.spend import Bill, Spend
from whorl.core.log.store import Log
from whorl.core.log.transcript import code_of, excerpt
from whorl.core.messages import Text
from whorl.core.process_limits import apply as apply_limits
from whorl.core.tasks import Signal, ends_within, stop, unless
from whorl.core.text import count

T = TypeVar("T")

_logger = logging.getLogger(__name__)
_TIME_TO_LOOK = 2.0
"""Seconds to wait for a loop that is awake only to look at a new entry."""


class FeatureClass(DescribesEntries, Protocol):
    """A subclass of `Feature`, which cannot be imported here because it depends on the agent."""

    def __call__(self, agent: "Agent") -> AnyFeature: ...


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Agent(AgentState):
    """An agent that is loaded. Its loop sleeps when there is nothing to do, and a new entry wakes it."""

    feature_classes: Sequence[FeatureClass]
    loaded_sessions: Callable[[], list["Agent"]] = list
    """For a root agent, this returns the root agents that its host has loaded."""
    session_logs: Callable[[], Collection[Path]] = list
    """For a root agent, this returns the logs of all sessions. It blocks."""

    def __post_init__(self) -> None:
        super().__post_init__()
        parent = self.parent
        self.children: dict[str, Agent] = {}
        """The sub-agents that are loaded."""
        self.load_watchers: list[Callable[[Agent, bool], None]] = parent.load_watchers if parent else []
        """Called with True when any sub-agent of the tree is loaded, and with False when it is unloaded."""
        self.is_awake = False
        """Whether it has been started, and not paused or closed since."""
        self.has_answered = False
        """Whether its one client has had the last answer, so that nothing should start another turn."""
        self.calls: Calls = Calls(self, self.append)
        self.cells: Cells = Cells(self, parent.cells if parent else None)
        made = map(self._make_feature, self.feature_classes)
        self.features = [feature for feature in made if feature is not None]
        self.describer = Describer(self.feature_classes)
        self.commands = Commands(self.features, self._slash_aliases)
        self._loop: asyncio.Task[None] | None = None
        self._background: list[asyncio.Task[None]] = []
        self._look_again = False
        self._loop_blocks = 0  # how many callers are keeping the loop from starting
        self.woke = Signal()
        """Fires when its loop starts, and when it is halted from outside."""
        self.log.warn = self.say
        self.log.followers.append(self._announce)
        for watcher in self.load_watchers:
            watcher(self, True)

    @property
    def busy(self) -> bool:
        """Whether its loop is running."""
        return self._loop is not None and not self._loop.done()

    @property
    def has_background_work(self) -> bool:
        return any(feature.has_background_work for feature in self.with_role(LifecycleRole))

    @property
    def bill(self) -> Bill:
        """What this agent and its descendants have spent so far."""
        return self.log.fold(Spend).total({name: child.bill for name, child in self.children.items()})

    @property
    def activity(self) -> Activity:
        """What it is doing now."""
        turn = self.log.fold(Turn)
        if attempts := sum(child.is_attempt for child in self.children.values()):
            return Activity("subagents", f"waiting for {count(attempts, 'attempt')}")
        if self.busy and turn.calls:
            return Activity("cell", f"running {excerpt(code_of(turn.calls[0]), width=100)}")
        if self.busy and turn.wants_reply:
            return Activity("reply", "thinking")
        if self.busy:
            return Activity("checks", "checking")
        if self.children:
            return Activity("subagents", f"waiting for {count(len(self.children), 'sub-agent')}")
        if self.has_background_work:
            return Activity("background", "working in the background")
        return Activity("rest", "")

    def child(self, log: Log) -> "Agent":
        """Make a sub-agent with this one's features, settings, environment and keys."""
        settings = replace(self.settings, checkpoints=False)  # `/undo` is the root's alone
        return dataclasses.replace(
            self, log=log, settings=settings, parent=self, one_shot=False, mcp_servers={}
        )

    def take_callers_limits(self) -> None:
        """Give this process the umask and limits of the session's caller, as a `preexec_fn`."""
        if self.umask is not None:
            os.umask(self.umask)
        apply_limits(self.process_limits)

    def _make_feature(self, kind: Callable[["Agent"], AnyFeature]) -> AnyFeature | None:
        try:
            return kind(self)
        except Exception as error:
            if kind.__module__.startswith("whorl."):
                raise
            name = f"{kind.__module__}:{kind.__name__}"
            self.log.problems.append(f"The plugin {name} was not loaded: {type(error).__name__}: {error}")
            return None

    def _slash_aliases(self) -> dict[str, SlashAlias]:
        aliases: dict[str, SlashAlias] = {}
        for feature in self.with_role(AliasRole):
            aliases |= feature.slash_aliases()
        return aliases

    def _announce(self, entry: Entry) -> None:
        if status := self.describer.status_for(entry):
            self.say(status, is_logged=True)

    def append(self, *entries: Entry) -> list[Entry]:
        """Add entries from outside the loop, and wake it."""
        stamped = self.log.append(*entries)
        if any(isinstance(entry, Queued) for entry in entries):
            self.input_arrived.fire()
        self.appended.fire()
        self.log.sync_soon()
        self.wake()
        return stamped

    async def write(self, blocking: Callable[[], T]) -> T:
        """Run a write in a thread. Wait out a full disk, unless the agent is stopped meanwhile."""
        return await disk_full.write_when_there_is_room(
            blocking, self.say, lambda: self.is_awake and self.log.fold(Turn).halt is None
        )

    def start(self) -> None:
        """Start the features' background work, and go on from wherever the log stands."""
        if not self.is_awake:
            self.is_awake = True
            for feature in self.features:
                self._background.append(asyncio.create_task(self._report_faults(feature.background)))
        self.wake()

    def pause(self) -> None:
        """Keep this agent and its descendants from taking another step. Call `close` next."""
        self.is_awake = False
        if self._loop and not self._loop.cancelling():
            self._loop.cancel()
        for child in self.children.values():
            child.pause()

    def wake(self) -> None:
        """Have the loop look at the log again, as soon as it may run."""
        self._look_again = True
        if self.is_awake and not (self.busy or self._loop_blocks):
            self._loop = asyncio.create_task(self._run())
            self.woke.fire()

    async def interrupt(self, even_at_rest: bool = False, why: Halt | None = None) -> None:
        """Stop the current request or cell, and all sub-agents. Halt until the user speaks again."""
        self._loop_blocks += 1
        try:
            was_busy = self.busy
            await stop(self._loop)
            if was_busy or even_at_rest or self.children or self.log.fold(Turn).wants_reply:
                self._halt(why or Halt("interrupted", "Interrupted.", "interrupted"))
                self.woke.fire()
            for feature in self.with_role(LifecycleRole):
                await feature.interrupted()
        finally:
            self._loop_blocks -= 1
        await self.log.sync()
        if self.log.fold(Turn).halt is None:  # input may have come while the loop was blocked
            self.wake()

    @contextlib.asynccontextmanager
    async def resting(self) -> AsyncIterator[None]:
        """Keep a resting agent at rest, while its past or its files change. Input waits."""
        while self._loop and self.busy:
            # With no turn in hand, the loop is usually just looking at an entry that asks nothing of it.
            if self.log.fold(Turn).wants_reply or not await ends_within(self._loop, _TIME_TO_LOOK):
                raise UsageError("The agent is working. Wait for it, or interrupt it first.")
        if self.children:
            raise UsageError("Sub-agents are working. Wait for them, or interrupt them first.")
        if self._loop_blocks:
            raise UsageError("Another command is changing the session. Try again when it has finished.")
        self._loop_blocks += 1
        try:
            yield
        finally:
            self._loop_blocks -= 1
            self.wake()

    async def rewind(self, target: int, *entries: Entry) -> None:
        """Continue from the entry `target`, keeping the present model. Call it within `resting`."""
        chosen = ModelChosen(self.calls.model, self.log.fold(Context).thinking)
        await self.log.branch_from(target, Rewound(self.log.head), chosen, *entries)

    async def asleep(self) -> None:
        """Return once the loop is not running."""
        while self._loop and self.busy:
            await asyncio.wait([self._loop])

    async def settled(self, final: bool = True, but: object = None) -> None:
        """Return once the loop is asleep and no feature has work outstanding, `but` perhaps that one."""
        while True:
            await self.asleep()
            if await unless(self.woke.next(), self._features_settled(final, but)) and not self.busy:
                return await self.log.sync()

    async def close(self) -> None:
        """Unload. Work in hand stops, and goes on when the session is next started."""
        self.is_awake = False
        await stop(self._loop, *self._background)
        for feature in reversed(self.features):
            await self._report_faults(feature.close)
        await self.cells.close()
        await self.log.close()
        if self.parent:
            for watcher in self.load_watchers:
                watcher(self, False)

    async def _run(self) -> None:
        """Run the loop until nothing has woken it. An error halts the agent, unless it is a full disk."""
        complained_at = None
        while self._look_again:
            self._look_again = False
            was_halted = self.log.fold(Turn).halt is not None
            try:
                await loop.work(self, self.calls, self.cells)
            except Exception as error:
                if complaint := disk_full.complaint(error):  # whichever step met the full disk is taken again
                    last_reply = self.log.fold(Turn).last_reply
                    if last_reply != complained_at:
                        complained_at = last_reply
                        self.say(complaint)
                    await asyncio.sleep(disk_full.PAUSE)
                    self._look_again = True
                else:
                    self._halt(Halt.of(error, self.explain(error)))
                    if isinstance(error, WhorlError) and not was_halted:
                        self._look_again = True  # so that the features are asked `while_halted`
                    await self._report_faults(self.log.sync)

    async def _features_settled(self, final: bool, but: object) -> bool:
        for feature in self.with_role(LifecycleRole):
            if feature is not but:
                await feature.settle(final)
        return True

    def _halt(self, halt: Halt) -> None:
        turn = self.log.fold(Turn)
        skipped = (Text(f"[This cell was not run. {halt.text}]"),)
        if turn.halt is None:
            self.log.append(*(CellResult(call.id, skipped, "refused") for call in turn.calls), halt)

    async def _report_faults(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run `work`, and tell the user if it fails, so that one fault does not end the session."""
        try:
            await work()
        except Exception as error:
            self.say(self.explain(error))

    def explain(self, error: Exception) -> str:
        """Return an error in words for the user, and log its traceback if it was unexpected."""
        if isinstance(error, WhorlError):
            return str(error)
        _logger.error("In session %s", self.log.header.id, exc_info=error)
        return str(error) if isinstance(error, OSError) else f"Whorl hit a fault of its own: {error!r}"
