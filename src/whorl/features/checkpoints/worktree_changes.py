"""Finding what changes in a sub-agent's worktree, which no checkpoint covers.

A flag beside the journals makes the next write in the worktree wait for the host. So the files are first
saved just before one of them changes, and are looked at again only after a write.
"""

import asyncio
import contextlib
import os
from pathlib import Path

from whorl.agent.agent import Agent
from whorl.core.text import encodable
from whorl.features.checkpoints.pruner import Pruner
from whorl.features.checkpoints.reporting import Reporter
from whorl.features.checkpoints.workspace import diffs
from whorl.features.checkpoints.workspace.errors import StoreError
from whorl.features.checkpoints.workspace.scratch import ScratchStore
from whorl.features.checkpoints.workspace.snapshot import Snapshot
from whorl.features.checkpoints.writes import journal, watch


class Worktrees:
    """The worktrees in which the loaded sub-agents of one tree work."""

    def __init__(self, root: Agent, flags: Path) -> None:
        self._root = root
        self._folder = root.home.worktrees / root.log.header.id
        self.real_folder = self._folder.resolve()
        self._flags = flags
        self._by_name: dict[str, WorktreeChanges] = {}

    def holding(self, path: Path) -> Path | None:
        """Return the sub-agent's worktree that holds a path, if any. The session's own is none of these."""
        for folder in (self._folder, self.real_folder):
            if folder in path.parents:
                name = path.relative_to(folder).parts[0]
                return None if self._root.cwd.is_relative_to(self.real_folder / name) else folder / name
        return None

    def join(self, reporter: Reporter, worktree: Path) -> "WorktreeChanges":
        """Have a worktree's changes reported for one more agent."""
        name = worktree.name
        if name not in self._by_name:
            self._by_name[name] = WorktreeChanges(self._root, worktree, self._flag(name))
        self._by_name[name].reporters.insert(0, reporter)
        return self._by_name[name]

    async def before_write(self, name: str) -> None:
        if name in self._by_name:
            await self._by_name[name].before_write()
        else:  # a host that was killed has left the flag
            self._flag(name).unlink(missing_ok=True)

    def _flag(self, name: str) -> Path:
        return self._flags / f"{journal.FLAG.decode()}{name}"


class WorktreeChanges:
    """Reports the changes in one worktree, for the agents that work in it."""

    def __init__(self, root: Agent, worktree: Path, flag: Path) -> None:
        self.reporters: list[Reporter] = []
        """Those of its loaded agents. The last, whose cell last began or ended, gets the changes."""
        self._agent = root
        self._store = ScratchStore(worktree, root.home, root.env, root.settings, ())
        self._pruner = Pruner(root)
        self._flag = flag
        self._lock = asyncio.Lock()
        self._latest: Snapshot | None = None
        self._may_have_changed = False
        self._has_failed = False

    def shows(self, path: Path) -> bool:
        """Tell whether a change that has been made to this file will be reported."""
        folder, root = path.parent.resolve(), self._store.root.resolve()
        if not (self._latest and folder.is_relative_to(root)):
            return False
        return diffs.is_shown(bytes(folder.relative_to(root) / path.name), self._latest)

    async def before_write(self) -> None:
        """Save the files, unless their earlier state is known, and let writes go on."""
        async with self._lock:
            self._latest = self._latest or await self._save()
            self._may_have_changed = True
            self._flag.unlink(missing_ok=True)

    async def cell_starts(self, reporter: Reporter, is_watched: bool) -> None:
        await self.report()  # so that what came before does not count as the cell's
        self._put_last(reporter)
        reporter.is_in_cell = True
        if not is_watched:
            await self.before_write()

    async def cell_ended(self, reporter: Reporter, is_watched: bool) -> str:
        """Return the lines that tell the model what has changed."""
        self._put_last(reporter)
        self._may_have_changed |= not is_watched
        await self.report()
        return await reporter.end_cell(is_watched)

    async def report(self) -> None:
        """Report what has changed since the last report, and have the next write wait."""
        async with self._lock:
            if self._has_failed or not self.reporters:
                return
            with contextlib.suppress(OSError):  # the recorder says what is wrong with that folder
                self._flag.touch()
            old = self._latest
            if not (old and self._may_have_changed):
                return
            has_open_file = await self._has_open_file()
            if new := await self._save():
                changes = (await self._store.compare(old, new)).changes
                self._latest = new
                self._may_have_changed = has_open_file
                await self.reporters[-1].add(self._store, diffs.shown_among(changes, old, new))

    async def leave(self, reporter: Reporter) -> None:
        """Let go of an agent that is unloaded. After the last, nothing is kept."""
        async with self._lock:
            self.reporters = [other for other in self.reporters if other is not reporter]
            if not self.reporters:
                self._latest = None
                self._flag.unlink(missing_ok=True)
                await self._pruner.close()
                await self._store.discard()

    def _put_last(self, reporter: Reporter) -> None:
        self.reporters.sort(key=lambda other: other is reporter)

    async def _has_open_file(self) -> bool:
        """Tell whether a file here is open for writing, and so can change with no call that would wait."""
        kernels = (reporter.agent.cells.kernel for reporter in self.reporters)
        paths = await asyncio.to_thread(watch.open_for_writing, {kernel.pid for kernel in kernels if kernel})
        inside = os.path.join(bytes(self._store.root.resolve()), b"")
        return any(path.startswith(inside) for path in paths)

    async def _save(self) -> Snapshot | None:
        """Save the files. After a failure, stop trying, or every cell might wait as long."""
        store = self._store
        if self._has_failed or not self.reporters or store.root.is_symlink():
            return None
        try:
            self._pruner.count_save(store)
            return await store.save_latest(self._agent.log.header.id, self._latest, is_checkpoint=False)
        except StoreError as error:
            self._has_failed = True
            self._latest = None
            self._agent.say(encodable(f"Changes in a sub-agent's worktree will not be shown: {error}."))
            return None
