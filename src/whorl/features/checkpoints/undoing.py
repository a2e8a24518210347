"""Returning the conversation and the files to an earlier or a later entry, as a part of a rewind."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.interfaces import FilesNotKept, Return
from whorl.core import disk_full
from whorl.core.errors import UsageError, WhorlError
from whorl.core.log.entries import Entry, Notice
from whorl.core.tasks import uninterrupted
from whorl.core.text import count, encodable
from whorl.features.checkpoints import wording
from whorl.features.checkpoints.entries import Restored, Restoring
from whorl.features.checkpoints.folds import Prompt, RecordedStep, Saved, Turns
from whorl.features.checkpoints.recorder import Recorder
from whorl.features.checkpoints.stores import Stores, explained
from whorl.features.checkpoints.workspace.errors import StoreError
from whorl.features.checkpoints.workspace.snapshot import Change, Snapshot
from whorl.features.checkpoints.workspace.steps import Step
from whorl.features.checkpoints.workspace.store import Store
from whorl.features.checkpoints.workspace.undoing import Plan

T = TypeVar("T")

_SOURCE = "undo"
_FOLLOWED = "Your later changes to files were taken back too."
_NO_CHANGE = "No file was changed."
_TRIES = 3


class Undoing:
    """Plans and makes returns. The log changes first, so that the files can follow after a crash."""

    def __init__(self, agent: Agent, stores: Stores, recorder: Recorder) -> None:
        self._agent = agent
        self._stores = stores
        self._recorder = recorder
        self._changing = asyncio.Lock()
        self.is_closed = False

    @property
    def is_unfinished(self) -> bool:
        return self._agent.log.fold(Saved).unfinished is not None

    async def plan_undo(self) -> Return:
        prompt = self._stores.last_turn()
        if prompt is None:
            raise UsageError("There is nothing to undo.")
        with explained("Nothing was undone"):
            checkpoint, snapshot = self._stores.checkpoint(prompt)
            store = self._stores.at(checkpoint.root)
            # Reading fails now if it has been pruned, before anything else has changed.
            await (self._stores.steps_since(prompt, store) if checkpoint.has_steps else store.load(snapshot))
        return Return(prompt.parent, functools.partial(self._undo, prompt), _FOLLOWED, prompt.id)

    async def plan_return(self, entry: int) -> Return:
        try:
            if why := self._agent.log.fold(Saved).why_not_recorded(entry):
                raise StoreError(why)
            back, again = self._steps_to(entry)
            if back or again:
                await self._stores.steps([*back, *again], self._store_of([*back, *again]))
        except StoreError as error:
            raise FilesNotKept(encodable(f"That state of the files was not kept: {error}.")) from None
        news = "The files are as they were then." if back or again else ""
        return Return(entry, functools.partial(self._return_to, entry), news)

    def without_files(self, entry: int) -> Return:
        return Return(entry, functools.partial(self._move_without_files, entry, Restoring("")))

    async def plan_redo(self) -> Return:
        undo = self._agent.log.fold(Turns).undo
        if undo is None:
            raise UsageError("There is nothing to redo. /redo follows /undo or /rewind, until a new turn.")
        restoring = replace(undo.files, old=undo.files.new, new=undo.files.old, redo=True)
        if not restoring.root:
            return Return(undo.left, functools.partial(self._move_without_files, undo.left, restoring))
        with explained("Nothing was redone"):
            plan = await self._plan_of(restoring)
        return Return(undo.left, functools.partial(self._redo, undo.left, restoring, plan))

    async def finish(self) -> str | None:
        """Go on with any return that a crash cut short, and report on it."""
        async with self._changing:
            restoring = self._agent.log.fold(Saved).unfinished
            if restoring is None:
                return None
            name = "redo" if restoring.redo else "undo" if restoring.prompt or restoring.new else "rewind"
            return f"Finished the /{name} that was cut short. {await uninterrupted(self._restore(restoring))}"

    async def _undo(self, prompt: Prompt, entries: Sequence[Entry]) -> str:
        with explained("Nothing was undone"):
            checkpoint, before = self._stores.checkpoint(prompt)
            store = self._stores.at(checkpoint.root)
            async with self._changing, self._recorder.holding_writes(store) as now:
                made = await self._steps_since(prompt, store, now)
                restoring = Restoring(str(store.root), old=now.id, prompt=prompt.id)
                planned = await store.plan_undo(now, made, before)
                return await self._move(prompt.parent, restoring, *planned, entries)

    async def _return_to(self, entry: int, entries: Sequence[Entry]) -> str:
        """Take back the steps that were not standing just after an entry, and make again those that were."""
        await self._recorder.saved()  # what jobs wrote until they were stopped
        back, again = self._steps_to(entry)
        if not (back or again):
            return await self._move_without_files(entry, Restoring(""), entries)
        with explained("Nothing was changed"):
            store = self._store_of([*back, *again])
            async with self._changing, self._recorder.holding_writes(store) as now:
                back, again = self._steps_to(entry)
                # To make a step again is to take back its reverse.
                made = [step.reversed() for step in reversed(await self._stores.steps(again, store))]
                made += await self._stores.steps(back, store)
                restoring = Restoring(
                    str(store.root),
                    old=now.id,
                    taken_back=tuple(step.id for step in back),
                    made_again=tuple(step.id for step in again),
                )
                _, snapshot = self._agent.log.fold(Saved).snapshot_after(entry)
                planned = await store.plan_undo(now, made, snapshot)
                return await self._move(entry, restoring, *planned, entries)

    async def _redo(self, entry: int, restoring: Restoring, plan: Plan, entries: Sequence[Entry]) -> str:
        store = self._stores.at(restoring.root)
        with explained("Nothing was redone"):
            async with self._changing, self._recorder.holding_writes(store) as now:
                step = restoring.step
                if step and (merged := await _merged_with_edits(store, plan, now)):
                    plan = Plan(merged)
                    step = await store.keep_step(merged.reversed())  # a redo makes its step in reverse
                return await self._move(entry, restoring, step, plan, entries)

    def _steps_to(self, entry: int) -> tuple[list[RecordedStep], list[RecordedStep]]:
        """Return the steps to take back and those to make again, to be as just after an entry."""
        saved = self._agent.log.fold(Saved)
        present, wanted = set(saved.standing), set(saved.standing_after(entry))
        back = [step for step in saved.steps if step in present and step not in wanted]
        again = [step for step in saved.steps if step in wanted and step not in present]
        return back, again

    def _store_of(self, steps: Sequence[RecordedStep]) -> Store:
        return self._stores.only(step.root for step in steps)

    async def _move_without_files(self, entry: int, restoring: Restoring, more: Sequence[Entry]) -> str:
        await self._agent.rewind(entry, restoring, *more, Restored())
        return _NO_CHANGE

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
            plan = plan or await self._patiently(functools.partial(self._plan_of, restoring))
            left = await self._patiently(functools.partial(store.restore, plan.step.changes)) | plan.left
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

    async def _patiently(self, work: Callable[[], Awaitable[T]]) -> T:
        """Wait out a full disk and retry if git fails, since the log says already that the files change."""
        has_warned = False
        tries = _TRIES
        while True:
            try:
                return await work()
            except StoreError as error:
                complaint = disk_full.complaint(error)
                tries -= not complaint
                if not tries:
                    raise
                if complaint and self.is_closed:
                    raise WhorlError("The disk is full. The files follow at the next load.") from None
                if complaint and not has_warned:
                    self._agent.say(complaint)
                    has_warned = True
            await asyncio.sleep(disk_full.PAUSE)


async def _merged_with_edits(store: Store, plan: Plan, now: Snapshot) -> Step | None:
    """Return a redo's changes, merged with what has been edited since the undo. None if nothing has been."""
    files = store.outside_git(plan.step.changes)
    edited = [change.reversed() for change in files if now.get(change.path) not in (change.old, change.new)]
    if not edited:
        return None
    _, merging = await store.plan_undo(now, [Step(edited)], now.id)
    merged = {change.path: change for change in merging.step.changes}
    return Step([merged.get(change.path, change) for change in plan.step.changes])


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
    return wording.paragraphs(*parts) or _NO_CHANGE


def _advice(store: Store, restoring: Restoring) -> str:
    """Say how to get the saved version of a file that was left as it is."""
    if restoring.step:
        place = f"{restoring.step[:12]}:{'old' if restoring.redo else 'new'}"
    else:
        place = f"{restoring.new[:12]}:files"
    return f"To get a saved version: git --git-dir {store.path} show {place}/PATH"
