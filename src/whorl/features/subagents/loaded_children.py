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
from whorl.core.log.entries import Opened, Queued
from whorl.core.log.spend import Spend, Tallied
from whorl.core.log.store import Log
from whorl.core.tasks import Signal, stop
from whorl.core.text import scrub
from whorl.features.subagents.child_records import ChildRecords, Reported, Woken
from whorl.features.subagents.child_side import AssignedTask
from whorl.features.subagents.message_loops import MessageLoops
from whorl.features.subagents.worktrees import lifecycle

T = TypeVar("T")

_logger = logging.getLogger(__name__)


class LoadedChildren:
    def __init__(self, parent: Agent) -> None:
        self.changed, self._restarted = Signal(), Signal()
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

    def path(self, child: str) -> Path:
        return self._parent.root.log.folder / "agents" / f"{child}.jsonl"

    async def shielded(self, errand: Coroutine[Any, Any, T]) -> T:
        """To its end, even if the cell that asked for it dies: half of it would leave a log locked."""
        if self._closing:
            errand.close()
            raise WhorlError("The session is ending.")
        self._operations.add(task := asyncio.create_task(errand))
        task.add_done_callback(self._operation_ended)
        return await asyncio.shield(task)

    def adopt(self, log: Log) -> Agent:
        parent, name = self._parent, log.header.id
        assert log.header.lineage
        label, log.secrets = log.header.lineage.name, parent.log.secrets
        child = parent.children[name] = parent.child(log)

        def pass_on(event: Event) -> None:
            if isinstance(event, Status):
                parent.say(f"{label}: {event.text}")

        child.watchers.append(pass_on)
        self._watchers[name] = asyncio.create_task(self._watch_until_reported(child))
        return child

    def lock(self, child: str) -> asyncio.Lock:
        """While it is held, the child neither reports nor unloads."""
        return self._locks.setdefault(child, asyncio.Lock())

    async def resume(self, child: str) -> None:
        with contextlib.suppress(WhorlError):  # which has been reported as its failure
            async with self._locked_and_loaded(child, only_at_work=True) as agent:
                if agent:
                    agent.start()

    async def deliver(self, child: str, message: Queued) -> None:
        async def give(agent: Agent) -> None:
            agent.append(message)

        await self.call_on(child, give)

    async def call_on(self, child: str, errand: Callable[[Agent], Awaitable[T]]) -> T:
        """It is loaded if need be. If that gives it no work, it goes back to rest without a word."""
        async with self._locked_and_loaded(child) as agent:
            assert agent
            try:
                return await errand(agent)
            finally:
                agent.start()
                await agent.log.sync()

    async def interrupt(self, child: str) -> None:
        """Returns once it has reported."""
        with contextlib.suppress(WhorlError):
            async with self._locked_and_loaded(child, only_at_work=True) as agent:
                if agent:
                    await agent.interrupt(even_at_rest=True)
                    agent.start()
                    self._restarted.fire()
        await self.rested(child)

    async def rested(self, child: str) -> None:
        while child in self._parent.log.fold(ChildRecords).at_work:
            if self._closing:
                raise WhorlError("The session is ending.")
            await self._reported.setdefault(child, asyncio.Event()).wait()

    async def close(self) -> None:
        """Those at work go on when the parent is next started."""
        self._closing = True
        for waited_for in self._reported.values():
            waited_for.set()
        await self.operations_done()

        async def unload(name: str, child: Agent) -> None:
            async with self.lock(name):
                if name in self._parent.children:
                    await stop(self._watchers.get(name))
                    await self._unload(child)

        await asyncio.gather(*(unload(*each) for each in list(self._parent.children.items())))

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
                    log = await asyncio.to_thread(Log, self.path(child), parent.log.fold_kinds, parent.clock)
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
        """Returns with the child's lock in `locked`."""
        while True:
            await child.settled()
            await locked.enter_async_context(self.lock(child.log.header.id))
            if child.is_awake and not child.busy and not self._waits(child):
                return
            restarted = self._restarted.next()
            await locked.aclose()
            if not child.is_awake:  # it was paused, and is about to be closed or interrupted
                await restarted
            restarted.cancel()

    def _waits(self, child: Agent) -> bool:
        return child.feature(Subagents).has_delegated and child.log.fold(Turn).halt is None

    def _report(self, child: Agent) -> Reported:
        name, turn, records = child.log.header.id, child.log.fold(Turn), self._parent.log.fold(ChildRecords)
        since, reply = records.answered.get(name, 0), child.log.fold(AssignedTask).reply
        if turn.halt:
            report = Reported(name, turn.halt.id, turn.halt.reason, turn.halt.text)
        elif reply and reply.id > since:
            report = Reported(
                name, max(turn.last_reply, reply.id), "finished", reply.shown, reply.parcel, reply.json
            )
        elif child.log.fold(AssignedTask).schema is not None and not reply:
            report = Reported(name, turn.last_reply, "failed", "Its answer does not fit the schema.")
        else:
            told = child.log.fold(MessageLoops).told_parent > max(since, turn.last_cell)
            report = Reported(name, max(turn.last_reply, since), "finished", turn.answer or "", told=told)
        return report

    async def _with_its_work(self, report: Reported) -> Reported:
        """Keep what a child did in its worktree, however it ended, and add to its report where that is."""
        spawned = self._parent.log.fold(ChildRecords).children.get(report.child)
        if not (spawned and spawned.worktree):
            return report
        kept = await lifecycle.keep(spawned.worktree, spawned.name, self._parent)
        text, elsewhere = f"{report.text}\n\n{kept.note}", scrub(" ".join(kept.remarks)) or None
        return replace(report, text=text, told=False, branch=scrub(kept.branch), elsewhere=elsewhere)

    def _record(self, report: Reported) -> None:
        self._parent.append(report)
        if waited_for := self._reported.pop(report.child, None):
            waited_for.set()
        self.changed.fire()

    async def _unload(self, child: Agent) -> None:
        parent, name = self._parent, child.log.header.id
        try:
            await child.close()
        finally:
            if parent.log.fold(Spend).children.get(name) != child.bill:
                parent.append(Tallied(name, child.bill))
            del parent.children[name], self._watchers[name]
            self.changed.fire()

    def _operation_ended(self, task: asyncio.Task[Any]) -> None:
        self._operations.discard(task)
        self.changed.fire()
        if not task.cancelled():
            task.exception()  # its caller has it, or is gone
