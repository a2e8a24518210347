"""The snapshots of one workspace. Any number of sessions and processes may use them at once."""

import asyncio
import hashlib
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from whorl.home import Home, project_root
from whorl.settings import Settings
from whorl.text import duration, error_handler
from whorl.workspace import keeping, restoring, saving, snapshot
from whorl.workspace.git import Git, StoreError
from whorl.workspace.scanning import Scan, ignore_rules, trouble
from whorl.workspace.snapshot import Difference, Snapshot

T = TypeVar("T")

_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
_MOST_PATCHED = 500
_LONGEST_PATCH = 1_000_000


class TooSlow(StoreError):
    pass


class Pruned(StoreError):
    pass


class Store:
    """Its methods raise `StoreError`, can be cancelled, and never block the loop."""

    def __init__(
        self, root: Path, home: Home, env: Mapping[str, str], settings: Settings, private: Collection[Path]
    ) -> None:
        """Whorl's home and the `private` paths are no part of the workspace, even if they lie in it."""
        self.root = root
        self.path = home.checkpoints / hashlib.sha256(bytes(root)).hexdigest()[:16]
        self._home, self._env, self._settings = home, env, settings
        self._private = (home.path, *private)

    @classmethod
    async def around(
        cls, cwd: Path, home: Home, env: Mapping[str, str], settings: Settings, private: Collection[Path]
    ) -> "Store":
        """For the checkout that holds `cwd`. If that is a home directory or ignores `cwd`, for `cwd`."""
        root = await asyncio.to_thread(project_root, cwd)
        whole = cls(root, home, env, settings, private)

        def covers(git: Git) -> bool:
            if whole._holds_a_home():
                return False
            with ignore_rules(git, bytes(root)) as ignored_among:
                return not ignored_among([bytes(cwd.relative_to(root))])

        if root == cwd or await whole._work(covers, settings.checkpoint_timeout):
            return whole
        return cls(cwd, home, env, settings, private)

    async def save(self, also: Snapshot | None = None) -> Snapshot:
        """The workspace as it is now. It covers what `also` does, even what has come to be ignored."""

        def save(git: Git) -> Snapshot:
            if self._holds_a_home():
                raise StoreError(f"{self.root} is or holds your home directory, and is not one project")
            root, most = bytes(self.root), self._settings.checkpoint_files
            private = {os.path.relpath(os.path.realpath(bytes(path)), root) for path in self._private}
            if b"." in private:
                raise StoreError(f"{self.root} is Whorl's own home")
            scan = Scan(git, root, most, private, also.items if also else ())
            return saving.save(git, root, scan, self._settings)

        return await self._work(save, self._settings.checkpoint_timeout)

    async def load(self, name: str) -> Snapshot:
        def load(git: Git) -> Snapshot:
            if not keeping.renew(self.path, name):
                raise Pruned("the checkpoint has been pruned (checkpointDays, checkpointsKept)")
            return snapshot.load(git, name)

        return await self._work(load, self._settings.checkpoint_timeout)

    async def compare(self, old: Snapshot, new: Snapshot) -> Difference:
        return await asyncio.to_thread(snapshot.compare, old, new)

    async def patch(self, old: Snapshot, new: Snapshot, paths: Sequence[bytes]) -> tuple[str, bool]:
        """A unified diff of these files, and whether it had to be cut short."""

        def patch(git: Git) -> bytes:
            trees = (f"{each.id}:files" if _has_files(each) else _EMPTY_TREE for each in (old, new))
            command = ("--literal-pathspecs", "diff-tree", "-r", "-p", *trees, "--")
            with git.start(*command, *paths[:_MOST_PATCHED]) as (_, answers):
                return answers.read(_LONGEST_PATCH + 1)

        data = await self._work(patch, self._settings.checkpoint_timeout) if paths else b""
        cut = len(data) > _LONGEST_PATCH or len(paths) > _MOST_PATCHED
        return data.rpartition(b"\n")[0].decode("utf-8", error_handler("utf-8")), cut

    async def restore(self, difference: Difference, into: Path | None = None) -> dict[bytes, str]:
        """Make its changes, except to files that have changed since. Returns what was left, and why."""
        root = bytes(into or self.root)
        return await self._work(lambda git: restoring.restore(git, root, difference.changes))

    async def prune(self) -> None:
        def prune(git: Git) -> None:
            keeping.prune(git, self._settings.checkpoints_kept, self._settings.checkpoint_days)
            keeping.remove_unused(self._home.checkpoints)

        await self._work(prune)

    def _holds_a_home(self) -> bool:
        return Path(os.path.realpath(self._env.get("HOME") or "/")).is_relative_to(self.root)

    async def _work(self, function: Callable[[Git], T], seconds: float | None = None) -> T:
        git = Git(self.path, self._env.get("PATH", os.defpath))

        def locked() -> T:
            git.program()
            try:
                with keeping.locked(git, self._settings.checkpoint_days):
                    return function(git)
            except OSError as error:
                where = os.fsdecode(error.filename or self.path)
                raise StoreError(f"{where} cannot be used ({trouble(error)})") from None
            except msgspec.DecodeError:
                raise StoreError(f"{self.path} is damaged") from None

        try:
            return await asyncio.wait_for(git.work(locked), seconds)
        except TimeoutError:
            limit = duration(seconds or 0)
            raise TooSlow(f"reading {self.root} took over {limit} (checkpointTimeout)") from None


def _has_files(each: Snapshot) -> bool:
    return any(item.blob for item in each.items.values())
