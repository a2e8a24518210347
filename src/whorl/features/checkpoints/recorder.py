"""Keeping the record of what a tree of agents does to the files.

The files are saved again after each cell that has changed some. Of all that then differs from the snapshot
before, the part that the tree's processes were seen to write becomes a step in the log.
"""

import asyncio
import contextlib
import os
import shutil
import time
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.roles import AccessRole
from whorl.core import files
from whorl.core.log.entries import Notice
from whorl.core.tasks import TaskSet, stop
from whorl.core.text import encodable
from whorl.features.checkpoints import wording
from whorl.features.checkpoints.entries import FilesChanged
from whorl.features.checkpoints.period import Period
from whorl.features.checkpoints.reporting import Reporter
from whorl.features.checkpoints.save_timer import SaveTimer
from whorl.features.checkpoints.workspace import diffs
from whorl.features.checkpoints.workspace.attribution import Evidence
from whorl.features.checkpoints.workspace.errors import Outage, StoreError
from whorl.features.checkpoints.workspace.previewing import MOST_PATHS
from whorl.features.checkpoints.workspace.snapshot import Change, Snapshot, path_and_parents
from whorl.features.checkpoints.workspace.steps import Step
from whorl.features.checkpoints.workspace.store import Store
from whorl.features.checkpoints.worktree_changes import Worktrees
from whorl.features.checkpoints.writes.journal import Held, Record, Scope, status_of
from whorl.features.checkpoints.writes.watch import Watch
from whorl.kernel.process import Kernel
from whorl.kernel.supervision.write_calls import Action

_ROOT = "root"
"""The file that names the workspace of the journals beside it."""
_LONGEST_WAIT_FOR_CHANGES = 10.0
"""Seconds that a watched cell's result waits for the list of its changes. A later list comes by itself."""


