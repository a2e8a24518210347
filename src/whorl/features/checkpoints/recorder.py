"""Keeping the record of what a tree of agents does to the files.

The files are saved again after each cell that has changed some. Of all that then differs from the snapshot
before, the part that the tree's processes were seen to write becomes a step in the log.
"""

import asyncio
import contextlib
import os
import shutil
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.roles import AccessRole
from whorl.core import files
from whorl.core.log.entries import Notice
from whorl.core.log.file_entries import FilesChanged
from whorl.core.tasks import stop
from whorl.core.text import scrub
from whorl.features.checkpoints import wording
from whorl.features.checkpoints.period import Period
from whorl.features.checkpoints.workspace.attribution import Evidence
from whorl.features.checkpoints.workspace.git import StoreError
from whorl.features.checkpoints.workspace.snapshot import Snapshot
from whorl.features.checkpoints.workspace.store import Store
from whorl.features.checkpoints.writes import journal
from whorl.features.checkpoints.writes.journal import Held, Scope
from whorl.features.checkpoints.writes.watch import Watch
from whorl.kernel.process import Kernel
from whorl.kernel.supervision.write_calls import Action

_ROOT = "root"
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 600.0
"""Seconds from a write to the snapshot that follows it, while a cell or a job goes on."""
_PAUSE_FOR_EACH_SECOND_OF_WORK = 10


