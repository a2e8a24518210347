"""A sub-agent's own side: the task and variables that it was given, and the answer that it owes."""

import asyncio
import json
import os
from collections.abc import Sequence
from pathlib import Path

from whorl.agent import schemas
from whorl.agent.agent import Agent
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.interfaces import SavedVariables
from whorl.agent.roles import AccessRole, KernelRole, LifecycleRole, Proposal, TurnRole
from whorl.agent.subagent_spec import SubagentSpec
from whorl.agent.turn import Turn
from whorl.core import files
from whorl.core.budget import Budget, Spending
from whorl.core.errors import OverBudget, UsageError
from whorl.core.log.entries import Entry, Halt, Input
from whorl.core.log.fold import Fold
from whorl.core.messages import Text
from whorl.core.tasks import Tally
from whorl.features.subagents import stubs
from whorl.features.subagents.child_records import ChildRecords
from whorl.kernel.process import Kernel
from whorl.kernel.store import Store, number_of
from whorl.kernel.zygote import KernelError

_SOURCE = "schema"
_RETRIES = 2
_RECEIVE = "whorl.features.subagents.in_kernel.payloads:receive"
_TIME_TO_LOAD = 600
_ROLE = (
    "You are the sub-agent {name!r}. Your user is the agent that started you, and it sees only your final "
    "message, so make that complete. To answer with a Python object instead, call `rlm.reply(obj)` and end "
    "your turn. Other agents may be changing files beside you: keep to your task."
)
_FROM_CALL = "Your variables come from a copy that was saved when your parent gave you the task."
_FROM_SNAPSHOT = (
    "The fork of your parent's kernel was lost before you had saved it, so these are its variables as of its "
    "latest finished cell, and may differ from those that it meant you to have."
)


class Assigned(Entry, frozen=True, tag="assigned"):
    """What a sub-agent was given with its task."""

    parcels: tuple[str, ...] = ()
    """Files of variables, in the parent's folder."""
    schema: schemas.Schema | None = None
    forked: bool = False
    spec: SubagentSpec | None = None
    snapshot: str | None = None
    """The folder, in the parent's, that has the variables which it inherits."""

    forks = False


class Replied(Entry, frozen=True, tag="replied"):
    """The value that a cell gave `rlm.reply`, or an answer in words that fits the schema."""

    shown: str
    parcel: str | None = None
    json: str | None = None

    forks = False
    is_taken_from_attempts = True


class AssignedTask(Fold):
    """The task that an agent was given, and its reply so far."""

    whole_file = True

    assigned: Assigned | None = None
    reply: Replied | None = None
    retries: int = 0

    @property
    def schema(self) -> schemas.Schema | None:
        return self.assigned.schema if self.assigned else None

    @property
    def spec(self) -> SubagentSpec | None:
        return self.assigned.spec if self.assigned else None

    def apply(self, entry: Entry) -> None:
        match entry:
            case Assigned():
                self.assigned = entry
                self.reply = None
            case Replied():
                self.reply = entry
            case Input(source="user"):
                self.retries = 0
            case Input() if entry.source == _SOURCE:
                self.retries += 1


class Inheritance(Feature, KernelRole, LifecycleRole):
    """Keeps the variables that a sub-agent inherits, in case its fork of the parent's kernel is lost."""

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._saving = Tally()

    async def background(self) -> None:
        """Save a new fork at once, unless its map has saved the same variables."""
        cells = self.agent.cells
        assigned = self.agent.log.fold(AssignedTask).assigned
        if cells.inherited is None or (assigned and assigned.snapshot):
            return
        with self._saving.this_task():
            async with cells.lock:
                await cells.ready()
            await self.agent.feature(SavedVariables).persist()

    async def settle(self, final: bool) -> None:
        await self._saving.none_left()

    async def prepare_kernel(self, kernel: Kernel, fresh: bool) -> str | None:
        assigned = self.agent.log.fold(AssignedTask).assigned
        if not (fresh and self.agent.parent and assigned and assigned.forked):
            return None
        theirs = Store(self.agent.parent.log.folder / (assigned.snapshot or "kernel"))
        ours = self.agent.log.folder / "kernel"
        if self.agent.cells.is_inherited or any(ours.glob("*.snapshot*")):
            return None
        if assigned.snapshot:
            numbers = [number_of(path) for _, path in await asyncio.to_thread(theirs.snapshots)]
        else:  # after a rewind, the newest snapshot is of the branch that was left
            numbers = await self.agent.parent.feature(SavedVariables).latest_states()
        await asyncio.to_thread(Store(ours).start_from, theirs, numbers)
        return _FROM_CALL if assigned.snapshot else _FROM_SNAPSHOT