class Recorder:
    """Saves the files as a tree of agents changes them, and logs each step. The root agent owns it."""

    def __init__(self, root: Agent, store_of: Callable[[str], Store], reporter: Reporter) -> None:
        self._agent = root
        self._store_of = store_of
        self._folder = root.log.folder / "writes"
        self.worktrees = Worktrees(root, self._folder)
        self._session = root.log.header.id
        self._lock = asyncio.Lock()
        self._store: Store | None = None
        """None while there is no checkpoint, and so nothing is recorded."""
        self._latest = Snapshot()
        self._period: Period | None = None
        self._scope = Scope()
        self._written_in_turn: set[bytes] = set()
        """The paths that this turn has changed so far."""
        self._reported_losses: set[bytes] = set()
        """The lost paths that the user has been told of in this turn."""
        self._cells: dict[Agent, bool] = {}
        """The agents whose cell is running, each with whether all its writes are watched."""
        self._unwatched: set[Agent] = set()
        self._watches: list[Watch] = []
        self._timer = SaveTimer(self.save_soon)
        self._saving = TaskSet()
        self._last_warning = ""
        self._closed_period: Period | None = None
        """The latest period that a save has begun to end."""
        self._closed_before_cell: dict[Agent, Period | None] = {}
        """What `_closed_period` was as each running cell began."""
        self._reporters: dict[int, Reporter] = {}
        """By the process session of each agent's kernel."""
        self._latest_reporter = reporter
        """That of the cell that last began or ended. It gets the changes whose writer is not known."""

    async def begin_turn(self, store: Store, prompt: int) -> Snapshot:
        """Take a checkpoint, and count what follows as this prompt's. Raises `StoreError`."""
        async with self._lock:
            if self._store and self._store.root != store.root:
                await self._stop_recording()
            try:
                checkpoint = await self._save(store, prompt)
            except StoreError:
                await self._stop_recording()
                raise
            # A file that is open already can be changed with no call that would be held.
            for record in self._period.still_open if self._period else ():
                if record.action != Action.APPEND:
                    await self._put_aside(record.path, may_link=False)
            return checkpoint

    @contextlib.asynccontextmanager
    async def holding_writes(self, store: Store) -> AsyncIterator[Snapshot]:
        """Record every step, and yield the files as they are now. Jobs' writes wait until the block ends."""
        async with self._lock:
            if self._store and self._store.root == store.root:
                now = await self._save(self._store)
            else:
                now = await store.save()
            replace(self._scope, journal=None).republish(self._folder)
            try:
                yield now
            finally:
                if self._period:  # what the block has changed is not the agent's work
                    self._period.has_unwatched_job = False
                await self._save_or_warn()

    async def recover(self) -> None:
        """Record what was written before a crash."""
        async with self._lock:
            if self._period or not (self._folder / _ROOT).exists():
                return
            root = os.fsdecode((self._folder / _ROOT).read_bytes())
            store = self._store_of(root)
            for period in Period.left_in(self._folder, Path(root)):
                try:
                    if period.may_have_changes:
                        old = await store.load(period.snapshot, self._session)
                        evidence = await asyncio.to_thread(period.after_crash)
                        await self._record(store, period, old, await store.save(old), evidence)
                except StoreError as error:
                    self._warn(error)
                period.path.unlink()

    async def watch(self, kernel: Kernel) -> bool:
        """Record a new kernel's writes. Return whether this system can."""
        if not self._folder.exists():
            self._scope.publish(self._folder)
        self._watches = [watch for watch in self._watches if watch.is_open]
        if kernel.is_supervised:
            self._watches.append(Watch(kernel, self._folder, self._before_write, self._after_write))
        return kernel.is_supervised

    async def watch_cells(self, agent: Agent, kernel: Kernel) -> None:
        """Record the writes of the kernel that runs an agent's cells."""
        if agent.cells.is_inherited:  # a fork is watched together with the kernel that it came from
            is_watched = agent.parent not in self._unwatched
        else:
            is_watched = await self.watch(kernel)
        if is_watched:
            self._unwatched.discard(agent)
        else:
            self._unwatched.add(agent)

    def watches(self, agent: Agent) -> bool:
        """Tell whether all the writes of an agent's running cell are seen."""
        return self._store is not None and self._cells.get(agent, True)

    def shows(self, path: bytes) -> bool:
        """Tell whether a change to the file at an absolute path would be recorded and reported."""
        if not (self._store and self._scope.covers(path)):
            return False
        return diffs.is_shown(os.path.relpath(path, bytes(self._store.root)), self._latest)

    async def cell_starts(self, reporter: Reporter, is_watched: bool = True) -> None:
        """Note that a cell starts. Call it again, without `is_watched`, if an outside program joins in."""
        agent = reporter.agent
        is_watched = is_watched and agent not in self._unwatched
        self._timer.reset_pause()
        period = self._period
        if period and (period.has_open_file_changed or not (is_watched or period.has_unwatched_cell)):
            async with self._lock:  # so that what came before does not count as the cell's
                await self._save_or_warn()
        self._cells[agent] = is_watched
        self._closed_before_cell[agent] = self._closed_period
        if agent.cells.kernel:
            self._reporters[agent.cells.kernel.pid] = reporter
        self._latest_reporter = reporter
        reporter.is_in_cell = True
        self._note_cells()

    async def cell_ended(self, reporter: Reporter) -> str:
        """Start to save what a cell changed, and return the lines that tell the model of it."""
        was_watched = self._cells.pop(reporter.agent, None)
        closed_before = self._closed_before_cell.pop(reporter.agent, None)
        if was_watched is not None and self._period:
            self._latest_reporter = reporter
            await self._save_after_cell(self._period, was_watched, closed_before)
        lines = await reporter.end_cell(was_watched is not False)
        if was_watched and self._period and self._period.may_have_changes:
            self.save_soon()  # only now, or the diffs would wait for the store
        return lines

    def kernel_ended(self, reporter: Reporter) -> None:
        self._cells.pop(reporter.agent, None)
        self._closed_before_cell.pop(reporter.agent, None)
        reporter.is_in_cell = False
        self.save_soon()

    def forget(self, reporter: Reporter) -> None:
        """Let go of an agent that is unloaded."""
        reporter.is_closed = True
        self._reporters = {pid: other for pid, other in self._reporters.items() if other is not reporter}

    async def save(self) -> None:
        """Record all that has been written so far."""
        async with self._lock:
            if self._period and self._period.may_have_changes:
                await self._save_or_warn()

    def save_soon(self) -> None:
        if self._period and len(self._saving) < 2:  # one at work, and one for what comes meanwhile
            self._saving.start(self.save())

    async def saved(self, timeout: float | None = None) -> None:
        """Wait until all that has been written is recorded. Cancelling this does not cut the work short."""
        self.save_soon()
        if self._saving:
            await asyncio.wait(self._saving, timeout=timeout)

    async def close(self) -> None:
        """Stop recording. What is not recorded yet stays in the journal, for the next load."""
        period = self._period
        self._period = None
        self._timer.cancel()
        await stop(*self._saving)
        for watch in self._watches:
            await watch.close()
        periods = Period.left_in(self._folder, self._folder)
        if period and not any(unfinished.may_have_changes for unfinished in periods):
            shutil.rmtree(self._folder, ignore_errors=True)

    async def _save_after_cell(self, period: Period, was_watched: bool, closed_before: Period | None) -> None:
        """Wait until the cell's changes are known."""
        is_saving_the_cell = self._lock.locked() and self._closed_period is not closed_before
        if was_watched and self._lock.locked() and period is closed_before:
            return  # an earlier save has lasted all through the cell, and held up any new write
        if not period.may_have_changes:
            period.has_cell = bool(self._cells)
            if is_saving_the_cell:
                await self.saved(_LONGEST_WAIT_FOR_CHANGES)
        elif not was_watched or await asyncio.to_thread(period.has_touched_unsaved, self._latest):
            await self.save()
        else:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._show_or_save(), _LONGEST_WAIT_FOR_CHANGES)

    async def _show_or_save(self) -> None:
        """Report the changes without a save if that can be done, since a save walks the whole project."""
        async with self._lock:
            with contextlib.suppress(StoreError, OSError):  # the save then says what is wrong
                if await self._show_written_files():
                    return
        await self.saved()

    async def _show_written_files(self) -> bool:
        """Report the files that the journal names, and return True, unless it takes a save to tell."""
        store, period, saved = self._store, self._period, self._latest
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

    def _after_write(self, path: bytes) -> None:
        """Schedule a save. The pause grows only while the session makes new files, or rewrites the same."""
        name = os.path.relpath(path, bytes(self._store.root)) if self._store else path
        if name in self._latest.items and name not in self._written_in_turn:
            self._timer.reset_pause()
        self._timer.schedule()

    async def _before_write(self, held: Held) -> None:
        """Save what a write would destroy, while its supervisor holds it up."""
        if held.worktree:
            return await self.worktrees.before_write(os.fsdecode(held.worktree))
        period = self._period
        async with self._lock:
            moved = [path for action, path in held.large if action == Action.MOVE]
            is_save_due = held.needs_snapshot and self._period is period
            if is_save_due or await asyncio.to_thread(self._scope.has_newer_files, moved):
                await self._save_or_warn()
            for action, path in held.large:
                await self._put_aside(path, may_link=action in (Action.MOVE, Action.REMOVE))
        return None

    async def _put_aside(self, path: bytes, may_link: bool) -> None:
        """Keep the unsaved files at or below `path`, unless this turn wrote them."""
        if not self._store:
            return
        top = os.path.relpath(path, bytes(self._store.root))
        large = self._latest.large_files(top, os.path.isdir(path))
        older = {name: item for name, item in large.items() if name not in self._written_in_turn}
        found = status_of(path)
        has_hard_links = found is not None and found.st_nlink > 1
        try:
            if not may_link and has_hard_links and not await self._store.unshare(path):
                self._written_in_turn.discard(top)  # so that its loss is named
            if older:
                await self._store.put_aside(older, may_link)
        except StoreError as error:
            self._warn(error)

    async def _save_or_warn(self) -> None:
        """Save the files. If that fails, the period goes on, and the next snapshot covers it too."""
        try:
            if self._store and self._period:
                await self._save(self._store)
        except StoreError as error:
            self._warn(error)

    async def _save(self, store: Store, prompt: int | None = None) -> Snapshot:
        """End the period and begin the next, which with a `prompt` is a new turn's. Hold the lock."""
        started = time.monotonic()
        period = self._closed_period = self._period
        old = self._latest
        self._timer.cancel()
        try:
            began = replace(self._scope, journal=None).publish(self._folder)
            written = frozenset(self._written_in_turn)
            evidence, still_open = await asyncio.to_thread(period.finish, written) if period else (None, {})
            new = await store.save_latest(self._session, old if period else None, prompt is not None)
            if not period:
                files.replace(self._folder / _ROOT, bytes(store.root), durable=False)
            turn = period.prompt if period and prompt is None else prompt or 0
            self._period = Period.begin(self._folder, store.root, turn, new.id, began)
            self._period.still_open = still_open
            self._store = store
            self._latest = new
            turn_began = self._scope.turn_began if prompt is None else began
            self._scope = self._period.scope(store, new, turn_began, self._allowed_paths())
            self._scope = replace(self._scope, worktrees=bytes(self.worktrees.real_folder))
            self._note_cells()
        except OSError as error:
            raise Outage(f"{self._folder} cannot be used ({error.strerror})") from None
        finally:
            self._scope.republish(self._folder)
        if period and evidence:
            try:
                await self._record(store, period, old, new, evidence)
                await store.join_packs()
            except StoreError as error:
                self._warn(error)
            period.path.unlink(missing_ok=True)
        if prompt is not None:
            self._written_in_turn.clear()
            self._reported_losses.clear()
        self._timer.last_duration = time.monotonic() - started
        return new

    async def _record(
        self, store: Store, period: Period, old: Snapshot, new: Snapshot, evidence: Evidence
    ) -> None:
        """Log the step of a period that has ended, and report its changes."""
        recorded = None if evidence.is_empty else await store.record(old, new, evidence)
        self._written_in_turn.update(record.path for record in evidence.records if not record.existed)
        changes = {path: Change(path, old.get(path), new.get(path)) for path in period.shown}
        if recorded:
            name, step = recorded
            await self._log_step(FilesChanged(period.prompt, str(store.root), name), step)
            changes |= {change.path: change for change in step.changes}
        shown = await asyncio.to_thread(diffs.shown_among, period.not_yet_shown(changes.values()), old, new)
        await self._show(store, shown, evidence.records)

    async def _log_step(self, entry: FilesChanged, step: Step) -> None:
        """Log a step, and tell the user what cannot be undone."""
        self._written_in_turn.update(change.path for change in step.changes)
        log = self._agent.log
        log.append(entry)
        lost = {path: why for path, why in step.lost.items() if path not in self._reported_losses}
        self._reported_losses.update(lost)
        if lost:
            loss = wording.reasons("This turn removed or changed what /undo cannot bring back", lost)
            log.append(Notice("undo", loss))
            self._agent.say(loss)
        await log.sync()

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

    async def _stop_recording(self) -> None:
        await self._save_or_warn()
        if self._period:
            self._period.path.unlink(missing_ok=True)
        self._store = None
        self._period = None
        self._scope = Scope()
        self._scope.republish(self._folder)

    def _allowed_paths(self) -> tuple[bytes, ...]:
        features = self._agent.with_role(AccessRole)
        return tuple(bytes(path) for feature in features for path in feature.allowed_paths())

    def _note_cells(self) -> None:
        """Tell the period which cells and jobs are running in it."""
        if not self._period:
            return
        self._period.has_cell |= bool(self._cells)
        self._period.has_unwatched_job |= any(agent.has_background_work for agent in self._unwatched)
        if not all(self._cells.values()) and not self._period.has_unwatched_cell:
            self._period.note_unwatched_cell()

    def _warn(self, error: StoreError) -> None:
        warning = encodable(f"/undo may miss the latest changes: {error}.")
        if warning != self._last_warning:
            self._last_warning = warning
            self._agent.say(warning)
