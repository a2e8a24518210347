"""A parent's side: the commands behind `rlm`, and the answers that no cell has taken."""

import asyncio
import contextlib
import itertools
from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta

from whorl.agent.agent import Agent
from whorl.agent.commands import command
from whorl.agent.feature import Feature, Proposal
from whorl.agent.inbox import Queue, queued
from whorl.agent.limits import Place
from whorl.agent.turn import Turn
from whorl.errors import UsageError, WhorlError, suggest
from whorl.features.family import assignment, worktrees
from whorl.features.family.maps import MapEnded, MapStarted, OpenMaps, cut_short
from whorl.features.family.registry import Deleted, Registry, Reported, Spawned, Taken, answer_key
from whorl.features.family.spawning import Order, Spawner
from whorl.features.family.volleys import sender_of
from whorl.features.family.wards import Wards
from whorl.kernel.wires import CAN_ADOPT
from whorl.log.entries import Halt, Input, Notice
from whorl.log.store import folder_of
from whorl.messages import Text
from whorl.models.tokens import CHARACTERS_PER_TOKEN
from whorl.tasks import Tally, in_turns, unless
from whorl.text import clip_middle, listed

# While other children are at work, a parent at rest is woken only after a lull, so that one turn hears many.
_LULL, _LONGEST_HOLD = 1.5, 15.0
_MOST_ANSWERS_A_TURN = 100
_ANSWERS_SHARE = 0.2
_CARRIED = 30