class ChildSide(Feature, TurnRole, KernelRole, AccessRole):
    """Tells a sub-agent its role, loads its variables, and holds it to its limits and schema."""

    folds = (AssignedTask,)

    @property
    def _schema(self) -> schemas.Schema | None:
        """The schema that its answer must fit. None once the first answer has been given."""
        parent = self.agent.parent
        has_answered = parent and self.agent.log.header.id in parent.log.fold(ChildRecords).answered
        return None if has_answered else self.agent.log.fold(AssignedTask).schema

    def forbids_call(self, model: str) -> OverBudget | None:
        spec = self.agent.log.fold(AssignedTask).spec
        if not (spec and spec.limits):
            return None
        limits = spec.limits
        if limits.max_cost and not self.agent.models.is_priced(model):
            return OverBudget(f"The spec {spec.id!r} has a max_cost, and the price of {model} is unknown.")
        budget = Budget(turns=limits.max_turns, tokens=limits.max_tokens, cost=limits.max_cost)
        if meter := budget.reached(Spending.of(self.agent.bill)):
            text = f"Stopped by the max_{meter.resource} of the spec {spec.id!r}: {meter.limit:,} used."
            return OverBudget(text, halt_cause=meter.resource)
        return None

    def forbids_writing(self) -> bool:
        spec = self.agent.log.fold(AssignedTask).spec
        return bool(spec and spec.read_only)

    async def preamble(self) -> Sequence[str]:
        if self.agent.is_attempt:  # it keeps its session's prompt
            return ()
        sections = []
        if lineage := self.agent.log.header.lineage:
            sections.append(_ROLE.format(name=lineage.name))
        if spec := self.agent.log.fold(AssignedTask).spec:
            sections.append(f"# Your role: {spec.title}\n{spec.content}")
        if self.agent.depth >= self.agent.settings.max_depth:
            sections.append("You cannot start sub-agents.")
        return sections

    async def prepare_kernel(self, kernel: Kernel, fresh: bool) -> str | None:
        assigned = self.agent.log.fold(AssignedTask).assigned
        notes = []
        # If it has a snapshot of its own, that has newer values of these variables.
        if not (fresh and self.agent.parent and assigned) or self.agent.cells.as_of:
            return None
        for name in assigned.parcels:
            try:
                with (self.agent.parent.log.folder / name).open("rb") as file:
                    failures = await kernel.invoke(_RECEIVE, {}, _TIME_TO_LOAD, [file.fileno()])
                notes += [f"`{variable}` could not be loaded: {why}." for variable, why in failures.items()]
            except (KernelError, OSError) as error:
                notes.append(f"Your parent's variables could not be loaded: {error}.")
        return " ".join(notes) or None

    async def before_request(self) -> Proposal:
        """Hold an attempt to the schema of the answer that its session owes."""
        if not self.agent.is_attempt or self.agent.log.fold(AssignedTask).assigned:
            return ()
        session = self.agent.root.log
        schema = session.fold(AssignedTask).schema
        return () if schema is None or session.fold(Turn).calls else [Assigned(schema=schema)]

    async def at_rest(self) -> Proposal:
        """Hold the first answer to its schema, once nothing else is outstanding."""
        task = self.agent.log.fold(AssignedTask)
        if task.schema is None or task.reply or self.agent.log.fold(ChildRecords).at_work:
            return ()
        text = self.agent.log.fold(Turn).answer or ""
        encoded = schemas.json_in(text)
        problem = await asyncio.to_thread(schemas.problem, task.schema, encoded)
        if problem is None:
            return [Replied(text, json=encoded)]
        if self.agent.has_background_work:  # it may be waiting for a job
            return ()
        if task.retries >= _RETRIES:
            return [Halt("failed", f"Its answer does not fit the schema: {problem}.", "schema")]
        advice = f"Call rlm.reply(obj) with a value that fits {json.dumps(task.schema)}"
        return [Input((Text(f"Your answer does not fit the schema: {problem}. {advice}"),), _SOURCE)]

    @command(stubs.has_schema, hidden=True)
    async def has_schema(self) -> bool:
        return self._schema is not None

    @command(stubs.reply, hidden=True)
    async def reply(self, payload: bytes, shown: str, as_json: bytes | None) -> None:
        agent = self.agent
        schema = self._schema
        answers_user = agent.parent is None or agent.is_attempt
        if answers_user and schema is None:
            raise UsageError("Only a sub-agent can rlm.reply. Answer the user in words.")
        if schema is not None:
            problem: str | None = "it is not plain data"
            if as_json:
                problem = await asyncio.to_thread(schemas.problem, schema, as_json)
            if problem:
                raise UsageError(f"The reply does not fit the schema: {problem}. It is {json.dumps(schema)}")
        name = await agent.write(lambda: store(agent.log.folder, payload))
        agent.append(Replied(shown, name, as_json.decode() if as_json and answers_user else None))
        await agent.log.sync()


def store(folder: Path, payload: bytes) -> str:
    """Write pickled values under `folder`, and return their path from it. The host never opens a pickle."""
    (folder / "parcels").mkdir(mode=0o700, parents=True, exist_ok=True)
    name = f"parcels/{os.urandom(8).hex()}"
    files.replace(folder / name, payload)
    return name
