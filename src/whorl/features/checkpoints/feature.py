"""When checkpoints are taken, and the commands that use them."""

import asyncio
import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from whorl.agent.agent import Agent
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.interfaces import FileUndo, Return
from whorl.agent.roles import KernelRole, LifecycleRole, Proposal, TurnRole
from whorl.agent.storage import Deletion, StorageRole
from whorl.agent.turn import Turn
from whorl.client import items
from whorl.core.errors import WhorlError
from whorl.core.home import project_root
from whorl.core.log.entries import ChangeSet, Entry, FileEdited, Input
from whorl.core.messages import ToolCall
from whorl.core.tasks import Signal, stop
from whorl.core.text import encodable
from whorl.features.checkpoints import showing, wording
from whorl.features.checkpoints.cell_changes import CellChanges
from whorl.features.checkpoints.entries import Checkpoint
from whorl.features.checkpoints.folds import Saved, Turns
from whorl.features.checkpoints.recorder import Recorder
from whorl.features.checkpoints.reporting import Reporter
from whorl.features.checkpoints.start_keeper import StartKeeper
from whorl.features.checkpoints.stores import Stores
from whorl.features.checkpoints.undoing import Undoing
from whorl.features.checkpoints.workspace import forgetting
from whorl.features.checkpoints.workspace.errors import StoreError, TooSlow, Unavailable
from whorl.features.checkpoints.worktree_changes import WorktreeChanges
from whorl.kernel.process import Kernel

_OFF = "the setting checkpoints is off"
_HEAD_START = 0.03
"""Seconds that git leaves to the model request, which starting it would hold up."""
_EVERYWHERE = Path("/")
_LONGEST_FINAL_WAIT = 3.0
"""Seconds that a run waits for a checkpoint that no cell has needed."""


