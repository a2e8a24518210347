"""The states that a session's files have been in, for use without a running agent."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from whorl.core import moved_folders
from whorl.core.home import Home
from whorl.core.log.entries import Entry
from whorl.core.log.location import Location
from whorl.core.settings import Settings
from whorl.features.checkpoints import wording
from whorl.features.checkpoints.folds import Saved
from whorl.features.checkpoints.workspace import diffs, steps
from whorl.features.checkpoints.workspace.errors import StoreError
from whorl.features.checkpoints.workspace.snapshot import Snapshot
from whorl.features.checkpoints.workspace.store import Store


class FileStates:
    """Reads a session's states from its project's store. It never changes the project.

    Its methods raise `StoreError`, which is `Pruned` for a state that has been dropped.
    """

    def __init__(
        self, entries: Iterable[Entry], home: Home, env: Mapping[str, str], settings: Settings
    ) -> None:
        """`entries` are all those of a root agent's log, in the order of the file."""
        self._saved = Saved()
        self._location = Location()
        for entry in entries:
            self._saved.apply(entry)
            self._location.apply(entry)
        self._home, self._env, self._settings = home, env, settings

    def changing_cells(self) -> list[int]:
        """Return the ids of the `CellStarted` entries of the cells that changed files, on any branch."""
        return sorted({step.cell for step in self._saved.steps if step.cell})

    async def move_copy(self, copy: Path, start: int | None, end: int) -> dict[bytes, str]:
        """Bring a copy of the project from its state just after the entry `start` to that after `end`.

        With no `start`, it is a copy of the project as it is now. A state includes the user's edits until
        then. For a cell's state, give its result's id. Returns what was left as it is, with the reasons.
        """
        store, wanted = await self._state_after(end)
        if copy.resolve() == store.root:
            raise StoreError(f"{copy} is the project itself, and not a copy")
        present = await store.save(also=wanted) if start is None else (await self._state_after(start))[1]
        changes = await store.differences(present, wanted)
        # A linked worktree's git folder lies outside it, so the copy has none of its own.
        inside = [change for change in changes if not change.path.startswith(b"../")]
        return await store.restore(inside, copy.resolve())

    async def diff(self, cell: int) -> str:
        """Return a unified diff of what a cell wrote, by its `CellStarted` id. The caller masks secrets."""
        recorded = [step for step in self._saved.steps if step.cell == cell]
        if not recorded:
            return ""
        store, after = await self._state_after(recorded[-1].position)
        changes = steps.combined(await store.steps([step.step for step in recorded]))
        patch, is_cut = await store.patch_of([each for each in changes if diffs.is_shown(each.path, after)])
        return wording.paragraphs(patch, wording.CUT if is_cut else "")

    async def _state_after(self, entry: int) -> tuple[Store, Snapshot]:
        root, snapshot = self._saved.snapshot_after(entry)
        if not snapshot:
            raise StoreError("the files were not saved at that point")
        root = moved_folders.follow(root, [(move.old, move.new) for move in self._location.moves])
        store = Store(Path(root), self._home, self._env, self._settings, ())
        return store, await store.load(snapshot)
