"""Returning the conversation and the files to an earlier or a later entry, as `/undo` and `/redo` do."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.core.errors import UsageError
from whorl.core.log.entries import Entry, Input, Notice
from whorl.core.messages import words_of
from whorl.core.text import clip, count, encodable
from whorl.features.checkpoints import wording
from whorl.features.checkpoints.entries import Restored, Restoring
from whorl.features.checkpoints.folds import Prompt, Saved, Turns
from whorl.features.checkpoints.recorder import Recorder
from whorl.features.checkpoints.stores import Stores, explained
from whorl.features.checkpoints.workspace.errors import StoreError
from whorl.features.checkpoints.workspace.snapshot import Change, Snapshot
from whorl.features.checkpoints.workspace.steps import Step
from whorl.features.checkpoints.workspace.store import Store
from whorl.features.checkpoints.workspace.undoing import Plan

_SOURCE = "undo"
_UNDONE = (
    "The user took back a request with /undo: it is gone from this conversation, and so are its changes to "
    "files. The kernel was not rewound, so variables, imports and jobs may still reflect that work."
)


class Undoing:
    """Undoes and redoes turns. The log changes first, so that the files can follow after a crash."""

    def __init__(self, agent: Agent, stores: Stores, recorder: Recorder) -> None:
        self._agent = agent
        self._stores = stores
        self._recorder = recorder
        self._changing = asyncio.Lock()

    @property
    def is_unfinished(self) -> bool:
        return self._agent.log.fold(Saved).unfinished is not None

    async def undo(self) -> str:
        prompt = self._stores.last_turn()
        if prompt is None:
            raise UsageError("There is nothing to undo.")
        asked = await asyncio.to_thread(self._agent.log.read, prompt.id)
        with explained("Nothing was undone"):
            checkpoint, before = self._stores.checkpoint(prompt)
            store = self._stores.at(checkpoint.root)
            async with self._changing, self._recorder.holding_writes(store) as now:
                made = await self._steps_since(prompt, store, now)
                restoring = Restoring(str(store.root), old=now.id, prompt=prompt.id)
                planned = await store.plan_undo(now, made, before)
                report = await self._move(prompt.parent, restoring, *planned, [Notice(_SOURCE, _UNDONE)])
        words = " ".join(words_of(asked.content).split()) if isinstance(asked, Input) else ""
        return f'Took back "{clip(words, 80)}"; /redo returns to it. {report}'

    async def return_to(self, entry: int, entries: Sequence[Entry]) -> str:
        """Take back the steps that were not standing just after an entry, and make again those that were."""
        if await asyncio.to_thread(self._agent.log.read, entry) is None:
            raise UsageError(f"This session has no entry {entry}.")
        with explained("Nothing was changed"):
            self._check_is_recorded(entry)
            store = await self._stores.here()
            async with self._changing, self._recorder.holding_writes(store) as now:
                saved = self._agent.log.fold(Saved)
                present, wanted = set(saved.standing), set(saved.standing_after(entry))
                back = [step for step in saved.steps if step in present and step not in wanted]
                again = [step for step in saved.steps if step in wanted and step not in present]
                # To make a step again is to take back its reverse.
                made = [step.reversed() for step in reversed(await self._stores.steps(again, store))]
                made += await self._stores.steps(back, store)
                restoring = Restoring(
                    str(store.root),
                    old=now.id,
                    taken_back=tuple(step.id for step in back),
                    made_again=tuple(step.id for step in again),
                )
                _, snapshot = saved.snapshot_after(entry)
                planned = await store.plan_undo(now, made, snapshot)
                return await self._move(entry, restoring, *planned, entries)

    async def redo(self) -> str:
        undo = self._agent.log.fold(Turns).undo
        if undo is None:
            raise UsageError("There is nothing to redo. /redo follows /undo, with no turn in between.")
        restoring = replace(undo.files, old=undo.files.new, new=undo.files.old, redo=True)
        with explained("Nothing was redone"):
            plan = await self._plan_of(restoring)
            async with self._changing, self._recorder.holding_writes(self._stores.at(restoring.root)):
                await self._agent.rewind(undo.left, restoring)
                return f"Took back the undo. {await self._restore(restoring, plan)}"

    async def finish(self) -> None:
        """Go on with an undo or a redo that a crash cut short."""
        async with self._changing:
            if restoring := self._agent.log.fold(Saved).unfinished:
                name = "redo" if restoring.redo else "undo"
                self._agent.say(f"Finished the /{name} that was cut short. {await self._restore(restoring)}")

    def _check_is_recorded(self, entry: int) -> None:
        """Raise `StoreError` unless steps say what the session did in the turn of an entry, and since."""
        checkpoints = self._agent.log.fold(Saved).by_prompt
        its_turn = max((prompt for prompt in checkpoints if prompt <= entry), default=0)
        for prompt, checkpoint in checkpoints.items():
            if prompt >= its_turn and not checkpoint.snapshot:
                raise StoreError(f"the files were not saved in every turn since, because {checkpoint.note}")
            if prompt >= its_turn and not checkpoint.has_steps:
                raise StoreError("Whorl 0.1.0 did not save the files after each cell")

    async def _move(
        self, entry: int, restoring: Restoring, step: str, plan: Plan, more: Sequence[Entry]
    ) -> str:
        """Continue from an entry, change the files by a plan, and return the report."""
        restoring = replace(restoring, step=step)
        await self._agent.rewind(entry, restoring, *more)
        return await self._restore(restoring, plan)

    async def _steps_since(self, prompt: Prompt, store: Store, now: Snapshot) -> list[Step]:
        checkpoint, snapshot = self._stores.checkpoint(prompt)
        if checkpoint.has_steps:
            return await self._stores.steps_since(prompt, store)
        # Nothing says who did what in a turn that Whorl 0.1.0 stored, so all of it is one step.
        difference = await store.compare(await store.load(snapshot), now)
        return [Step(difference.changes, lost=difference.unknown)]

    async def _plan_of(self, restoring: Restoring) -> Plan:
        """Return the changes that a logged undo or redo makes."""
        store = self._stores.at(restoring.root)
        if restoring.step:
            (step,) = await store.steps([restoring.step])
            changes = [change.reversed() for change in step.changes] if restoring.redo else step.changes
        else:
            old, new = await store.load(restoring.old), await store.load(restoring.new)
            changes = (await store.compare(old, new)).changes
        return Plan(Step(changes))

    async def _restore(self, restoring: Restoring, plan: Plan | None = None) -> str:
        """Change the files, and return the report. The model is told of anything that stays as it is."""
        store = self._stores.at(restoring.root)
        try:
            plan = plan or await self._plan_of(restoring)
            left = await store.restore(plan.step.changes) | plan.left
            done = [change for change in plan.step.changes if change.path not in left]
            problems = wording.paragraphs(
                wording.reasons("Not restored, and left as they are", left),
                wording.earlier_refs(await store.changed_refs(plan.step.not_made)),
            )
            advice = _advice(store, restoring) if left else ""
            report = wording.paragraphs(await _summary(store, done), problems, advice)
        except StoreError as error:
            report = problems = encodable(f"Not all files were restored: {error}.")
        notices = [Notice(_SOURCE, problems)] if problems else []
        self._agent.append(*notices, Restored())
        await self._agent.log.sync()
        return report


async def _summary(store: Store, done: list[Change]) -> str:
    files = wording.changed(store.outside_git(done))
    in_git = sum(1 for change in done if change.verb) - len(files)
    refs = wording.refs(await store.changed_refs(done))
    parts = []
    if files:
        parts.append(f"Restored {count(len(files), 'file')}:{wording.rows(files)}")
    if refs:
        parts.append(refs)
    elif in_git:
        parts.append(f"Restored {count(in_git, 'file')} of git's own, such as its index.")
    return wording.paragraphs(*parts) or "No file was changed."


def _advice(store: Store, restoring: Restoring) -> str:
    """Say how to get the saved version of a file that was left as it is."""
    if restoring.step:
        place = f"{restoring.step[:12]}:{'old' if restoring.redo else 'new'}"
    else:
        place = f"{restoring.new[:12]}:files"
    return f"To get a saved version: git --git-dir {store.path} show {place}/PATH"
