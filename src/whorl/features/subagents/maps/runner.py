"""Running `rlm.map`. The host runs each map from its stored plan, so that it needs no cell or kernel."""

import asyncio
import contextlib
from collections import Counter

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.inbox import queued
from whorl.agent.turn import Turn
from whorl.core import moved_folders
from whorl.core.errors import UsageError, WhorlError
from whorl.core.log.entries import Notice
from whorl.core.log.transcript import code_of
from whorl.core.tasks import in_turns, stop
from whorl.features.subagents import answers
from whorl.features.subagents.answers import Outcome
from whorl.features.subagents.child_records import ChildRecords
from whorl.features.subagents.loaded_children import LoadedChildren
from whorl.features.subagents.maps import notices, plan_files
from whorl.features.subagents.maps.plan_files import Call, Plan
from whorl.features.subagents.maps.state import MapChanged, MapEnded, Maps, MapStarted, Task, TaskRefused
from whorl.features.subagents.spawning import Order, Spawner


class MapRunner:
    """Starts a parent's maps, sees their tasks through, and gives their answers."""

    def __init__(self, parent: Agent, loaded: LoadedChildren, spawner: Spawner) -> None:
        self._parent = parent
        self._loaded = loaded
        self._spawner = spawner
        self._runs: dict[int, asyncio.Task[None]] = {}
        self.forks: set[int] = set()
        """The numbers of the forks that running maps need, and that so outlive the parent's kernel."""
        self._waiters = Counter[int]()
        self._joined: set[int] = set()
        """The orphaned maps that a repeated call has taken over."""
        self._warned: set[int] = set()
        """The orphaned maps for which a similar call has been refused."""

    @property
    def _maps(self) -> Maps:
        return self._parent.log.fold(Maps)

    async def start(self, orders: list[Order], concurrency: int) -> tuple[int, bool]:
        """Start a map and make it durable. Return its number, and whether it is an earlier call's."""
        parent = self._parent
        cells = parent.log.fold(Turn).calls
        code = code_of(cells[0]) if cells else ""
        call = await asyncio.to_thread(plan_files.identify, orders, parent.cwd, code)
        with contextlib.ExitStack() as undo:
            undo.callback(self._spawner.release, orders)
            if earlier := await self._same_as(call):
                return earlier, True
            orders = await self._spawner.validate(orders)
            if fork := self._spawner.fork_of(orders):
                saved = await plan_files.save_variables(parent, fork)
                orders = [replace(order, snapshot=saved) if order.fork else order for order in orders]
            plan = Plan(orders, concurrency, call)
            name = await parent.write(lambda: plan_files.write(parent.log.folder, plan))
            (started,) = parent.append(MapStarted(len(orders), name))
            self._launch(started.id, plan)
            undo.pop_all()
        await parent.log.sync()
        return started.id, False

    def resume(self) -> None:
        """Go on with the maps that were running when the agent was last loaded."""
        for number in self._maps.running:
            if number not in self._runs:
                self._launch(number, None)

    async def result(self, number: int) -> list[Outcome]:
        """Wait for a map's end, and give each task's outcome."""
        if number not in self._maps.maps:
            known = ", ".join(map(str, list(self._maps.maps)[-10:])) or "none"
            raise UsageError(f"You have no map {number}. The numbers of your latest are: {known}.")
        self._waiters[number] += 1
        try:
            while number in self._maps.running:
                await self._loaded.changed.next()
            return [await self._outcome(task) for task in self._maps.maps[number].tasks]
        except asyncio.CancelledError:
            self.orphan(number)
            raise
        finally:
            self._waiters -= Counter([number])

    def orphan(self, *numbers: int) -> None:
        """Record that the cells which were to get these maps' answers are lost."""
        for number in numbers:
            self._joined.discard(number)
            lost = self._maps.maps[number]
            if number in self._maps.owed and (lost.is_taken or not lost.is_orphaned):
                self._parent.log.append(MapChanged(number, "orphaned"))

    async def stop(self) -> None:
        """End every map for good, and tell the model what was left."""
        await self.close()
        await self._loaded.operations_done()  # one may be starting a task
        for number in list(self._maps.running):
            self._end_as_stopped(number)

    async def close(self) -> None:
        """Start no more tasks. The maps go on when the agent is next started."""
        await stop(*self._runs.values())

    def _launch(self, number: int, plan: Plan | None) -> None:
        orders = plan.orders if plan else []
        forks = {order.fork for order in orders if order.fork}
        self.forks |= forks

        def clean_up(_: object) -> None:
            del self._runs[number]
            self.forks -= forks
            self._spawner.release(orders)

        self._runs[number] = asyncio.create_task(self._run(number, plan))
        self._runs[number].add_done_callback(clean_up)

    async def _run(self, number: int, plan: Plan | None) -> None:
        state = self._maps.maps[number]
        try:
            plan = plan or await self._stored_plan(state.plan)
        except WhorlError as error:
            waiting = [index for index, task in enumerate(state.tasks) if task.is_waiting]
            self._parent.append(*(TaskRefused(number, index, str(error)) for index in waiting))
        orders = plan.orders if plan else []

        async def run_task(index: int) -> None:
            task = state.tasks[index]
            if task.is_waiting and self._parent.is_awake and not state.is_stopped:
                await self._spawn(number, index, orders[index])
            if task.child:
                await self._loaded.until_stopped(task.child)

        # Children that were already at work come first, since they count against the concurrency.
        indices = sorted(range(len(state.tasks)), key=lambda index: state.tasks[index].is_waiting)
        with self._spawner.reserving(orders):
            await in_turns(indices, run_task, plan.concurrency if plan else 1)
        if state.is_stopped:
            self._end_as_stopped(number)
        elif not any(task.is_waiting for task in state.tasks):
            self._end(number)

    async def _stored_plan(self, name: str | None) -> Plan:
        """Read a plan, and point its tasks at where their directories are now."""
        parent = self._parent
        plan = await asyncio.to_thread(plan_files.read, parent.log.folder, name)
        orders = [replace(order, cwd=moved_folders.follow(order.cwd, parent.moves)) for order in plan.orders]
        return replace(plan, orders=orders)

    async def _spawn(self, number: int, index: int, order: Order) -> None:
        try:
            await self._spawner.spawn(order, (number, index))
        except Exception as error:
            # While the agent unloads, that alone may be the cause, so the task waits for the next start.
            if self._parent.is_awake and self._maps.maps[number].tasks[index].is_waiting:
                self._parent.append(TaskRefused(number, index, self._parent.explain(error)))

    def _end(self, number: int) -> None:
        state = self._maps.maps[number]
        if state.is_orphaned and not self._waiters[number]:
            news = queued(notices.ending(number, state), "kernel")
            self._parent.append(news, MapChanged(number, "told"))
        self._parent.append(MapEnded(number))
        self._loaded.changed.fire()

    def _end_as_stopped(self, number: int) -> None:
        text = notices.stopping(number, self._maps.maps[number], self._parent.log.fold(ChildRecords))
        self._parent.append(Notice("kernel", text), MapEnded(number, stopped=True))
        self._loaded.changed.fire()

    async def _outcome(self, task: Task) -> Outcome:
        if task.child is None:
            return answers.failure(task.refusal or "The map was stopped before this task had started.")
        if not task.report:
            await self._loaded.until_stopped(task.child)
        records = self._parent.log.fold(ChildRecords)
        try:
            spawned = records.children.get(task.child) or records.deleted[task.child]
            return await answers.outcome(self._parent, spawned, task.report)
        except OSError as error:
            return answers.failure(f"Its answer cannot be read: {error}")

    async def _same_as(self, call: Call) -> int | None:
        """Return the orphaned map that a call repeats. Raises `UsageError`, once, if it resembles one."""
        maps = self._maps.maps
        calls: dict[int, Call] = {}
        for number in self._maps.orphaned:
            with contextlib.suppress(WhorlError):
                plan = await asyncio.to_thread(plan_files.read, self._parent.log.folder, maps[number].plan)
                calls[number] = plan.call
        free = {
            number: earlier
            for number, earlier in sorted(calls.items())
            if number not in self._joined and not maps[number].is_taken
        }
        for number, earlier in free.items():
            if earlier == call:
                self._joined.add(number)
                return number
        tasks = set(call.tasks)
        alike = [number for number, earlier in free.items() if tasks.intersection(earlier.tasks)]
        if not self._warned.issuperset(alike):
            self._warned.update(alike)
            raise UsageError(notices.refusal(alike))
        return None
