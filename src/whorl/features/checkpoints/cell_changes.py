"""Deciding when a cell's changes are shown, and to which agent's reporter they go."""

import asyncio
import contextlib
from collections.abc import Sequence

from whorl.features.checkpoints.period import Period
from whorl.features.checkpoints.recorder import Recorder
from whorl.features.checkpoints.reporting import Reporter
from whorl.features.checkpoints.workspace.errors import StoreError
from whorl.features.checkpoints.workspace.previewing import MOST_PATHS
from whorl.features.checkpoints.workspace.snapshot import Change, path_and_parents
from whorl.features.checkpoints.workspace.store import Store
from whorl.features.checkpoints.writes.journal import Record

_LONGEST_WAIT_FOR_CHANGES = 10.0
"""Seconds that a watched cell's result waits for the list of its changes. A later list comes by itself."""


class CellChanges:
    """Shows what the cells of a tree of agents change. The root agent owns it."""

    def __init__(self, recorder: Recorder, reporter: Reporter) -> None:
        self._recorder = recorder
        self._closed_before_cell: dict[Reporter, Period | None] = {}
        """What the recorder's `closed_period` was as each running cell began."""
        self._reporters: dict[int, Reporter] = {}
        """By the process session of each agent's kernel."""
        self._latest_reporter = reporter
        """That of the cell that last began or ended. It gets the changes whose writer is not known."""
        recorder.followers.append(self._show)

    async def cell_starts(self, reporter: Reporter, is_watched: bool = True) -> None:
        """Note that a cell starts. Call it again, without `is_watched`, if an outside program joins in."""
        agent = reporter.agent
        await self._recorder.cell_starts(agent, is_watched)
        self._closed_before_cell[reporter] = self._recorder.closed_period
        if agent.cells.kernel:
            self._reporters[agent.cells.kernel.pid] = reporter
        self._latest_reporter = reporter
        reporter.is_in_cell = True

    async def cell_ended(self, reporter: Reporter) -> str:
        """Start to save what a cell changed, and return the lines that tell the model of it."""
        closed_before = self._closed_before_cell.pop(reporter, None)
        # The save starts only after this block, or the diffs would wait for the store.
        with self._recorder.cell_ending(reporter.agent) as was_watched:
            if was_watched is not None and self._recorder.period:
                self._latest_reporter = reporter
                await self._learn_changes(self._recorder.period, was_watched, closed_before)
            return await reporter.end_cell(was_watched is not False)

    def kernel_ended(self, reporter: Reporter) -> None:
        with self._recorder.cell_ending(reporter.agent):
            self._closed_before_cell.pop(reporter, None)
            reporter.is_in_cell = False

    def forget(self, reporter: Reporter) -> None:
        """Let go of an agent that is unloaded."""
        reporter.is_closed = True
        self._reporters = {pid: other for pid, other in self._reporters.items() if other is not reporter}

    async def _learn_changes(self, period: Period, was_watched: bool, closed_before: Period | None) -> None:
        """Wait until the cell's changes are known."""
        recorder = self._recorder
        is_saving = recorder.lock.locked()
        if was_watched and is_saving and period is closed_before:
            return  # an earlier save has lasted all through the cell, and held up any new write
        if not period.may_have_changes:
            if is_saving and recorder.closed_period is not closed_before:
                await recorder.saved(_LONGEST_WAIT_FOR_CHANGES)
        elif not was_watched or await asyncio.to_thread(period.has_touched_unsaved, recorder.latest):
            await recorder.save()
        else:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._show_or_save(), _LONGEST_WAIT_FOR_CHANGES)

    async def _show_or_save(self) -> None:
        """Report the changes without a save if that can be done, since a save waits for the disk."""
        async with self._recorder.lock:
            with contextlib.suppress(StoreError, OSError):  # the save then says what is wrong
                if await self._show_written_files():
                    return
        await self._recorder.saved()

    async def _show_written_files(self) -> bool:
        """Report the files that the journal names, and return True, unless it takes a save to tell."""
        store, period, saved = self._recorder.store, self._recorder.period, self._recorder.latest
        if not (store and period):
            return True
        records = await asyncio.to_thread(period.shown_writes, saved)
        if not records:
            return True
        paths = {record.path for record in records}
        if len(paths) > MOST_PATHS or await asyncio.to_thread(period.has_moved_folder, records, saved):
            return False
        await self._show(store, period.not_yet_shown(await store.preview(saved, paths)), records)
        return True

    async def _show(self, store: Store, shown: list[Change], records: Sequence[Record]) -> None:
        by_writer = await asyncio.to_thread(self._by_writer, shown, records) if shown else {}
        for reporter, changes in by_writer.items():
            await reporter.add(store, changes)

    def _by_writer(self, changes: list[Change], records: Sequence[Record]) -> dict[Reporter, list[Change]]:
        """Group changes by the agent whose process made them. This blocks."""
        sessions = {record.path: record.session for record in records}
        groups: dict[Reporter, list[Change]] = {}
        for change in changes:
            # A file can also move with its folder.
            session = next((sessions[path] for path in path_and_parents(change.path) if path in sessions), 0)
            groups.setdefault(self._reporters.get(session, self._latest_reporter), []).append(change)
        return groups
