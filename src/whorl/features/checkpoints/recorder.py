"""Keeping the record of what a tree of agents does to the files.

The files are saved again after each cell that has changed some. Of all that then differs from the snapshot
before, the part that the tree's processes were seen to write becomes a step in the log. No cell
starts until the one before it has been saved, so each cell's state is its own.
"""

import asyncio
import contextlib
import os
import shutil
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.interfaces import Rewinding
from whorl.agent.roles import AccessRole
from whorl.agent.turn import Turn
from whorl.core import files
from whorl.core.log.entries import Notice
from whorl.core.tasks import TaskSet, stop
from whorl.core.text import encodable
from whorl.features.checkpoints import wording
from whorl.features.checkpoints.entries import FilesChanged
from whorl.features.checkpoints.period import Period
from whorl.features.checkpoints.pruner import Pruner
from whorl.features.checkpoints.save_timer import SaveTimer
from whorl.features.checkpoints.watched_kernels import WatchedKernels
from whorl.features.checkpoints.workspace import diffs
from whorl.features.checkpoints.workspace.attribution import Evidence
from whorl.features.checkpoints.workspace.errors import StoreError, Unavailable
from whorl.features.checkpoints.workspace.snapshot import Change, Snapshot
from whorl.features.checkpoints.workspace.steps import Step
from whorl.features.checkpoints.workspace.store import Store
from whorl.features.checkpoints.workspace.tracking import Look
from whorl.features.checkpoints.worktree_changes import Worktrees
from whorl.features.checkpoints.writes.journal import Held, Record, Scope, status_of
from whorl.features.checkpoints.writes.watch import Watch
from whorl.kernel.process import Kernel
from whorl.kernel.supervision.write_calls import Action

_ROOT = "root"
"""The file that names the workspace of the journals beside it."""