class Recorder:
    def __init__(self, root: Agent, store_of: Callable[[str], Store]) -> None:
        self._agent, self._store_of = root, store_of
        self._folder, self._session = root.log.folder / "writes", root.log.header.id
        self._lock = asyncio.Lock()
        self.store: Store | None = None
        """None while there is no way back, and so nothing is recorded."""
        self._latest = Snapshot()
        self._period: Period | None = None
        self._scope = Scope()
        self._made: set[bytes] = set()
        """The paths that this turn has changed so far."""
        self._named_losses: set[bytes] = set()
        """The lost paths that the user has been told of in this turn."""
        self._cells: dict[Agent, bool] = {}
        """The agents whose cell is running, each with whether all its writes are watched."""
        self._unwatched: set[Agent] = set()
        self._watches: list[Watch] = []
        self._timer: asyncio.TimerHandle | None = None
        self._saving: set[asyncio.Task[None]] = set()
        self._pause, self._last_duration = _SHORTEST_PAUSE, 0.0
        self._last_trouble = ""

    async def begin_turn(self, store: Store, prompt: int) -> Snapshot:
        """Take a checkpoint, and count what follows as this prompt's. Raises `StoreError`."""
        async with self._lock:
            if self.store and self.store.root != store.root:
                await self._stop()
            try:
                checkpoint = await self._save(store, prompt)
            except StoreError:
                await self._stop()
                raise
            # A file that is open already can be changed with no call that would be held.
            for record in self._period.still_open if self._period else ():
                if record.action != Action.APPEND:
                    await self._put_aside(record.path, may_link=False)
            return checkpoint

    @contextlib.asynccontextmanager
    async def holding_writes(self, store: Store) -> AsyncIterator[Snapshot]:
        """The files as they are now, with every step recorded. Jobs' writes wait until the block ends."""
        async with self._lock:
            if self.store and self.store.root == store.root:
                now = await self._save(self.store)
            else:
                now = await store.save()
            self._publish_if_recording(replace(self._scope, journal=None))
            try:
                yield now
            finally:
                if self._period:  # what the block has changed is not the agent's work
                    self._period.has_unwatched_job = False
                await self._save_or_complain()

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
                    self._complain(error)
                period.path.unlink()

    async def watch(self, kernel: Kernel) -> bool:
        """Record a new kernel's writes. Returns whether this system can."""
        if not self._folder.exists():
            self._publish(self._scope)
        watch = Watch(self._folder, self._before_write, self._save_later)
        is_watched = await watch.start(kernel)
        self._watches = [each for each in (*self._watches, watch) if each.is_open]
        return is_watched

    async def watch_cells(self, agent: Agent, kernel: Kernel) -> None:
        """As `watch`, for the kernel that runs an agent's cells."""
        if agent.cells.is_inherited:  # a fork is watched together with the kernel that it came from
            is_watched = agent.parent not in self._unwatched
        else:
            is_watched = await self.watch(kernel)
        if is_watched:
            self._unwatched.discard(agent)
        else:
            self._unwatched.add(agent)

    async def cell_starts(self, agent: Agent, is_watched: bool = True) -> None:
        """Call it again, without `is_watched`, if a program outside the kernel joins in."""
        is_watched = is_watched and agent not in self._unwatched
        self._pause = _SHORTEST_PAUSE
        period = self._period
        if period and (period.has_open_file_changed or not (is_watched or period.has_unwatched_cell)):
            async with self._lock:  # so that what came before does not count as the cell's
                await self._save_or_complain()
        self._cells[agent] = is_watched
        self._note_cells()

    async def cell_ended(self, agent: Agent) -> None:
        """The turn waits for the snapshot only if the cell could not be watched, or may have lost a file."""
        was_watched = self._cells.pop(agent, None)
        if was_watched is None or not self._period:
            return
        if not self._period.may_have_changes:
            self._period.has_cell = bool(self._cells)
        elif was_watched and not await asyncio.to_thread(self._touches_unsaved, self._period):
            self.save_soon()
        else:
            await self.save()

    def kernel_ended(self, agent: Agent) -> None:
        self._cells.pop(agent, None)
        self.save_soon()

    async def save(self) -> None:
        """Record all that has been written so far."""
        async with self._lock:
            if self._period and self._period.may_have_changes:
                await self._save_or_complain()

    def save_soon(self) -> None:
        if self._period and len(self._saving) < 2:  # one at work, and one for what comes meanwhile
            task = asyncio.create_task(self.save())
            self._saving.add(task)
            task.add_done_callback(self._saving.discard)

    async def saved(self) -> None:
        """As `save`, but cancelling it does not cut the work short."""
        self.save_soon()
        if self._saving:
            await asyncio.wait(self._saving)

    async def close(self) -> None:
        """What is not recorded yet stays in the journal, for the next load."""
        period, self._period = self._period, None
        if self._timer:
            self._timer.cancel()
        await stop(*self._saving)
        for watch in self._watches:
            await watch.close()
        left = Period.left_in(self._folder, self._folder)
        if period and not any(each.may_have_changes for each in left):
            shutil.rmtree(self._folder, ignore_errors=True)

    def _save_later(self, path: bytes) -> None:
        """The sooner the snapshot, the less can someone else's edit of the same file be taken for ours.

        The pause grows only while the session makes new files, or keeps rewriting the same ones.
        """

        def save() -> None:
            self._timer = None
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
            self.save_soon()

        name = os.path.relpath(path, bytes(self.store.root)) if self.store else path
        if name in self._latest.items and name not in self._made:
            self._pause = _SHORTEST_PAUSE
        loop = asyncio.get_running_loop()
        due = loop.time() + max(self._pause, _PAUSE_FOR_EACH_SECOND_OF_WORK * self._last_duration)
        if self._timer and self._timer.when() <= due:
            return
        if self._timer:
            self._timer.cancel()
        self._timer = loop.call_at(due, save)

    async def _before_write(self, held: Held) -> None:
        period = self._period
        async with self._lock:
            moved = [path for action, path in held.large if action == Action.MOVE]
            is_owed = held.needs_snapshot and self._period is period
            if is_owed or await asyncio.to_thread(_holds_newer_files, moved, self._scope):
                await self._save_or_complain()
            for action, path in held.large:
                await self._put_aside(path, may_link=action in (Action.MOVE, Action.REMOVE))

    async def _put_aside(self, path: bytes, may_link: bool) -> None:
        """Keep the unsaved files at or below `path`, unless this turn wrote them."""
        if not self.store:
            return
        top, extra = os.path.relpath(path, bytes(self.store.root)), self._latest.extra
        below = [each for each in extra if each.startswith(top + b"/")] if os.path.isdir(path) else [top]
        items = {each: extra[each] for each in below if each in extra and each not in self._made}
        unsaved = {each: item for each, item in items.items() if item.unsaved_size is not None}
        try:
            if not may_link and _has_other_names(path) and not await self.store.unshare(path):
                self._made.discard(top)  # so that its loss is named
            if unsaved:
                await self.store.put_aside(unsaved, may_link)
        except StoreError as error:
            self._complain(error)

    def _touches_unsaved(self, period: Period) -> bool:
        latest = self._latest
        with contextlib.suppress(FileNotFoundError):  # the period has ended meanwhile
            for record in period.records():
                if record.is_unsaved:
                    return True
                item = latest.get(record.path)
                if record.existed and (latest.skips(record.path) or (item and item.unsaved_size is not None)):
                    return True
        return False

    async def _save_or_complain(self) -> None:
        """If that fails, the period goes on, and the next snapshot takes in its changes too."""
        try:
            if self.store and self._period:
                await self._save(self.store)
        except StoreError as error:
            self._complain(error)

    async def _save(self, store: Store, prompt: int | None = None) -> Snapshot:
        """End the period and begin the next, which with a `prompt` is a new turn's. Hold the lock."""
        started, period, old = time.monotonic(), self._period, self._latest
        if self._timer:
            self._timer.cancel()
            self._timer = None
        try:
            began = self._publish(replace(self._scope, journal=None))
            made = frozenset(self._made)
            evidence, still_open = await asyncio.to_thread(period.finish, made) if period else (None, {})
            new = await store.save_latest(self._session, old if period else None, prompt is not None)
            if not period:
                files.replace(self._folder / _ROOT, bytes(store.root), durable=False)
            turn = period.prompt if period and prompt is None else prompt or 0
            self._period = Period.begin(self._folder, store.root, turn, new.id, began)
            self._period.still_open = still_open
            self.store, self._latest = store, new
            turn_began = self._scope.turn_began if prompt is None else began
            self._scope = _scope(store, new, self._period, began, turn_began, self._allowed())
            self._note_cells()
        except OSError as error:
            raise StoreError(f"{self._folder} cannot be used ({error.strerror})") from None
        finally:
            self._publish_if_recording(self._scope)
        if period and evidence:
            try:
                await self._record(store, period, old, new, evidence)
                await store.join_packs()
            except StoreError as error:
                self._complain(error)
            period.path.unlink(missing_ok=True)
        if prompt is not None:
            self._made.clear()
            self._named_losses.clear()
        self._last_duration = time.monotonic() - started
        return new

    async def _record(
        self, store: Store, period: Period, old: Snapshot, new: Snapshot, evidence: Evidence
    ) -> None:
        recorded = None if evidence.is_empty else await store.record(old, new, evidence)
        self._made.update(record.path for record in evidence.records if not record.existed)
        if not recorded:
            return
        name, step = recorded
        self._made.update(change.path for change in step.changes)
        log = self._agent.log
        log.append(FilesChanged(period.prompt, str(store.root), name))
        lost = {path: why for path, why in step.lost.items() if path not in self._named_losses}
        self._named_losses.update(lost)
        if lost:
            loss = wording.reasons("This turn removed or changed what /undo cannot bring back", lost)
            log.append(Notice("undo", loss))
            self._agent.say(loss)
        await log.sync()

    async def _stop(self) -> None:
        await self._save_or_complain()
        if self._period:
            self._period.path.unlink(missing_ok=True)
        self.store, self._period, self._scope = None, None, Scope()
        self._publish_if_recording(self._scope)

    def _allowed(self) -> tuple[bytes, ...]:
        return tuple(
            bytes(path) for feature in self._agent.with_role(AccessRole) for path in feature.allowed_paths()
        )

    def _note_cells(self) -> None:
        if not self._period:
            return
        self._period.has_cell |= bool(self._cells)
        self._period.has_unwatched_job |= any(agent.has_background_work for agent in self._unwatched)
        if not all(self._cells.values()) and not self._period.has_unwatched_cell:
            self._period.note_unwatched_cell()

    def _publish(self, scope: Scope) -> int:
        """Give the supervisors a new scope. Returns the time, by the clock that files' times come from."""
        self._agent.log.folder.mkdir(mode=0o700, exist_ok=True)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        files.replace(self._folder / journal.SCOPE, msgspec.msgpack.encode(scope), durable=False)
        return (self._folder / journal.SCOPE).stat().st_ctime_ns

    def _publish_if_recording(self, scope: Scope) -> None:
        try:
            if self._folder.exists():
                self._publish(scope)
        except OSError:  # with no scope, no write waits
            (self._folder / journal.SCOPE).unlink(missing_ok=True)

    def _complain(self, error: StoreError) -> None:
        trouble = scrub(f"/undo may miss the latest changes: {error}.")
        if trouble != self._last_trouble:
            self._last_trouble = trouble
            self._agent.say(trouble)


def _scope(
    store: Store, saved: Snapshot, period: Period, began: int, turn_began: int, allowed: tuple[bytes, ...]
) -> Scope:
    root = bytes(store.root)
    outer = [os.path.normpath(os.path.join(root, saved.git_folder))] if saved.git_folder else []
    sizes = (item.unsaved_size for item in saved.extra.values())
    return Scope(
        roots=(root, *outer),
        skipped=frozenset(os.path.join(root, folder) for folder in saved.skipped - saved.left_out.keys()),
        allowed=allowed,
        journal=period.path.name,
        saved_at=began,
        turn_began=turn_began,
        smallest_unsaved=min([store.largest_saved, *(size for size in sizes if size is not None)]),
    )


def _holds_newer_files(folders: list[bytes], scope: Scope) -> bool:
    """Whether anything in these folders has changed since the files were saved. This blocks."""
    for top in folders:
        for folder, subfolders, names in os.walk(top):
            for name in (*subfolders, *names):
                with contextlib.suppress(OSError):
                    if scope.is_newer(os.lstat(os.path.join(folder, name))):
                        return True
    return False


def _has_other_names(path: bytes) -> bool:
    try:
        return os.lstat(path).st_nlink > 1
    except OSError:
        return False
