"""One live agent: its features, and the task that runs its loop."""

import asyncio
import contextlib
import dataclasses
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Protocol, TypeVar

from msgspec.structs import replace

from whorl.agent import loop
from whorl.agent.calls import Calls
from whorl.agent.cells import Cells
from whorl.agent.commands import Commands
from whorl.agent.describing import Describer, DescribesEntries
from whorl.agent.interfaces import SlashAliases
from whorl.agent.roles import LifecycleRole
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
from whorl.core.tasks import Signal, stop, unless
from whorl.core.text import count

T = TypeVar("T")

_logger = logging.getLogger(__name__)
_GLANCE = 2.0


class FeatureClass(DescribesEntries, Protocol):
    def __call__(self, agent: "Agent") -> AnyFeature: ...


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Agent(AgentState):
    feature_classes: Sequence[FeatureClass]

    def __post_init__(self) -> None:
        super().__post_init__()
        parent = self.parent
        self.children: dict[str, Agent] = {}
        """Those that are loaded."""
        self.load_watchers: list[Callable[[Agent, bool], None]] = parent.load_watchers if parent else []
        """The tree's. Each is told as a descendant is loaded, with True, and unloaded."""
        self.calls: Calls = Calls(self, self.append)
        self.cells: Cells = Cells(self, parent.cells if parent else None)
        self.features = [feature for feature in map(self._make, self.feature_classes) if feature is not None]
        self.describer = Describer(self.feature_classes)
        self.commands = Commands(self.features, lambda: self.feature(SlashAliases).slash_aliases())
        self._work: asyncio.Task[None] | None = None
        self._background: list[asyncio.Task[None]] = []
        self._awake = self._look_again = False
        self._holds = 0
        self._woke = Signal()
        self.log.warn = self.say
        self.log.followers.append(self._announce)
        for watcher in self.load_watchers:
            watcher(self, True)

    @property
    def busy(self) -> bool:
        return self._work is not None and not self._work.done()

    @property
    def is_awake(self) -> bool:
        return self._awake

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
        """An agent with this one's features, settings, environment and keys. `/undo` is the root's alone."""
        settings = replace(self.settings, checkpoints=False)
        return dataclasses.replace(
            self, log=log, settings=settings, parent=self, one_shot=False, mcp_servers={}
        )

    def take_callers_limits(self) -> None:
        """Give this process the umask and limits of the session's caller, as a `preexec_fn`."""
        if self.umask is not None:
            os.umask(self.umask)
        apply_limits(self.process_limits)

    def _make(self, kind: Callable[["Agent"], AnyFeature]) -> AnyFeature | None:
        try:
            return kind(self)
        except Exception as error:
            if kind.__module__.startswith("whorl."):
                raise
            name = f"{kind.__module__}:{kind.__name__}"
            self.log.problems.append(f"The plugin {name} was not loaded: {type(error).__name__}: {error}")
            return None

    def _announce(self, entry: Entry) -> None:
        if status := self.describer.status_for(entry):
            self.say(status, is_logged=True)

    def append(self, *entries: Entry) -> list[Entry]:
        """Add entries from outside the loop, which then looks again."""
        stamped = self.log.append(*entries)
        if any(isinstance(entry, Queued) for entry in entries):
            self.input_arrived.fire()
        self.appended.fire()
        self.log.sync_soon()
        self.wake()
        return stamped

    async def write(self, blocking: Callable[[], T]) -> T:
        """Call it in a thread. It waits out a full disk, unless the agent is stopped meanwhile."""
        return await disk_full.write_when_there_is_room(
            blocking, self.say, lambda: self._awake and self.log.fold(Turn).halt is None
        )

    def start(self) -> None:
        """Go on from wherever the log stands."""
        if not self._awake:
            self._awake = True
            for feature in self.features:
                self._background.append(asyncio.create_task(self._guarded(feature.background)))
        self.wake()

    def pause(self) -> None:
        """Take no further step, from this instant. `close` follows."""
        self._awake = False
        if self._work and not self._work.cancelling():
            self._work.cancel()
        for child in self.children.values():
            child.pause()

    def wake(self) -> None:
        self._look_again = True
        if self._awake and not (self.busy or self._holds):
            self._work = asyncio.create_task(self._run())
            self._woke.fire()

    async def interrupt(self, even_at_rest: bool = False, why: Halt | None = None) -> None:
        """Stop the request or cell in hand, and halt until the user speaks again. Its tree stops too."""
        self._holds += 1
        try:
            was_busy = self.busy
            await stop(self._work)
            if was_busy or even_at_rest or self.children or self.log.fold(Turn).wants_reply:
                self._halt(why or Halt("interrupted", "Interrupted.", "interrupted"))
                self._woke.fire()
            for feature in self.with_role(LifecycleRole):
                await feature.interrupted()
        finally:
            self._holds -= 1
        await self.log.sync()
        if self.log.fold(Turn).halt is None:  # input may have come while the loop was held
            self.wake()

    @contextlib.asynccontextmanager
    async def resting(self) -> AsyncIterator[None]:
        """Keep a resting agent at rest, while its past or its files change. Input waits."""
        while self._work and self.busy:
            turn = self.log.fold(Turn)
            # With no turn in hand, the loop is usually just looking at an entry that asks nothing of it.
            if turn.wants_reply or not (await asyncio.wait([self._work], timeout=_GLANCE))[0]:
                raise UsageError("The agent is working. Wait for it, or interrupt it first.")
        if self.children:
            raise UsageError("Sub-agents are working. Wait for them, or interrupt them first.")
        if self._holds:
            raise UsageError("Another command is changing the session. Try again when it has finished.")
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
            self.wake()

    async def rewind(self, target: int, *entries: Entry) -> None:
        """Continue from the entry `target`, with the model of the moment. Call it within `resting`."""
        now = self.log.fold(Context)
        chosen = ModelChosen(self.calls.model, now.thinking)
        await self.log.branch_from(target, Rewound(self.log.head), chosen, *entries)

    async def asleep(self) -> None:
        while self._work and self.busy:
            await asyncio.wait([self._work])

    async def settled(self, final: bool = True) -> None:
        """Return once the loop is asleep and no feature has work outstanding."""
        while True:
            await self.asleep()
            if await unless(self._woke.next(), self._features_settled(final)) and not self.busy:
                return await self.log.sync()

    async def close(self) -> None:
        """Unload. Work in hand stops, and goes on when the session is next started."""
        self._awake = False
        await stop(self._work, *self._background)
        for feature in reversed(self.features):
            await self._guarded(feature.close)
        await self.cells.close()
        await self.log.close()
        for watcher in self.load_watchers if self.parent else ():
            watcher(self, False)

    async def _run(self) -> None:
        paused_at = None
        while self._look_again:
            self._look_again, was_halted = False, self.log.fold(Turn).halt is not None
            try:
                await loop.work(self, self.calls, self.cells)
            except Exception as error:
                if complaint := disk_full.complaint(error):  # whichever step met the full disk is taken again
                    last_reply = self.log.fold(Turn).last_reply
                    if last_reply != paused_at:
                        paused_at = last_reply
                        self.say(complaint)
                    await asyncio.sleep(disk_full.PAUSE)
                    self._look_again = True
                    continue
                self._halt(Halt.of(error, self.explain(error)))
                self._look_again |= isinstance(error, WhorlError) and not was_halted  # for `while_halted`
                await self._guarded(self.log.sync)

    async def _features_settled(self, final: bool) -> bool:
        for feature in self.with_role(LifecycleRole):
            await feature.settle(final)
        return True

    def _halt(self, halt: Halt) -> None:
        turn = self.log.fold(Turn)
        skipped = (Text(f"[This cell was not run. {halt.text}]"),)
        if turn.halt is None:
            self.log.append(*(CellResult(call.id, skipped, "refused") for call in turn.calls), halt)

    async def _guarded(self, work: Callable[[], Awaitable[None]]) -> None:
        """One feature's fault must not take the session down."""
        try:
            await work()
        except Exception as error:
            self.say(self.explain(error))

    def explain(self, error: Exception) -> str:
        if isinstance(error, WhorlError):
            return str(error)
        _logger.error("In session %s", self.log.header.id, exc_info=error)
        return str(error) if isinstance(error, OSError) else f"Whorl hit a fault of its own: {error!r}"