class Checkpoints(Feature, TurnRole, KernelRole, LifecycleRole, FileUndo, StorageRole):
    """Takes a checkpoint before each turn. What a sub-agent changes counts as work of its root's turn."""

    folds = (Turns, Saved)
    kernel_code = {"whorl.features.checkpoints.writes.journal_writer": ()}

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._root: Checkpoints = agent.root.feature(Checkpoints) if agent.parent else self
        self._stores = Stores(agent)
        parent = agent.parent.feature(Checkpoints) if agent.parent else None
        self._reporter: Reporter = Reporter(agent, parent._reporter if parent else None)
        self._recorder: Recorder = parent._recorder if parent else Recorder(agent, self._stores.at)
        self._changes: CellChanges = (
            parent._changes if parent else CellChanges(self._recorder, self._reporter)
        )
        self._worktree: WorktreeChanges | None = None
        self._worktree_reporter: Reporter = Reporter(agent, None, is_in_project=False)
        if parent and (worktree := self._recorder.worktrees.holding(agent.cwd)):
            self._worktree = self._recorder.worktrees.join(self._worktree_reporter, worktree)
            if parent._worktree is self._worktree:
                self._worktree_reporter.parent = parent._worktree_reporter
        self._undoing = Undoing(agent, self._stores, self._recorder)
        self._starts = StartKeeper(agent, self._stores)
        self._catching_up: asyncio.Task[None] | None = None
        self._undoable: Path | None = _EVERYWHERE
        self._has_tried_to_save = False
        """Since the session was loaded."""
        self._failure: StoreError | None = None
        """Why the last try to take a checkpoint failed."""
        self._closed = False
        self._needed = Signal()
        agent.log.followers.append(self._follow)
        is_midway = parent is None and self._undoing.is_unfinished
        # Half of a rewind must not wait until the session is next given work.
        self._recovering = asyncio.create_task(self._recover()) if is_midway else None

    @staticmethod
    def item_for(entry: Entry) -> items.Item | None:
        match entry:
            case FileEdited():
                return items.Edit(entry.path, entry.diff, entry.note)
            case ChangeSet() if entry.summary:
                return items.Event("note", entry.summary, level="line")
        return None

    @staticmethod
    def sessions_deleted(deletion: Deletion) -> dict[str, list[str]]:
        try:
            forgetting.forget(deletion)
        except (WhorlError, OSError) as error:
            return {log.stem: [f"Its checkpoints are left to expire: {error}."] for log in deletion.logs}
        return {}

    @property
    def has_background_work(self) -> bool:
        return self._recovering is not None and not self._recovering.done()

    def undoable_folder(self) -> Path | None:
        return self._undoable

    def has_outage(self) -> bool:
        return isinstance(self._failure, Unavailable)

    def shows_changes_to(self, path: Path) -> bool:
        if self.agent.copy:
            return False
        return self._recorder.shows(bytes(path)) or bool(self._worktree and self._worktree.shows(path))

    async def saved(self) -> None:
        await self._root._wait_until_caught_up()
        await self._recorder.saved()

    async def plan_return(self, entry: int, keeps_files: bool = False) -> Return:
        await self.saved()
        return self._undoing.without_files(entry) if keeps_files else await self._undoing.plan_return(entry)

    async def plan_undo(self) -> Return:
        await self.saved()
        return await self._undoing.plan_undo()

    async def plan_redo(self) -> Return:
        await self.saved()
        return await self._undoing.plan_redo()

    async def before_cell(self, call: ToolCall) -> Proposal:
        await self._root._wait_until_caught_up(for_cell=True)
        return ()

    async def prepare_kernel(self, kernel: Kernel, fresh: bool) -> str | None:
        if self.agent.root.settings.checkpoints and not self.agent.copy:
            if fresh:
                self._recorder.kernels.watch_cells(self.agent, kernel)
            turn = self.agent.log.fold(Turn)
            if turn.calls and not turn.started:
                await self._cell_starts()
        return None

    async def prepare_apart(self, kernel: Kernel) -> None:
        if self.agent.root.settings.checkpoints and not self.agent.copy:
            await self._root._wait_until_caught_up(for_cell=True)
            self._recorder.kernels.watch(kernel)

    async def before_outside_work(self) -> None:
        if self.agent.log.fold(Turn).started and not self.agent.copy:
            await self._cell_starts(is_watched=False)

    async def after_cell(self, kernel: Kernel, cell: int) -> str | None:
        was_watched = self._recorder.watches(self.agent)
        lines = [await self._changes.cell_ended(self._reporter)]
        if self._worktree and self._worktree_reporter.is_in_cell:
            lines.append(await self._worktree.cell_ended(self._worktree_reporter, was_watched))
        return "\n".join(filter(None, lines))

    def kernel_ended(self) -> None:
        self._changes.kernel_ended(self._reporter)
        self._worktree_reporter.is_in_cell = False

    async def background(self) -> None:
        self._start_catching_up()

    async def settle(self, final: bool) -> None:
        if self._worktree:
            await self._worktree.report()
        if self.agent.parent:
            return
        await self._recorder.saved()
        if final:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_FINAL_WAIT):
                    await self._wait_until_caught_up()

    async def close(self) -> None:
        self._closed = self._undoing.is_closed = True
        self._changes.forget(self._reporter)
        await stop(self._catching_up)
        await self._starts.close()
        if self._recovering:
            await asyncio.wait([self._recovering])
        if self._worktree:
            await self._worktree.leave(self._worktree_reporter)
        if self.agent.parent is None:
            await self._recorder.close()

    async def carry_over(self) -> Sequence[str]:
        await self._wait_until_caught_up()
        return await showing.changed_in_session(self.agent, self._stores)

    @command("files.diff", slash="diff")
    async def diff(self, since: Literal["prompt", "session"] = "prompt") -> str:
        """Show how the files have changed in the last turn, or with `session` since the first."""
        await self.saved()
        return await showing.diff(self.agent, self._stores, since)

    async def _cell_starts(self, is_watched: bool = True) -> None:
        await self._changes.cell_starts(self._reporter, is_watched)
        if self._worktree and self.agent.root.settings.checkpoints:
            await self._worktree.cell_starts(self._worktree_reporter, self._recorder.watches(self.agent))

    def _follow(self, entry: Entry) -> None:
        # On delivery and not on queueing, because the work in hand changes files while a prompt waits.
        if isinstance(entry, Input):
            self._start_catching_up()
        if not self._closed:
            self._starts.follow(entry)

    def _start_catching_up(self, is_needed: bool = False) -> None:
        if not self._closed and (self._catching_up is None or self._catching_up.done()):
            self._catching_up = asyncio.create_task(self._catch_up(is_needed))

    async def _wait_until_caught_up(self, for_cell: bool = False) -> None:
        has_caught_up = self._catching_up is not None and self._catching_up.done()
        if not has_caught_up or self._prompts_without_checkpoint() or self._undoing.is_unfinished:
            self._start_catching_up(is_needed=True)
            self._needed.fire()
            if self._catching_up:
                await asyncio.shield(self._catching_up)
        if for_cell and (self.has_outage() or not self._has_tried_to_save):
            await self._take_late_checkpoint()

    async def _take_late_checkpoint(self) -> None:
        """Save the files in the middle of a turn: after an outage, or when the session has been loaded."""
        log = self.agent.log
        prompts = log.fold(Turns).prompts
        prompt = prompts[-1].id if prompts else 0
        root, snapshot, note = await self._take_checkpoint(prompt)
        earlier = log.fold(Saved).by_prompt.get(prompt)
        if snapshot and earlier and not earlier.snapshot:
            self.agent.append(Checkpoint(prompt, str(root), snapshot, note, True))

    def _prompts_without_checkpoint(self) -> list[int]:
        """Return the prompts that lack a checkpoint, and can still get a true one since no cell has run."""
        log = self.agent.log
        waiting = []
        for prompt in reversed(log.fold(Turns).prompts):
            if prompt.id < log.fold(Turn).last_cell or prompt.id in log.fold(Saved).by_prompt:
                break
            waiting.append(prompt.id)
        return waiting[::-1]

    async def _recover(self) -> str | None:
        """Finish what a crash cut short, and return anything that the user should hear of that."""
        await self._stores.follow_moves()
        await self._recorder.recover()
        return await self._undoing.finish()

    async def _catch_up(self, is_needed: bool) -> None:
        """Finish what a crash cut short, and take the checkpoints that the log lacks."""
        agent = self.agent
        if agent.settings.checkpoints:
            await asyncio.wait([self._needed.next()], timeout=0 if is_needed else _HEAD_START)
        if agent.parent is None:
            if self._recovering:
                await asyncio.wait([self._recovering])
            recovered, self._recovering = self._recovering, None
            if report := await (recovered or self._recover()):
                agent.say(report)
        while prompts := self._prompts_without_checkpoint():
            root, snapshot, note = await self._take_checkpoint(prompts[-1])
            if note not in ("", _OFF, agent.log.fold(Saved).last_note):
                agent.say(note if snapshot else f"No checkpoint for /undo and /diff: {note}.")
            agent.append(*(Checkpoint(prompt, str(root), snapshot, note, True) for prompt in prompts))
            if snapshot:
                self._recorder.pruner.start(self._stores.at(str(root)))

    async def _take_checkpoint(self, prompt: int) -> tuple[Path, str | None, str]:
        """Save the files. Return the root, the snapshot's id if there is one, and the checkpoint's note."""
        agent = self.agent
        try:
            if isinstance(self._failure, TooSlow):  # or every prompt's first cell would wait as long
                return agent.cwd, None, encodable(str(self._failure))
            if not agent.settings.checkpoints:
                return agent.cwd, None, _OFF
            store = await self._stores.here()
            snapshot = await self._recorder.begin_turn(store, prompt)
        except StoreError as error:
            self._failure = error
            self._undoable = None
            return agent.cwd, None, encodable(str(error))
        finally:
            self._has_tried_to_save = True
        self._failure = None
        self._undoable = _EVERYWHERE if store.root == project_root(agent.cwd) else store.root
        return store.root, snapshot.id, wording.reasons("/undo will not cover", snapshot.left_out, 5)