class Children(Feature):
    guide = (
        "`h = await rlm(task, name=None, variables=None)` starts a sub-agent with its own context and "
        "kernel, and `await h.result()` gives its answer; `await rlm.map(tasks)` runs many. Delegate "
        "independent or bulky work, with a task that stands alone. Answers that you do not take come as "
        'messages after you end your turn. `agent_message.send(text, "child", name)` steers one.'
    )
    folds = (Registry, OpenMaps)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self.wards = Wards(agent)
        self._spawner, self._maps = Spawner(agent, self.wards), Tally()
        self._fork_numbers = itertools.count(1)
        # Any that are open went down with an earlier host.
        for number, lost in list(agent.log.fold(OpenMaps).maps.items()):
            news = [queued(cut_short(lost.tasks, lost.unstarted), "kernel")] if lost.unstarted else []
            agent.log.append(*news, MapEnded(number))

    @property
    def has_background_work(self) -> bool:
        return bool(self._maps or self.wards.has_errands or (self._registry.at_work and self.agent.is_awake))

    @property
    def _registry(self) -> Registry:
        return self.agent.log.fold(Registry)

    async def background(self) -> None:
        await in_turns(
            list(self._registry.at_work), lambda child: self.wards.surely(self.wards.resume(child)), 8
        )

    async def at_rest(self) -> Proposal:
        await self._lull()
        if any(each.source == "user" for each in self.agent.log.fold(Queue).waiting.values()):
            return ()  # the user comes first
        if not (reports := list(itertools.islice(self._registry.undelivered.values(), _MOST_ANSWERS_A_TURN))):
            return ()
        room = int(self.agent.calls.window * _ANSWERS_SHARE) * CHARACTERS_PER_TOKEN
        return [self._as_message(each, max(200, min(16_000, room // len(reports)))) for each in reports]

    async def settle(self, final: bool) -> None:
        while not self.agent.log.fold(Turn).halt and self.agent.is_awake:
            await self._maps.none_left()
            if not (self._registry.at_work or self.agent.children):  # one may still be unloading
                return
            await self.wards.changed.next()

    async def interrupted(self) -> None:
        await self._maps.cancel()
        # Again and again, since one may be starting or waking another as it is stopped.
        while self._registry.at_work or self.wards.has_errands:
            if self.agent.log.fold(Turn).halt is None:
                self.agent.append(Halt("interrupted", "Interrupted."))
            await self.wards.errands_done()
            stopping = (
                self.wards.surely(self.wards.interrupt(child)) for child in list(self._registry.at_work)
            )
            await asyncio.gather(*stopping)

    async def close(self) -> None:
        await self._maps.cancel()
        await self.wards.close()
        self.kernel_ended()

    def kernel_ended(self) -> None:
        while self._spawner.forks:
            self._spawner.forks.popitem()[1].close()

    async def carry_over(self) -> Sequence[str]:
        registry = self._registry
        ids = list(dict.fromkeys((*registry.at_work, *reversed(registry.children))))
        rows = [f"{registry.children[each].name} ({registry.status(each)})" for each in ids[:_CARRIED]]
        listing = f"Sub-agents, whose handles rlm.list_subagents() gives: {listed(rows, len(ids))}"
        return [listing] if rows else ()

    def find(self, reference: str) -> Spawned:
        registry = self._registry
        if found := registry.children.get(registry.ids.get(reference, reference)):
            return found
        hint = suggest(reference, registry.ids) or " rlm.list_subagents() lists them."
        raise UsageError(f"You have no sub-agent {reference!r}.{hint}")

    @command("children.store", hidden=True)
    async def store(self, parcel: bytes) -> str:
        return await self.agent.write(lambda: assignment.store(self.agent.log.folder, parcel))

    @command("children.may_fork", hidden=True)
    async def may_fork(self, orders: list[Order]) -> bool:
        """Raises for orders that would be refused, which would strand their fork."""
        await self._spawner.vet(orders)
        return CAN_ADOPT and self.agent.settings.fork_kernels

    @command("children.adopt", hidden=True)
    async def adopt(self) -> int:
        assert self.agent.cells.kernel
        self._spawner.forks[number := next(self._fork_numbers)] = self.agent.cells.kernel.receive_fork()
        return number

    @command("children.spawn", hidden=True)
    async def spawn(self, order: Order) -> dict[str, Any]:
        try:
            (vetted,) = await self._spawner.vet([order])
            with self._maps.this_task():
                place = await self._place_for(vetted)
            return self._handle(await self._spawn(vetted, place))
        finally:
            self._spawner.release([order])

    @command("children.map", hidden=True)
    async def map(self, orders: list[Order], concurrency: Annotated[int, Meta(ge=1)]) -> list[dict[str, Any]]:
        unstarted = set(range(len(orders)))
        (started,) = self.agent.append(MapStarted(len(orders)))

        async def one(index: int) -> dict[str, Any]:
            place = await self._place_for(vetted[index])
            unstarted.remove(index)
            try:
                return await self._outcome(await self._spawn(vetted[index], place, (started.id, index)))
            except (WhorlError, OSError) as error:
                return {"status": "failed", "text": str(error), "handle": None}

        try:
            with self._maps.this_task():
                vetted = await self._spawner.vet(orders)
                return await in_turns(range(len(orders)), one, concurrency)
        except asyncio.CancelledError:
            if unstarted:
                self.agent.append(Notice("kernel", cut_short(len(orders), unstarted)))
            raise
        finally:
            self.agent.append(MapEnded(started.id))
            self._spawner.release(orders)

    @command("children.result", hidden=True)
    async def result(self, child: str, timeout: Annotated[float, Meta(ge=0)] | None) -> dict[str, Any] | None:
        spawned = self.find(child)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self.wards.rested(spawned.child)
            return await self._outcome(spawned)
        return None

    @command("children.taken", hidden=True)
    async def taken(self, answers: dict[str, int]) -> None:
        if any(answer_key(*each) in self._registry.undelivered for each in answers.items()):
            self.agent.append(Taken(answers, self.agent.log.fold(Turn).started))

    @command("children.status", hidden=True)
    async def status(self, child: str) -> str:
        return self._registry.status(self.find(child).child)

    @command("children.list", hidden=True)
    async def handles(self) -> list[dict[str, Any]]:
        return [self._handle(each) for each in self._registry.children.values()]

    @command("children.interrupt", hidden=True)
    async def interrupt(self, child: str) -> None:
        child = self.find(child).child
        await self.wards.surely(self.wards.interrupt(child))
        if (report := self._registry.reports.get(child)) and report.status == "interrupted":
            await self.taken({child: report.upto})

    @command("children.delete", hidden=True)
    async def delete(self, child: str) -> None:
        spawned = self.find(child)
        while spawned.child in self._registry.children:
            await self.wards.surely(self.wards.interrupt(spawned.child))
            async with self.wards.lock(spawned.child):
                if spawned.child not in self._registry.at_work:  # or a sibling has woken it again
                    self.agent.append(Deleted(spawned.child))
        if spawned.worktree:
            with contextlib.suppress(WhorlError):
                await worktrees.remove(spawned.worktree, await self.agent.cells.describe())

    @command("children.diff", hidden=True)
    async def diff(self, child: str) -> str:
        if (worktree := self.find(child).worktree) is None:
            raise UsageError("Only a sub-agent that was started with worktree=True has a diff of its own.")
        return await worktrees.diff(worktree, await self.agent.cells.describe())

    @command("rlm.find_models", kernel=True)
    async def find_models(self, query: str = "") -> list[dict[str, Any]]:
        """Models for rlm(model=) and llm_query(model=), with windows and prices per million tokens."""
        offers = [each for each in await self.agent.models.search(query) if each.ready]
        return [{"name": o.name, "context_window": o.context_window, "price": o.price} for o in offers[:50]]

    async def _place_for(self, order: Order) -> Place | None:
        """A fork is a live kernel from the start, so it queues now. Any other queues at its first cell."""
        return await self.agent.limits.place(self.agent.depth + 1) if order.fork else None

    async def _spawn(self, order: Order, place: Place | None, task: tuple[int, int] | None = None) -> Spawned:
        try:
            return await self.wards.surely(self._spawner.spawn(order, place, task))
        except Exception:
            if place:  # the errand may not have begun
                place.release()
            raise

    async def _report(self, child: str) -> Reported:
        if (receipt := self._registry.reports.get(child)) is None:
            return Reported(child, 0, "failed", "It was deleted.")
        if waiting := self._registry.undelivered.get(answer_key(child, receipt.upto)):
            return waiting
        report = await asyncio.to_thread(self.agent.log.read, receipt.entry)
        if not isinstance(report, Reported):
            return Reported(
                child, receipt.upto, "failed", "The line of the log that has its answer is damaged."
            )
        return report

    async def _outcome(self, spawned: Spawned) -> dict[str, Any]:
        await self.wards.rested(spawned.child)
        report = await self._report(spawned.child)
        await self.agent.log.sync()
        file = report.parcel and folder_of(self.wards.path(spawned.child)) / report.parcel
        return {
            "status": report.status,
            "text": report.text if report.status == "finished" else f"{spawned.name}: {report.text}",
            "parcel": await asyncio.to_thread(file.read_bytes) if file else None,
            "json": report.json,
            "upto": report.upto,
            "handle": self._handle(spawned),
        }

    def _handle(self, spawned: Spawned) -> dict[str, Any]:
        return {
            "rlm_child_id": spawned.child,
            "name": spawned.name,
            "session_dir": str(folder_of(self.wards.path(spawned.child))),
            "model": spawned.model,
            "cwd": spawned.cwd,
            "branch": spawned.worktree.branch if spawned.worktree else None,
        }

    def _as_message(self, report: Reported, limit: int) -> Input:
        name, text = self._registry.children[report.child].name, clip_middle(report.text, limit)
        heading = (
            "Its answer" if report.status == "finished" else f"It ended without an answer ({report.status})"
        )
        if report.parcel or text != report.text:
            heading += ", which its handle's .result() gives whole"
        return Input((Text(f"{heading}:\n{text}"),), f"child {name}", answer_key(report.child, report.upto))

    async def _lull(self) -> None:
        agent, registry = self.agent, self._registry
        while True:
            waiting = agent.log.fold(Queue).waiting.values()
            senders = {sender_of(each.key) for each in waiting}
            if not senders <= registry.children.keys():  # somebody else is waiting too
                return
            times = [each.time for each in (*waiting, *registry.undelivered.values())]
            if not (times and (self._maps or registry.at_work.keys() - senders)):
                return
            if (until := min(max(times) + _LULL, min(times) + _LONGEST_HOLD)) <= agent.clock.now():
                return
            await unless(self.wards.changed.next(), agent.clock.sleep_until(until))
