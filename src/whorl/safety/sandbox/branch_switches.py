"""Finishing a cell's `git checkout`, which cannot replace the project's read-only settings.

Git skips such a file and exits 0. Whorl then writes the file itself, but only in a version that some branch
had before the first cell ran, so a commit is no way for a cell to plant settings.
"""

import asyncio
import contextlib
import os
import re
from pathlib import Path

from msgspec import Struct

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.interfaces import FileUndo
from whorl.agent.roles import KernelRole, Proposal, TurnRole
from whorl.core import files, mcp_servers, size_limits, trust
from whorl.core.errors import WhorlError
from whorl.core.git import Git
from whorl.core.home import project_root
from whorl.core.log.entries import Notice
from whorl.core.messages import ToolCall
from whorl.core.repository import git_folder
from whorl.kernel.process import Kernel
from whorl.safety.sandbox.layout import guarded_files, protected_paths

_MOST_BRANCHES = 500


class _Versions(Struct):
    """One file on the branches that there were before the first cell."""

    contents: dict[str, bytes]
    """By blob id. They are read at once, since a cell can write in git's folder."""
    lacking: set[str]
    """The commits that have no such file."""
    checked_out: str | None
    """The blob id that the working file was last known to stand for."""


class BranchSwitches(Feature, TurnRole, KernelRole):
    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._versions: dict[str, _Versions] | None = None
        """By path in the project."""
        self._git_folder = Path()
        """This checkout's own, if it is a worktree."""
        self._index: object = None
        self._moves_seen = 0
        """Bytes of HEAD's reflog."""
        self._notes: list[str] = []

    async def before_cell(self, call: ToolCall) -> Proposal:
        if (
            self._versions is None
            and self.agent.parent is None
            and self.agent.settings.sandbox == "workspace"
        ):
            root = project_root(self.agent.cwd)
            versions = {}
            for path in (mcp_servers.project_file(root), trust.settings_of(root), *guarded_files(self.agent)):
                if path.is_file() and git_folder(str(root)):
                    name = path.relative_to(root).as_posix()
                    with contextlib.suppress(WhorlError, OSError):  # as in a repository with no commit
                        versions[name] = await self._read_versions(name)
            self._versions = versions
            if versions:
                self._has_been_reset()
        return ()

    async def after_cell(self, kernel: Kernel, cell: int) -> None:
        await self.agent.root.feature(BranchSwitches).catch_up()

    async def before_request(self) -> Proposal:
        notes, self._notes = self._notes, []
        return [Notice("sandbox", note) for note in notes]

    async def catch_up(self) -> None:
        """Bring the read-only files to the commit that is checked out, if git has been at work."""
        if not self._versions:
            return
        index = files.version(self._git_folder / "index")
        if index == self._index:
            return
        self._index = index
        is_reset = self._has_been_reset()
        for name, versions in self._versions.items():
            with contextlib.suppress(WhorlError, OSError):
                await self._finish(name, versions, is_reset)

    @property
    def _git(self) -> Git:
        return Git(project_root(self.agent.cwd), self.agent.env, avoid_side_effects=True)

    def _has_been_reset(self) -> bool:
        """Return whether `git reset`, which may keep the files, has moved HEAD since the last call."""
        try:
            with size_limits.open_file(self._git_folder / "logs" / "HEAD") as reflog:
                reflog.seek(self._moves_seen)
                moves = reflog.read(size_limits.MIB)
                self._moves_seen = reflog.seek(0, os.SEEK_END)
        except (OSError, WhorlError):
            return False
        return bool(re.search(rb"(?m)^(\w+) (?!\1).*\treset: ", moves))

    async def _read_versions(self, name: str) -> _Versions:
        git = self._git
        self._git_folder = Path(await git.line("rev-parse", "--absolute-git-dir"))
        listing = ("--sort=-committerdate", f"--count={_MOST_BRANCHES}", "--format=%(objectname)")
        commits = [await git.line("rev-parse", "HEAD"), *await git.lines("for-each-ref", *listing)]
        asked = "".join(f"{commit}:{name}\n" for commit in commits).encode()
        found = await git.run("cat-file", "--batch-check", given=asked)
        rows = [row.split() for row in found.stdout.decode().splitlines()]
        blobs = {commit: row for commit, row in zip(commits, rows, strict=False) if row[1] == "blob"}
        small = {blob for blob, _, size in blobs.values() if int(size) <= size_limits.MIB}
        contents = {blob: await git.output("cat-file", "blob", blob) for blob in small}
        checked_out = blobs[commits[0]][0] if commits[0] in blobs else None
        return _Versions(contents, set(commits) - blobs.keys(), checked_out)

    async def _finish(self, name: str, versions: _Versions, is_reset: bool) -> None:
        git = self._git
        path = git.folder / name
        wanted = await git.find("rev-parse", "--verify", f"HEAD:{name}")
        if wanted == versions.checked_out or wanted != await git.find("rev-parse", "--verify", f":{name}"):
            return
        before = versions.contents.get(versions.checked_out or "")
        versions.checked_out = wanted
        if not path.exists() or path.resolve() != path:
            return
        present = await asyncio.to_thread(size_limits.read, path, size_limits.MIB)
        if wanted and present == await git.output("cat-file", "blob", wanted):
            return
        head = await git.line("rev-parse", "HEAD")
        is_known = wanted in versions.contents if wanted else head in versions.lacking
        is_protected = any(
            path.is_relative_to(os.path.realpath(other)) for other in protected_paths(self.agent)
        )
        if present != before or not is_known or is_protected or is_reset:
            note = (
                f"{name} is read-only, so it is not as the new HEAD has it. Do not commit that by mistake. "
                f"The user can read `git diff HEAD -- {name}` and update it."
            )
            self.agent.say(note)
        else:
            await self.agent.feature(FileUndo).before_outside_work()
            if wanted:
                path.write_bytes(versions.contents[wanted])  # in place, which keeps it mounted read-only
            else:
                path.unlink()
            note = f"Git could not change the read-only {name}, so Whorl has. The switch is now whole."
        self._notes.append(note)
