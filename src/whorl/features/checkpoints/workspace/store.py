"""The snapshots of one workspace. Any number of sessions and processes may use them at once."""

import asyncio
import contextlib
import functools
import hashlib
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from whorl.core import repository
from whorl.core.git import GitError
from whorl.core.home import Home, project_root
from whorl.core.search_paths import without_projects
from whorl.core.settings import Settings
from whorl.core.text import duration, encoding_of
from whorl.features.checkpoints.workspace import (
    commits,
    keeping,
    large,
    refs,
    restoring,
    run_starts,
    saving,
    snapshot,
    steps,
    upkeep,
)
from whorl.features.checkpoints.workspace.attribution import Evidence, step_between
from whorl.features.checkpoints.workspace.diffs import ChangedFile, add_hunks
from whorl.features.checkpoints.workspace.errors import Pruned, StoreError, TooSlow, Unavailable, reason_of
from whorl.features.checkpoints.workspace.git import StoreGit
from whorl.features.checkpoints.workspace.previewing import changes_at
from whorl.features.checkpoints.workspace.scanning import (
    Rules,
    Scan,
    TooManyFiles,
    ignore_rules,
    outer_git_folder,
)
from whorl.features.checkpoints.workspace.snapshot import Change, Difference, Item, Snapshot, path_and_parents
from whorl.features.checkpoints.workspace.steps import Step
from whorl.features.checkpoints.workspace.tracking import Look, Request, Tracker
from whorl.features.checkpoints.workspace.undoing import Plan, Planner

T = TypeVar("T")

_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
_MOST_PATCHED = 500
_LONGEST_PATCH = 1_000_000


