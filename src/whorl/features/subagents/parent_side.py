"""A parent's side: the commands behind `rlm`, and delivering the answers that no cell has taken."""

import asyncio
import contextlib
import itertools
import shlex
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, TypeVar

from msgspec import Meta
from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.inbox import Queue
from whorl.agent.interfaces import Answer, Subagents, Worktrees
from whorl.agent.roles import KernelRole, LifecycleRole, Proposal, TurnRole
from whorl.agent.subagent_spec import SubagentSpec
from whorl.agent.turn import Turn
from whorl.client import items
from whorl.core.errors import UsageError, suggest
from whorl.core.log.entries import Entry, Halt, Input, Sender
from whorl.core.messages import Text, text_of
from whorl.core.tasks import Tally, in_turns, unless
from whorl.core.text import clip_middle, encodable, listed
from whorl.features.subagents import answers, child_side, stubs
from whorl.features.subagents.answers import Outcome
from whorl.features.subagents.child_records import ChildRecords, Deleted, Reported, Spawned, Taken, answer_key
from whorl.features.subagents.loaded_children import LoadedChildren
from whorl.features.subagents.maps import notices
from whorl.features.subagents.maps.runner import MapRunner
from whorl.features.subagents.maps.state import MapChanged, Maps
from whorl.features.subagents.spawning import FeatureOrder, Order, Spawner
from whorl.kernel.connections import CAN_ADOPT
from whorl.models.tokens import CHARACTERS_PER_TOKEN
from whorl.safety.worktrees import lifecycle

T = TypeVar("T")

# While other children are at work, a parent at rest is woken only after a pause, so that one turn hears many.
_QUIET_SECONDS = 1.5
_LONGEST_HOLD = 15.0
_MOST_ANSWERS_A_TURN = 100
_ANSWERS_SHARE = 0.2
_SHORTEST_ANSWER = 200
_LONGEST_ANSWER = 16_000
_RESUMED_AT_ONCE = 8
_MOST_CARRIED = 30