class Recorder:
    """Saves the files as a tree of agents changes them, and logs each step. The root agent owns it."""

    def __init__(self, root: Agent, store_of: Callable[[str], Store]) -> None:
        self._agent = root
        self._store_of = store_of
        self._folder = root.log.folder / "writes"
        self.worktrees = Worktrees(root, self._folder)
        self.pruner = Pruner(root)
        self.followers: list[Callable[[Store, list[Change], Sequence[Record]], Awaitable[None]]] = []
        """Each is given the changes of a step that are yet to be shown, with the records of its writes."""
        self._session = root.log.header.id
        self.lock = asyncio.Lock()
        self.store: Store | None = None
        """None while there is no checkpoint, and so nothing is recorded."""
        self.latest = Snapshot()
        self.period: Period | None = None
        self._scope = Scope()
        self._written_in_turn: set[bytes] = set()
        """The paths that this turn has changed so far."""
        self._reported_losses: set[bytes] = set()
        """The lost paths that the user has been told of in this turn."""
        self.kernels = WatchedKernels(self._start_watch)
        self._timer = SaveTimer(self.save_soon)
        self._saving = TaskSet()
        self._last_warning = ""
        self._has_written_outside = False
        self.closed_period: Period | None = None
        """The latest period that a save has begun to end."""
        self._ended_cell = 0
        """The root agent's cell that has ended, until its state is saved."""
        self._saving_cells = TaskSet()

    async def begin_turn(self, store: Store, prompt: int) -> Snapshot:
        """Take a checkpoint, and count what follows as this prompt's. Raises `StoreError`."""
        async with self.lock:
            if self.store and self.store.root != store.root:
                await self._stop_recording()
            try:
                checkpoint = await self._save(store, prompt, Look.CHANGED)
            except StoreError:
                await self._stop_recording()
                raise
            await self._put_open_files_aside()
            return checkpoint

    @contextlib.asynccontextmanager
    async def holding_writes(self, store: Store) -> AsyncIterator[Snapshot]:
        """Record every step, and yield the files as they are now. Jobs' writes wait until the block ends."""
        async with self.lock:
            if self.store and self.store.root == store.root:
                now = await self._save(self.store, look=Look.CHANGED)
            else:
                now = await store.save_latest(self._session, None, True, Look.CHANGED)
            replace(self._scope, journal=None).republish(self._folder)
            try:
                yield now
            finally:
                if self.period:  # what the block has changed is not the agent's work
                    self.period.has_unwatched_job = False
                await self._save_or_warn(Look.CHANGED)

    async def recover(self) -> None:
        """Record what was written before a crash."""
        async with self.lock:
            if self.period or not (self._folder / _ROOT).exists():
                return
            root = os.fsdecode((self._folder / _ROOT).read_bytes())
            store = self._store_of(root)
            for period in Period.left_in(self._folder, Path(root)):
                try:
                    if period.may_have_changes:
                        old = await store.load(period.snapshot, self._session)
                        evidence = await asyncio.to_thread(period.after_crash)
                        new = await store.save(old)
                        cell = self._agent.log.fold(Turn).last_cell
                        await self._record(store, period, old, new, evidence, cell)
                except StoreError as error:
                    self._warn(error)
                period.path.unlink()

    def watches(self, agent: Agent) -> bool:
        """Tell whether all the writes of an agent's running cell are seen."""
        return self.store is not None and self.kernels.running.get(agent, True)

    def shows(self, path: bytes) -> bool:
        """Tell whether a change to the file at an absolute path would be recorded and reported."""
        if not (self.store and self._scope.covers(path)):
            return False
        return diffs.is_shown(os.path.relpath(path, bytes(self.store.root)), self.latest)

    async def cell_starts(self, agent: Agent, is_watched: bool) -> None:
        """Wait until the cell before is saved, and note that an agent's cell starts."""
        if self._saving_cells:
            await asyncio.wait(self._saving_cells)
        is_watched = is_watched and self.kernels.is_watched(agent)
        self._timer.reset_pause()
        period = self.period
        if period and (period.has_open_file_changed or not (is_watched or period.has_unwatched_cell)):
            async with self.lock:  # so that what came before does not count as the cell's
                await self._save_or_warn(Look.NAMED if is_watched else Look.EVERYTHING)
        allowed = self._allowed_paths()
        if self.period and (self._has_written_outside or allowed != self._scope.allowed):
            async with self.lock:  # under a new scope, the supervisor tells of the same paths again
                self._has_written_outside = False
                self._scope = replace(self._scope, allowed=allowed)
                self._scope.republish(self._folder)
        self.kernels.running[agent] = is_watched
        if self.period:
            self.kernels.note_in(self.period)

    @contextlib.contextmanager
    def cell_ending(self, agent: Agent) -> Iterator[bool | None]:
        """Yield whether an agent's cell was watched, or None if it ran none. Then start to save the files."""
        was_watched = self.kernels.running.pop(agent, None)
        if was_watched is not None and agent is self._agent:
            self._ended_cell = agent.log.fold(Turn).last_cell
        if self.period and not self.period.may_have_changes:
            self.period.has_cell = bool(self.kernels.running)
        try:
            yield was_watched
        finally:
            if self.period and (self.lock.locked() or self.period.may_have_changes):
                self._saving_cells.start(self._save_cell(agent))
            elif agent is self._agent:
                self._ended_cell = 0

    async def save(self) -> None:
        """Record all that has been written so far."""
        async with self.lock:
            if self.period and self.period.may_have_changes:
                await self._save_or_warn()

    def save_soon(self) -> None:
        if self.period and len(self._saving) < 2:  # one at work, and one for what comes meanwhile
            self._saving.start(self.save())

    async def saved(self, timeout: float | None = None) -> None:
        """Wait until all that has been written is recorded. Cancelling this does not cut the work short."""
        self.save_soon()
        if saves := self._saving | self._saving_cells:
            await asyncio.wait(saves, timeout=timeout)

    async def close(self) -> None:
        """Stop recording. What is not recorded yet stays in the journal, for the next load."""
        period = self.period
        self.period = None
        self._timer.cancel()
        await stop(*self._saving, *self._saving_cells)
        await self.pruner.close()
        await self.kernels.close()
        periods = Period.left_in(self._folder, self._folder)
        if period and not any(unfinished.may_have_changes for unfinished in periods):
            shutil.rmtree(self._folder, ignore_errors=True)

    async def _save_cell(self, agent: Agent) -> None:
        async with self.lock:
            if self.period and self.period.may_have_changes:
                await self._save_or_warn()
                await self._put_open_files_aside()
            if agent is self._agent:
                self._ended_cell = 0

    def _start_watch(self, kernel: Kernel) -> Watch | None:
        """Record a new kernel's writes, if this system can."""
        if not self._folder.exists():
            self._scope.publish(self._folder)
        if not kernel.is_supervised:
            return None
        return Watch(kernel, self._folder, self._before_write, self._after_write, self._wrote_outside)

    def _after_write(self, path: bytes) -> None:
        """Schedule a save. The pause grows only while the session makes new files, or rewrites the same."""
        name = os.path.relpath(path, bytes(self.store.root)) if self.store else path
        if name in self.latest.items and name not in self._written_in_turn:
            self._timer.reset_pause()
        self._timer.schedule()

    def _wrote_outside(self, path: bytes) -> None:
        self._has_written_outside = True
        rewinding = self._agent.feature(Rewinding)
        rewinding.note_lasting_effect("Writes outside the project", encodable(os.fsdecode(path)))

    async def _before_write(self, held: Held) -> None:
        """Save what a write would destroy, while its supervisor holds it up."""
        if held.worktree:
            return await self.worktrees.before_write(os.fsdecode(held.worktree))
        async with self.lock:
            moved = [path for action, path in held.large if action == Action.MOVE]
            if newer := held.newer + await asyncio.to_thread(self._scope.newer_files, moved):
                await self._save_or_warn(also=newer)
            for action, path in held.large:
                await self._put_aside(path, may_link=action in (Action.MOVE, Action.REMOVE))
        return None

    async def _put_open_files_aside(self) -> None:
        """Keep the large files that are open already, since they can change with no call that is held."""
        for record in self.period.still_open if self.period else ():
            if record.action != Action.APPEND:
                await self._put_aside(record.path, may_link=False)

    async def _put_aside(self, path: bytes, may_link: bool) -> None:
        """Keep the unsaved files at or below `path`, as the latest snapshot describes them."""
        if not self.store:
            return
        top = os.path.relpath(path, bytes(self.store.root))
        large = self.latest.large_files(top, os.path.isdir(path))
        found = status_of(path)
        has_hard_links = found is not None and found.st_nlink > 1
        try:
            if not may_link and has_hard_links and not await self.store.unshare(path):
                self._written_in_turn.discard(top)  # so that its loss is named
            if large:
                await self.store.put_aside(large, may_link)
        except StoreError as error:
            self._warn(error)

    async def _save_or_warn(self, look: Look = Look.NAMED, also: Collection[bytes] = ()) -> None:
        """Save the files. If that fails, the period goes on, and the next snapshot covers it too."""
        try:
            if self.store and self.period:
                await self._save(self.store, look=look, also=also)
        except StoreError as error:
            self._warn(error)

    async def _save(
        self, store: Store, prompt: int | None = None, look: Look = Look.NAMED, also: Collection[bytes] = ()
    ) -> Snapshot:
        """End the period and begin the next, which with a `prompt` is a new turn's. Hold the lock.

        It looks at what the session has written, at the absolute paths `also`, and at more if `look` says so.
        """
        started = time.monotonic()
        period = self.closed_period = self.period
        old = self.latest
        cell = self._present_cell()
        self._timer.cancel()
        try:
            began = replace(self._scope, journal=None).publish(self._folder)
            written = frozenset(self._written_in_turn)
            evidence, still_open = await asyncio.to_thread(period.finish, written) if period else (None, {})
            paths = {os.path.relpath(path, bytes(store.root)) for path in also}
            if evidence:
                paths.update(await self._changed_in_moved_folders(bytes(store.root), evidence))
                paths.update(evidence.doubted, (record.path for record in evidence.records))
                look = Look.EVERYTHING if evidence.owns_all or evidence.doubts_all else look
            last = old if period else None
            new = await store.save_latest(self._session, last, prompt is not None, look, paths)
            if not period:
                files.replace(self._folder / _ROOT, bytes(store.root), durable=False)
            turn = period.prompt if period and prompt is None else prompt or 0
            self.period = Period.begin(self._folder, store.root, turn, new.id, began)
            self.period.still_open = still_open
            self.store = store
            self.latest = new
            turn_began = self._scope.turn_began if prompt is None else began
            self._scope = self.period.scope(new, turn_began, self._allowed_paths())
            self._scope = replace(self._scope, worktrees=bytes(self.worktrees.real_folder))
            self.kernels.note_in(self.period)
        except OSError as error:
            raise Unavailable(f"{self._folder} cannot be used ({error.strerror})") from None
        finally:
            self._scope.republish(self._folder)
        if period and evidence:
            try:
                await self._record(store, period, old, new, evidence, cell)
            except StoreError as error:
                self._warn(error)
            period.path.unlink(missing_ok=True)
        if prompt is not None:
            self._written_in_turn.clear()
            self._reported_losses.clear()
        self.pruner.count_save(store)
        self._timer.last_duration = time.monotonic() - started
        return new

    async def _changed_in_moved_folders(self, root: bytes, evidence: Evidence) -> list[bytes]:
        """Return what has changed in folders that were moved and are back. No record has those names."""
        moved = {record.path for record in evidence.records if record.action == Action.MOVE}
        folders = [root + b"/" + path for path in moved if (item := self.latest.get(path)) and item.is_folder]
        newer = await asyncio.to_thread(self._scope.newer_files, folders) if folders else ()
        return [path.removeprefix(root + b"/") for path in newer]

    def _present_cell(self) -> int:
        """Return the root agent's cell that is running or is yet to be saved, or else 0."""
        turn = self._agent.log.fold(Turn)
        return turn.last_cell if turn.started else self._ended_cell

    async def _record(
        self, store: Store, period: Period, old: Snapshot, new: Snapshot, evidence: Evidence, cell: int
    ) -> None:
        """Log the step of a period that has ended, and report its changes."""
        recorded = None if evidence.is_empty else await store.record(old, new, evidence)
        self._written_in_turn.update(record.path for record in evidence.records if not record.existed)
        changes = {path: Change(path, old.get(path), new.get(path)) for path in period.shown}
        if recorded:
            name, step = recorded
            await self._log_step(FilesChanged(period.prompt, str(store.root), name, cell, new.id), step)
            changes |= {change.path: change for change in step.changes}
        shown = await asyncio.to_thread(diffs.shown_among, period.not_yet_shown(changes.values()), old, new)
        for follower in self.followers:
            await follower(store, shown, evidence.records)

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

    async def _stop_recording(self) -> None:
        await self._save_or_warn()
        if self.period:
            self.period.path.unlink(missing_ok=True)
        self.store = None
        self.period = None
        self._scope = Scope()
        self._scope.republish(self._folder)

    def _allowed_paths(self) -> tuple[bytes, ...]:
        features = self._agent.with_role(AccessRole)
        return tuple(bytes(path) for feature in features for path in feature.allowed_paths())

    def _warn(self, error: StoreError) -> None:
        warning = encodable(f"/undo may miss the latest changes: {error}.")
        if warning != self._last_warning:
            self._last_warning = warning
            self._agent.say(warning)