class Store:
    """A workspace's store. Its methods raise `StoreError`, can be cancelled, and never block the loop."""

    scan_kind = Scan

    def __init__(
        self, root: Path, home: Home, env: Mapping[str, str], settings: Settings, private: Collection[Path]
    ) -> None:
        """Whorl's home and the `private` paths are no part of the workspace, even if they lie in it."""
        self.root = root
        self.path = home.checkpoints / hashlib.sha256(bytes(root)).hexdigest()[:16]
        self._home = home
        self._env = env
        self._settings = settings
        self._private = (home.path, *private)
        self._tracker = Tracker.of(self.path)

    @classmethod
    async def around(
        cls, cwd: Path, home: Home, env: Mapping[str, str], settings: Settings, private: Collection[Path]
    ) -> "Store":
        """Return the store of the checkout around `cwd`. If that is a home or ignores `cwd`, of `cwd`."""
        root = await asyncio.to_thread(project_root, cwd)
        whole = cls(root, home, env, settings, private)

        def covers(git: StoreGit) -> bool:
            if whole._holds_a_home():
                return False
            with ignore_rules(git, bytes(root)) as ignored_among:
                return not ignored_among([bytes(cwd.relative_to(root))])

        if root == cwd or await whole._work(covers, settings.checkpoint_timeout):
            return whole
        return cls(cwd, home, env, settings, private)

    async def save(self, also: Snapshot | None = None) -> Snapshot:
        """Save the workspace. The snapshot's `items` cover what those of `also` do, even if now ignored."""

        def save(git: StoreGit) -> Snapshot:
            _, index = self._walk(git, self._rules(), also, also, included=also.items if also else ())
            keeping.keep(self.path, index.snapshot.id)
            return index.snapshot

        return await self._work(save, self._settings.checkpoint_timeout)

    async def save_latest(
        self,
        session: str,
        last: Snapshot | None,
        is_checkpoint: bool,
        look: Look = Look.EVERYTHING,
        paths: Collection[bytes] = (),
    ) -> Snapshot:
        """Save the workspace. Unless it is a checkpoint, the snapshot stays only until the session's next."""
        asked_at = time.monotonic()

        def save(git: StoreGit) -> Snapshot:
            request = Request(
                session, self._rules(), self._settings, last, is_checkpoint, look, paths, asked_at
            )
            # What a turn begins by saving stays saved for all of it, even if the turn has git ignore it.
            walk = functools.partial(self._walk, git, last=last, earlier=None if is_checkpoint else last)
            saved = self._tracker.save(git, request, walk)
            if is_checkpoint:
                keeping.keep(self.path, saved.id)
            return saved

        return await self._work(save, self._settings.checkpoint_timeout)

    async def preview(self, old: Snapshot, paths: set[bytes]) -> list[Change]:
        """Return what some paths held in `old` and what they hold now, without a walk of the workspace."""

        def preview(git: StoreGit) -> list[Change]:
            return changes_at(git, self._rules(), old, paths, self._settings)

        return await self._work(preview, self._settings.checkpoint_timeout)

    async def load(self, name: str, session: str | None = None) -> Snapshot:
        """Load a checkpoint, a cell's state, or one of the two latest snapshots of `session`."""

        def load(git: StoreGit) -> Snapshot:
            holders = (session, keeping.before(session)) if session else ()
            is_latest = any(keeping.latest(self.path, holder) == name for holder in holders)
            if not (is_latest or keeping.renew_snapshot(self.path, name)):
                raise Pruned
            return snapshot.load(git, name)

        return await self._work(load, self._settings.checkpoint_timeout)

    async def keep_start(self, checkpoint: str) -> None:
        """Keep a checkpoint's files for longer than the checkpoint, since a gated run began with them."""
        await self._work(lambda git: run_starts.keep(git, checkpoint), self._settings.checkpoint_timeout)

    async def load_start(self, checkpoint: str) -> Snapshot:
        """Load a checkpoint, or if it has been pruned, what `keep_start` kept of it."""

        def load(git: StoreGit) -> Snapshot:
            is_there = keeping.renew_snapshot(self.path, checkpoint)
            name = checkpoint if is_there else run_starts.find(git, checkpoint)
            if not name:
                raise Pruned
            return snapshot.load(git, name)

        return await self._work(load, self._settings.checkpoint_timeout)

    async def record(self, old: Snapshot, new: Snapshot, evidence: Evidence) -> tuple[str, Step] | None:
        """Store what a session did between two snapshots. Return the step's id and the step, if any.

        If there is a step, the new snapshot is kept too.
        """

        def record(git: StoreGit) -> tuple[str, Step] | None:
            step = step_between(old, new, evidence, functools.partial(large.has, self.path))
            if step.is_empty:
                return None
            keeping.keep(self.path, new.id, keeping.CELLS)
            return steps.write(git, step), step

        return await self._work(record)

    async def steps(self, names: Sequence[str]) -> list[Step]:
        return await self._work(lambda git: steps.read(git, names)) if names else []

    async def keep_step(self, step: Step) -> str:
        """Store a step whose contents the store has, and return its id."""
        return await self._work(lambda git: steps.write(git, step))

    async def plan_undo(self, now: Snapshot, made: Sequence[Step], checkpoint: str) -> tuple[str, Plan]:
        """Plan how to take back the steps `made` since a checkpoint. Return the id of the plan's step too."""

        def plan(git: StoreGit) -> tuple[str, Plan]:
            keeping.keep(self.path, now.id)
            paths = (change.path for step in made for change in (*step.changes, *step.not_made))
            before = None
            if keeping.renew_snapshot(self.path, checkpoint) and any(
                repository.split(path, now.git_folder) for path in paths
            ):
                before = snapshot.load(git, checkpoint, trees=("extra",))
            with git.reading() as content:
                planned = Planner(git, bytes(self.root), before, now, content).plan(made)
            return steps.write(git, planned.step, planned.merged), planned

        return await self._work(plan)

    async def changed_refs(self, changes: Sequence[Change]) -> list[refs.RefChange]:
        def read(git: StoreGit) -> list[refs.RefChange]:
            with git.reading() as content:
                return refs.changed(changes, self.git_folder, content)

        return await self._work(read) if changes else []

    def outside_git(self, changes: Iterable[Change]) -> list[Change]:
        """Pick the changes that concern a file, and not one of git's own."""
        outer = self.git_folder
        return [change for change in changes if change.verb and not repository.split(change.path, outer)]

    async def put_aside(self, files: Mapping[bytes, Item], may_link: bool) -> None:
        """Keep these files, which are too large for a snapshot, before they are removed or changed."""

        def keep(git: StoreGit) -> None:
            for path, item in files.items():
                git.raise_if_stopped()
                large.keep(self.path, bytes(self.root), path, item, may_link, self._most_copied)

        await self._work(keep)

    async def unshare(self, path: bytes) -> bool:
        """Stop sharing a file's content by a hard link, and return whether that worked."""
        return await self._work(lambda git: large.unshare(self.path, path, self._most_copied))

    async def compare(self, old: Snapshot, new: Snapshot) -> Difference:
        return await asyncio.to_thread(snapshot.compare, old, new)

    async def differences(self, old: Snapshot, new: Snapshot) -> list[Change]:
        """List all that differs, with ignored files and git's own."""
        return await asyncio.to_thread(snapshot.differences, old, new)

    async def patch(self, old: Snapshot, new: Snapshot, paths: Sequence[bytes]) -> tuple[str, bool]:
        """Return a unified diff of these files, and whether it had to be cut short."""

        return await self._patch(_files_tree(old), _files_tree(new), paths) if paths else ("", False)

    async def patch_of(self, changes: Sequence[Change]) -> tuple[str, bool]:
        """Return the same for some changes. Files that were too large to save are left out."""
        sides = [[(each.path, each.old) for each in changes], [(each.path, each.new) for each in changes]]
        unsaved = {path for side in sides for path, item in side if item and item.unsaved_size is not None}

        def commit(side: list[tuple[bytes, Item | None]], git: StoreGit) -> str:
            files = ((path, item) for path, item in side if item and item.blob and path not in unsaved)
            return commits.write(git, (), (commits.add(path, item) for path, item in files))[0]

        old, new = [await self._work(functools.partial(commit, side)) for side in sides]
        return await self._patch(old, new, ())

    async def add_hunks(self, files: Sequence[ChangedFile], mask: Callable[[str], str]) -> None:
        """Give each of these files the diff of its two versions, with the secrets masked."""
        await self._work(lambda git: add_hunks(git, files, mask), self._settings.checkpoint_timeout)

    async def restore(self, changes: list[Change], into: Path | None = None) -> dict[bytes, str]:
        """Make the changes, except to files that have changed since. Return what was left, and why."""
        root = bytes(into or self.root)
        most = self._most_copied
        return await self._work(lambda git: restoring.restore(git, root, changes, most, may_link=not into))

    async def prune(self, wait: bool = True) -> None:
        """Do the store's upkeep, which holds up no save, and goes on if this is cancelled.

        If another is under way, wait for it first, or without `wait` leave the work to it.
        """
        git = self._git(is_upkeep=True)

        def prune() -> None:
            with (
                self._explaining(),
                contextlib.suppress(FileNotFoundError),
                upkeep.alone(git, wait) as is_alone,
            ):
                if is_alone:
                    upkeep.run(git, self._settings)
                    for other in keeping.remove_unused(self._home.checkpoints):
                        upkeep.free_expired(self._git(is_upkeep=True, store=other))

        await git.work(prune)

    async def adopt(self, other: "Store") -> None:
        await self._work(lambda git: keeping.adopt(self.path, other.path))

    @property
    def git_folder(self) -> bytes:
        """The relative path of the workspace's git folder, if that lies outside it."""
        return outer_git_folder(bytes(self.root))

    @property
    def _most_copied(self) -> float:
        return self._settings.checkpoint_store_size * saving.MEGABYTE

    async def _patch(self, old: str, new: str, paths: Sequence[bytes]) -> tuple[str, bool]:
        def patch(git: StoreGit) -> bytes:
            command = ("--literal-pathspecs", "diff-tree", "-r", "-p", old, new)
            with git.start(*command, "--", *paths[:_MOST_PATCHED]) as (_, stdout):
                return stdout.read(_LONGEST_PATCH + 1)

        data = await self._work(patch, self._settings.checkpoint_timeout)
        is_cut = len(data) > _LONGEST_PATCH or len(paths) > _MOST_PATCHED
        # Each file has its own encoding.
        parts = re.split(rb"(?m)^(?=diff --git )", data.rpartition(b"\n")[0])
        return "".join(part.decode(encoding_of(part) or "utf-8", "replace") for part in parts), is_cut

    def _walk(
        self,
        git: StoreGit,
        rules: Rules,
        last: Snapshot | None,
        earlier: Snapshot | None,
        included: Iterable[bytes] = (),
    ) -> tuple[Scan, saving.Index]:
        """Save the workspace. If it has outgrown the limit since `last`, skip its largest new folders."""
        crowded = set(last.crowded) if last else set()
        while True:
            try:
                scan = self.scan_kind(git, rules, crowded, set(included), earlier or Snapshot())
                return scan, saving.save(scan, self._settings)
            except TooManyFiles as error:
                folder = _largest_new_folder(error.paths, last) if last else None
                if folder is None:
                    raise
                crowded.add(folder)

    def _rules(self) -> Rules:
        """Return the rules for a scan. Raises `StoreError` if the workspace must not be saved."""
        if self._holds_a_home():
            raise StoreError(f"{self.root} is or holds your home directory, and is not one project")
        root = bytes(self.root)
        private = {os.path.relpath(os.path.realpath(bytes(path)), root) for path in self._private}
        if b"." in private:
            raise StoreError(f"{self.root} is Whorl's own home")
        inside = frozenset(path for path in private if not path.startswith(b"../"))
        return Rules(root, self._settings.checkpoint_files, inside)

    def _holds_a_home(self) -> bool:
        return Path(os.path.realpath(self._env.get("HOME") or "/")).is_relative_to(self.root)

    async def _work(self, function: Callable[[StoreGit], T], seconds: float | None = None) -> T:
        """Run a function on a thread, with the store locked. Its failures become `StoreError`."""
        git = self._git()

        def locked() -> T:
            git.program()  # so that no store is made where there is no git
            with self._tracker.queue, self._explaining(), keeping.locked(git, self._settings.checkpoint_days):
                return function(git)

        try:
            return await asyncio.wait_for(git.work(locked), seconds)
        except TimeoutError:
            limit = duration(seconds or 0)
            raise TooSlow(f"reading {self.root} took over {limit} (checkpointTimeout)") from None

    def _git(self, is_upkeep: bool = False, store: Path | None = None) -> StoreGit:
        return StoreGit(store or self.path, without_projects(self._env, self.root)["PATH"], is_upkeep)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        """Turn a failure of the disk or of git into a `StoreError`."""
        try:
            yield
        except OSError as error:
            where = os.fsdecode(error.filename or self.path)
            raise Unavailable(f"{where} cannot be used ({reason_of(error)})") from None
        except GitError as error:
            raise Unavailable(str(error)) from None
        except msgspec.DecodeError:
            raise StoreError(f"{self.path} is damaged") from None


def _largest_new_folder(paths: Iterable[bytes], last: Snapshot) -> bytes | None:
    sizes: Counter[bytes] = Counter()
    for path in paths:
        above = path_and_parents(os.path.dirname(path))
        new_folders = [folder for folder in above if folder not in last.items]
        sizes.update(new_folders[-1:])
    return max(sizes, key=sizes.__getitem__, default=None)


def _files_tree(saved: Snapshot) -> str:
    has_files = any(item.blob for item in saved.items.values())
    return f"{saved.id}:files" if has_files else _EMPTY_TREE
