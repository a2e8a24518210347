"""A parent's loaded children. A child is loaded while it works; at rest it reports, and is unloaded."""

import asyncio
import contextlib
import logging
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.interfaces import Subagents
from whorl.agent.turn import Turn
from whorl.core.errors import WhorlError
from whorl.core.events import Event, Status
from whorl.core.log.entries import Opened
from whorl.core.log.spend import Spend, Tallied
from whorl.core.log.store import Log
from whorl.core.tasks import Signal, stop
from whorl.core.text import encodable
from whorl.features.subagents.child_records import ChildRecords, Reported, Woken
from whorl.features.subagents.child_side import AssignedTask
from whorl.features.subagents.message_loops import MessageLoops
from whorl.safety.worktrees import lifecycle

T = TypeVar("T")

_logger = logging.getLogger(__name__)


def log_path(relative: Agent, child: str) -> Path:
    """Return where a sub-agent's log is, given any agent of its session."""
    return relative.root.log.folder / "agents" / f"{child}.jsonl"


class LoadedChildren:
    """Loads sub-agents, watches each until it stops, logs its report and unloads it."""

    def __init__(self, parent: Agent) -> None:
        self.changed = Signal()
        self._restarted = Signal()
        self._parent = parent
        self._watchers: dict[str, asyncio.Task[None]] = {}
        self._reported: dict[str, asyncio.Event] = {}
        self._operations: set[asyncio.Task[Any]] = set()
        self._locks = weakref.WeakValueDictionary[str, asyncio.Lock]()
        self._closing = False

    @property
    def has_operations(self) -> bool:
        return bool(self._operations)

    async def operations_done(self) -> None:
        while self._operations:
            await asyncio.wait(self._operations)

    async def shielded(self, operation: Coroutine[Any, Any, T]) -> T:
        """Run an operation to its end, even if its caller is cancelled: half would leave a log locked."""
        if self._closing:
            operation.close()
            raise WhorlError("The session is ending.")
        task = asyncio.create_task(operation)
        self._operations.add(task)
        task.add_done_callback(self._operation_ended)
        return await asyncio.shield(task)

    def adopt(self, log: Log) -> Agent:
        """Make an agent of a sub-agent's open log, and begin to watch it."""
        lineage = log.header.lineage
        assert lineage
        log.secrets = self._parent.log.secrets
        child = self._parent.children[log.header.id] = self._parent.child(log)

        def pass_on(event: Event) -> None:
            if isinstance(event, Status):
                self._parent.say(f"{lineage.name}: {event.text}")

        child.watchers.append(pass_on)
        self._watchers[log.header.id] = asyncio.create_task(self._watch_until_reported(child))
        return child

    def lock(self, child: str) -> asyncio.Lock:
        """Return the lock that keeps a sub-agent from reporting or unloading."""
        return self._locks.setdefault(child, asyncio.Lock())

    async def resume(self, child: str) -> None:
        with contextlib.suppress(WhorlError):  # which has been reported as its failure
            async with self._locked_and_loaded(child, only_at_work=True) as agent:
                if agent:
                    agent.start()

    async def call_on(self, child: str, action: Callable[[Agent], Awaitable[T]]) -> T:
        """Call `action` with a sub-agent, loading it if need be. Given no work, it unloads in silence."""
        async with self._locked_and_loaded(child) as agent:
            assert agent
            try:
                return await action(agent)
            finally:
                agent.start()
                await agent.log.sync()

    async def interrupt(self, child: str) -> None:
        """Stop a sub-agent, and return once it has reported."""
        with contextlib.suppress(WhorlError):
            async with self._locked_and_loaded(child, only_at_work=True) as agent:
                if agent:
                    await agent.interrupt(even_at_rest=True)
                    agent.start()
                    self._restarted.fire()
        await self.until_stopped(child)

    async def until_stopped(self, child: str) -> None:
        while child in self._parent.log.fold(ChildRecords).at_work:
            if self._closing:
                raise WhorlError("The session is ending.")
            await self._reported.setdefault(child, asyncio.Event()).wait()

    async def close(self) -> None:
        """Unload all. Those at work go on when the parent is next started."""
        self._closing = True
        for waited_for in self._reported.values():
            waited_for.set()
        await self.operations_done()

        async def unload(name: str, child: Agent) -> None:
            async with self.lock(name):
                if name in self._parent.children:
                    await stop(self._watchers.get(name))
                    await self._unload(child)

        await asyncio.gather(*(unload(name, child) for name, child in list(self._parent.children.items())))

    @contextlib.asynccontextmanager
    async def _locked_and_loaded(self, child: str, only_at_work: bool = False) -> AsyncIterator[Agent | None]:
        parent = self._parent
        async with self.lock(child):
            if child not in parent.log.fold(ChildRecords).at_work:
                if only_at_work:
                    yield None
                    return
                if child not in parent.log.fold(ChildRecords).children:
                    raise WhorlError("That sub-agent has been deleted.")
                await parent.log.commit(Woken(child))
            if child not in parent.children:
                try:
                    path = log_path(parent, child)
                    log = await asyncio.to_thread(Log, path, parent.log.fold_kinds, parent.clock)
                    log.append(Opened())  # so that it hears of rules that have been added since
                    self.adopt(log)
                except (WhorlError, OSError) as error:
                    report = Reported(child, -parent.log.head, "failed", str(error))
                    self._record(await self._with_its_work(report))
                    raise WhorlError(str(error)) from None
            yield parent.children[child]

    async def _watch_until_reported(self, child: Agent) -> None:
        name = child.log.header.id
        async with contextlib.AsyncExitStack() as locked:
            try:
                await self._until_really_at_rest(child, locked)
                if child.feature(Subagents).has_delegated:  # it has halted, so nobody would hear them
                    await child.interrupt()
                child.pause()
                report = self._report(child)
            except Exception as error:
                _logger.exception("In the sub-agent %s", name)
                report = Reported(name, child.log.head, "failed", f"Whorl hit a fault of its own: {error!r}")
            report = await self._with_its_work(report)
            self._parent.append(Tallied(name, child.bill))
            self._record(report)
            await self._unload(child)

    async def _until_really_at_rest(self, child: Agent, locked: contextlib.AsyncExitStack) -> None:
        """Wait until a sub-agent has nothing left to do, and leave its lock in `locked`."""
        while True:
            await child.settled()
            await locked.enter_async_context(self.lock(child.log.header.id))
            waits = child.feature(Subagents).has_delegated and child.log.fold(Turn).halt is None
            if child.is_awake and not child.busy and not waits:
                return
            restarted = self._restarted.next()
            await locked.aclose()
            if not child.is_awake:  # it was paused, and is about to be closed or interrupted
                await restarted
            restarted.cancel()

    def _report(self, child: Agent) -> Reported:
        name = child.log.header.id
        turn = child.log.fold(Turn)
        if turn.halt:
            return Reported(name, turn.halt.id, turn.halt.reason, turn.halt.text)
        since = self._parent.log.fold(ChildRecords).answered.get(name, 0)
        reply = child.log.fold(AssignedTask).reply
        if reply and reply.id > since:
            upto = max(turn.last_reply, reply.id)
            return Reported(name, upto, "finished", reply.shown, reply.parcel, reply.json)
        if child.log.fold(AssignedTask).schema is not None and not reply:
            return Reported(name, turn.last_reply, "failed", "Its answer does not fit the schema.")
        told = child.log.fold(MessageLoops).told_parent > max(since, turn.last_cell)
        return Reported(name, max(turn.last_reply, since), "finished", turn.answer or "", told=told)

    async def _with_its_work(self, report: Reported) -> Reported:
        """Keep what a child did in its worktree, however it ended, and add to its report where that is."""
        spawned = self._parent.log.fold(ChildRecords).children.get(report.child)
        if not (spawned and spawned.worktree):
            return report
        kept = await lifecycle.keep_for_child(spawned.worktree, spawned.name, self._parent)
        text = f"{report.text}\n\n{kept.note}"
        elsewhere = encodable(" ".join(kept.remarks)) or None
        return replace(report, text=text, told=False, branch=encodable(kept.branch), elsewhere=elsewhere)

    def _record(self, report: Reported) -> None:
        self._parent.append(report)
        if waited_for := self._reported.pop(report.child, None):
            waited_for.set()
        self.changed.fire()

    async def _unload(self, child: Agent) -> None:
        name = child.log.header.id
        try:
            await child.close()
        finally:
            if self._parent.log.fold(Spend).children.get(name) != child.bill:
                self._parent.append(Tallied(name, child.bill))
            del self._parent.children[name], self._watchers[name]
            self.changed.fire()

    def _operation_ended(self, task: asyncio.Task[Any]) -> None:
        self._operations.discard(task)
        self.changed.fire()
        if not task.cancelled():
            task.exception()  # its caller has it, or is gone
