"""One search for what broke a check."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.core.log.cells import Cell
from whorl.features.checkpoints import wording
from whorl.features.checkpoints.bisect import search
from whorl.features.checkpoints.bisect.checking import Checker, Verdict
from whorl.features.checkpoints.bisect.finding import Finding
from whorl.features.checkpoints.bisect.states import Files, State
from whorl.features.checkpoints.workspace import diffs, steps
from whorl.features.checkpoints.workspace.snapshot import Change, shown
from whorl.features.checkpoints.workspace.store import Store

_MOST_FILES_NAMED = 1000


@dataclass
class Bisection:
    """Its methods raise `StoreError` if a state has been pruned."""

    agent: Agent
    store: Store
    checker: Checker
    states: Sequence[State]
    cells: Sequence[Cell]
    """Those of the current branch, and any others whose work is in the files."""
    check: str
    timeout: float
    _verdicts: dict[int, Verdict] = field(default_factory=dict)

    async def run(self, every: bool) -> Finding:
        failing = await search.first_failing(len(self.states), self._passes, every)
        passed_at_start = await self._passes(0)
        passes_now = await self._passes(len(self.states) - 1)
        found = Finding(
            cause="never_failed" if passed_at_start else "failed_from_start",
            passed_at_start=passed_at_start,
            passes_now=passes_now,
            states=len(self.states),
            states_checked=len(self._verdicts),
            is_certain=self._verdicts.keys() >= set(range(failing or len(self.states))),
        )
        if failing:
            found = await self._blame(failing, found)
        elif not passed_at_start:
            found = _with_verdict(found, self._verdicts[0])
        left = sorted(self.checker.not_restored.items())
        return replace(found, not_restored=[f"{shown(path)}: {why}" for path, why in left])

    async def _passes(self, index: int) -> bool:
        if index not in self._verdicts:
            self._verdicts[index] = await self._check(await self._files_of(index), self._name_of(index))
        return self._verdicts[index].passed

    async def _check(self, files: Files, name: str) -> Verdict:
        verdict = await self.checker.check(files, self.check, self.timeout)
        self.agent.say(f"{name}, the check {verdict.words}.")
        return verdict

    async def _blame(self, index: int, found: Finding) -> Finding:
        """Find whether it is the session's work that makes a state fail, or an edit saved along with it."""
        state = self.states[index]
        good, bad = await self._files_of(index - 1), await self._files_of(index)
        own = steps.combined(await self.store.steps([step.step for step in state.steps]))
        without_own = Files(bad.snapshot, {change.path: change.old for change in own})
        others = await asyncio.to_thread(good.changes_to, without_own)
        found = replace(found, previous_cell=self._cell_before(state))
        verdict = self._verdicts[index]
        if own and others:
            verdict = await self._check(without_own, "Just before that")
        if not own or (others and not verdict.passed):
            found = replace(_with_verdict(found, verdict), cause="outside_edit")
            return await self._with_changes(found, others, bad)
        found = await self._with_changes(_with_verdict(found, self._verdicts[index]), own, bad)
        if not state.cell:
            return replace(found, cause="between_cells")
        code = next((cell.code for cell in self.cells if cell.number == state.cell), "")
        return replace(found, cause="cell", cell=state.cell, code=code)

    async def _with_changes(self, found: Finding, changes: list[Change], after: Files) -> Finding:
        """Name all the files, and show the diffs of those that git does not ignore, as `/diff` does."""
        shown_changes = [change for change in changes if diffs.is_shown(change.path, after.snapshot)]
        patch, is_cut = await self.store.patch_of(shown_changes)
        named = wording.changed(self.store.outside_git(changes)[:_MOST_FILES_NAMED])
        return replace(found, files=named, diff=wording.paragraphs(patch, wording.CUT if is_cut else ""))

    async def _files_of(self, index: int) -> Files:
        snapshot = self.states[index].snapshot
        return Files(await self.store.load(snapshot)) if snapshot else self.checker.now

    def _cell_before(self, state: State) -> int | None:
        moment = (state.cell or state.steps[0].position) if state.steps else self.agent.log.head + 1
        return max((cell.number for cell in self.cells if cell.number < moment), default=None)

    def _name_of(self, index: int) -> str:
        state = self.states[index]
        if state.cell:
            return f"After cell {state.cell}"
        if state.steps:
            return "After work between cells"
        return "Now" if index else "At the start"


def _with_verdict(found: Finding, verdict: Verdict) -> Finding:
    return replace(found, verdict=verdict.words, output=verdict.output)