class ParentSide(Feature, TurnRole, KernelRole, LifecycleRole, Subagents, Worktrees):
    """Starts, stops and deletes an agent's sub-agents, and gives it their answers."""

    kernel_code = {"whorl.features.subagents.in_kernel.rlm": ("rlm", "ChildFailed")}
    guide = (
        "`h = await rlm(task, name=None, variables=None)` starts a sub-agent with its own context and "
        "kernel, and `await h.result()` gives its answer; `await rlm.map(tasks)` runs many. Delegate "
        "independent or bulky work, with a task that stands alone. Answers that you do not take come as "
        'messages after you end your turn. `agent_message.send(text, "child", name)` steers one.'
    )
    folds = (ChildRecords, Maps)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self.loaded = LoadedChildren(agent)
        self._spawner = Spawner(agent, self.loaded)
        self._map_runner = MapRunner(agent, self.loaded, self._spawner)
        self._starting = Tally()
        self._fork_numbers = itertools.count(1)
        self._map_runner.orphan(*self._maps.owed)  # their callers went with an earlier kernel

    @staticmethod
    def item_for(entry: Entry) -> items.Item | None:
        match entry:
            case Spawned():
                return items.Spawn(entry.name, entry.child)
            case Reported():
                title = f"A sub-agent reports: {entry.status}"
                return items.Event("agent", title, entry.text, "record", child=entry.child)
            case Input(sender=Sender(kind="answer") as sender):
                _heading, _, answer = text_of(entry.content).partition("\n")
                return items.Event("agent", f"{sender.name} answers", answer, "transcript")
            case Input(sender=Sender(role="child" | "sibling") as sender):
                return items.Event("agent", f"{sender.name} says", text_of(entry.content), "transcript")
        return None

    @property
    def has_background_work(self) -> bool:
        is_waiting = self.has_delegated and self.agent.is_awake
        return bool(self._starting or self.loaded.has_operations or is_waiting)

    @property
    def has_delegated(self) -> bool:
        return bool(self._records.at_work or self._maps.running)

    @property
    def _records(self) -> ChildRecords:
        return self.agent.log.fold(ChildRecords)

    @property
    def _maps(self) -> Maps:
        return self.agent.log.fold(Maps)

    async def background(self) -> None:
        self._map_runner.resume()
        at_work = list(self._records.at_work)
        await in_turns(at_work, lambda id: self.loaded.shielded(self.loaded.resume(id)), _RESUMED_AT_ONCE)

    async def before_request(self) -> Proposal:
        return notices.untold(self._maps)

    async def at_rest(self) -> Proposal:
        await self._wait_for_batch()
        waiting = self.agent.log.fold(Queue).waiting
        if any(message.source == "user" for message in waiting.values()):
            return ()  # the user comes first
        reports = list(itertools.islice(self._records.undelivered.values(), _MOST_ANSWERS_A_TURN))
        if not reports:
            return () if self.has_background_work or waiting else notices.failures(self._maps)
        room = int(self.agent.calls.window * _ANSWERS_SHARE) * CHARACTERS_PER_TOKEN
        limit = max(_SHORTEST_ANSWER, min(_LONGEST_ANSWER, room // len(reports)))
        return [self._as_message(report, limit) for report in reports]

    def delays_outcome(self) -> bool:
        return self.has_background_work

    async def settle(self, final: bool) -> None:
        while not self.agent.log.fold(Turn).halt and self.agent.is_awake:
            await self._starting.none_left()
            is_unloading = bool(self.agent.children)
            if not (self.has_delegated or is_unloading):
                return
            await self.loaded.changed.next()

    async def interrupted(self) -> None:
        await self._starting.cancel()
        await self._map_runner.stop()
        # Again and again, since one may be starting or waking another as it is stopped.
        while self._records.at_work or self.loaded.has_operations:
            if self.agent.log.fold(Turn).halt is None:
                self.agent.append(Halt("interrupted", "Interrupted.", "interrupted"))
            await self.loaded.operations_done()
            await asyncio.gather(*map(self.stop_child, list(self._records.at_work)))

    async def close(self) -> None:
        await self._starting.cancel()
        await self._map_runner.close()
        await self.loaded.close()
        self._end_forks()

    def kernel_ended(self) -> None:
        self._end_forks()
        if self.agent.is_awake:
            self._map_runner.orphan(*self._maps.owed)

    async def carry_over(self) -> Sequence[str]:
        records = self._records
        ids = list(dict.fromkeys((*records.at_work, *reversed(records.children))))
        rows = [f"{records.children[child].name} ({records.status(child)})" for child in ids[:_MOST_CARRIED]]
        listing = f"Sub-agents, whose handles rlm.list_subagents() gives: {listed(rows, len(ids))}"
        return [listing, *notices.reminders(self._maps)] if rows else ()

    async def start(
        self,
        task: str,
        name: str | None = None,
        model: str | None = None,
        worktree: bool = False,
        role: SubagentSpec | None = None,
    ) -> str:
        spawned = await self._spawn(
            FeatureOrder(task, str(self.agent.cwd), name, model, worktree=worktree, role=role)
        )
        return spawned.child

    async def take_answer(self, child: str) -> Answer:
        await self.loaded.until_stopped(child)
        outcome = await answers.outcome(self.agent, self.find(child))
        await self.taken({child: outcome["upto"]})
        return Answer(outcome["status"], outcome["text"])

    async def call_on(self, child: str, errand: Callable[[Agent], Awaitable[T]]) -> T:
        return await self.loaded.shielded(self.loaded.call_on(child, errand))

    def find(self, reference: str) -> Spawned:
        records = self._records
        if found := records.children.get(records.ids.get(reference, reference)):
            return found
        hint = suggest(reference, records.ids) or " rlm.list_subagents() lists them."
        raise UsageError(f"You have no sub-agent {reference!r}.{hint}")

    async def stop_child(self, child: str) -> None:
        """Interrupt a sub-agent. Its report of that reaches the model as a message."""
        await self.loaded.shielded(self.loaded.interrupt(child))

    @command(stubs.store, hidden=True)
    async def store(self, payload: bytes) -> str:
        return await self.agent.write(lambda: child_side.store(self.agent.log.folder, payload))

    @command(stubs.may_fork, hidden=True)
    async def may_fork(self, orders: list[Order]) -> bool:
        """Return whether the kernel may fork for these orders. Raises for any that would be refused.

        Names are checked later, since a map that is called again has those of its own children.
        """
        await self._spawner.validate([replace(order, name=None) for order in orders])
        if self._spawner.has_read_only(orders):  # a fork would have this kernel's rights
            return False
        return CAN_ADOPT and self.agent.settings.fork_kernels

    @command(stubs.adopt, hidden=True)
    async def adopt(self) -> int:
        assert self.agent.cells.kernel
        number = next(self._fork_numbers)
        self._spawner.forks[number] = self.agent.cells.kernel.receive_fork()
        return number

    @command(stubs.spawn, hidden=True)
    async def spawn(self, order: Order) -> dict[str, Any]:
        return answers.handle(self.agent, await self._spawn(order))

    @command(stubs.start_map, hidden=True)
    async def map(self, orders: list[Order], concurrency: Annotated[int, Meta(ge=1)]) -> tuple[int, bool]:
        with self._starting.this_task():
            return await self._map_runner.start(orders, concurrency)

    @command(stubs.map_result, hidden=True)
    async def map_result(self, number: int) -> list[Outcome]:
        return await self._map_runner.result(number)

    @command(stubs.map_taken, hidden=True)
    async def map_taken(self, number: int) -> None:
        if number in self._maps.owed:
            self.agent.append(MapChanged(number, "taken"))

    @command(stubs.result, hidden=True)
    async def result(self, child: str, timeout: Annotated[float, Meta(ge=0)] | None) -> Outcome | None:
        spawned = self.find(child)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self.loaded.until_stopped(spawned.child)
            return await answers.outcome(self.agent, spawned)
        return None

    @command(stubs.taken, hidden=True)
    async def taken(self, answers: dict[str, int]) -> None:
        if any(answer_key(child, upto) in self._records.undelivered for child, upto in answers.items()):
            self.agent.append(Taken(answers, self.agent.log.fold(Turn).started))

    @command(stubs.status, hidden=True)
    async def status(self, child: str) -> str:
        return self._records.status(self.find(child).child)

    @command(stubs.list_children, hidden=True)
    async def handles(self) -> list[dict[str, Any]]:
        return [answers.handle(self.agent, spawned) for spawned in self._records.children.values()]

    @command(stubs.interrupt, hidden=True)
    async def interrupt(self, child: str) -> None:
        child = self.find(child).child
        await self.stop_child(child)
        report = self._records.reports.get(child)
        if report and report.status == "interrupted":
            await self.taken({child: report.upto})

    @command(stubs.delete, hidden=True)
    async def delete(self, child: str) -> str | None:
        """Delete a sub-agent, and return what the model has not yet been told of its worktree."""
        return await self.loaded.shielded(self._delete(self.find(child)))

    @command(stubs.branch, hidden=True)
    async def branch(self, child: str) -> str | None:
        return self._records.branches.get(child)

    @command(stubs.diff, hidden=True)
    async def diff(self, child: str) -> str:
        spawned = self.find(child)
        if spawned.worktree is None:
            raise UsageError("Only a sub-agent that was started with worktree=True has a diff of its own.")
        branch = None if spawned.child in self._records.at_work else await self.branch(spawned.child)
        return await lifecycle.diff(spawned.worktree, branch, await self.agent.cells.describe())

    @command("rlm.find_models", kernel=True)
    async def find_models(self, query: str = "") -> list[dict[str, Any]]:
        """Models for rlm(model=) and llm_query(model=), with windows and prices per million tokens.

        Example:
            print([model["name"] for model in rlm.find_models()])
        """
        offers = [offer for offer in await self.agent.models.search(query) if offer.ready]
        return [
            {"name": offer.name, "context_window": offer.context_window, "price": offer.price}
            for offer in offers[:50]
        ]

    async def _spawn(self, order: Order) -> Spawned:
        try:
            (validated,) = await self._spawner.validate([order])
            with self._starting.this_task():
                return await self._spawner.spawn(validated)
        finally:
            self._spawner.release([order])

    def _end_forks(self) -> None:
        for number in self._spawner.forks.keys() - self._map_runner.forks:
            self._spawner.forks.pop(number).close()

    async def _delete(self, spawned: Spawned) -> str | None:
        records = self._records
        while spawned.child in records.children:
            await self.loaded.interrupt(spawned.child)
            async with self.loaded.lock(spawned.child):
                # A sibling may have woken it again, or another call may have deleted it.
                if spawned.child in records.children and spawned.child not in records.at_work:
                    return await self._forget(spawned)
        return None

    async def _forget(self, spawned: Spawned) -> str | None:
        """Delete a child that is at rest, and remove its worktree if branches have all that is in it."""
        if spawned.worktree is None:
            self.agent.append(Deleted(spawned.child))
            return None
        records = self._records
        is_unheard = any(report.child == spawned.child for report in records.undelivered.values())
        # Again, since a job or the parent may have worked there since the child's report.
        kept = await lifecycle.keep_for_child(spawned.worktree, spawned.name, self.agent)
        has_moved = kept.branch != records.branches.get(spawned.child)
        self.agent.append(Deleted(spawned.child, encodable(kept.branch)))
        if not await lifecycle.remove(spawned.worktree, kept, await self.agent.cells.describe()):
            discard = shlex.join(["git", "worktree", "remove", "--force", spawned.worktree.root])
            kept.remarks.append(f"Its worktree was not removed. To discard what is only there: {discard}")
        return kept.note if is_unheard or has_moved or kept.remarks else None

    def _as_message(self, report: Reported, limit: int) -> Input:
        name = self._records.children[report.child].name
        text = clip_middle(report.text, limit)
        has_answered = report.status == "finished"
        heading = "Its answer" if has_answered else f"It ended without an answer ({report.status})"
        if report.parcel or text != report.text:
            heading += ", which its handle's .result() gives whole"
        sender = Sender(report.child, name, "child", "answer" if has_answered else "no_answer")
        return Input((Text(f"{heading}:\n{text}"),), f"child {name}", report.key, sender)

    async def _wait_for_batch(self) -> None:
        """Hold back sub-agents' messages while others are at work, so that one turn reads many."""
        records = self._records
        while True:
            waiting = self.agent.log.fold(Queue).waiting.values()
            senders = {message.sender.id if message.sender else "" for message in waiting}
            if not senders <= records.children.keys():  # somebody else is waiting too
                return
            times = [entry.time for entry in (*waiting, *records.undelivered.values())]
            more_may_come = self._starting or self._maps.running or records.at_work.keys() - senders
            if not (times and more_may_come):
                return
            until = min(max(times) + _QUIET_SECONDS, min(times) + _LONGEST_HOLD)
            if until <= self.agent.clock.now():
                return
            await unless(self.loaded.changed.next(), self.agent.clock.sleep_until(until))
