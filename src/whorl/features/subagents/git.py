"""Running git in a checkout that a sub-agent has worked in."""

import asyncio
import os
from pathlib import Path

from whorl.core.errors import WhorlError
from whorl.core.text import decode
from whorl.kernel import confined
from whorl.kernel.frames import Start

_SETTINGS = (
    # Hooks are the user's, and not meant for these commands.
    *("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c", "commit.gpgSign=false"),
    *("-c", "user.name=Whorl", "-c", "user.email=whorl@localhost", "-c", "log.showSignature=false"),
    # A worktree's reflog is the only record of the commits that its HEAD has left.
    *("-c", "core.logAllRefUpdates=true"),
)
_LOCATIONS = (b"GIT_DIR", b"GIT_WORK_TREE", b"GIT_INDEX_FILE")


class GitError(WhorlError):
    """Git ran, and refused."""


class Git:
    """Git in one folder. It is confined as a kernel is, since a cell can set filters that run its code."""

    def __init__(self, folder: Path, start: Start, look_above: bool = False) -> None:
        """Unless `look_above`, the folder must be the top of a checkout."""
        self.folder, self._start = folder, start
        self._env = {name: value for name, value in start.env.items() if name not in _LOCATIONS}
        if not look_above:
            self._env[b"GIT_CEILING_DIRECTORIES"] = os.fsencode(folder.parent)

    def inside(self, path: str) -> "Git":
        """Git in a repository that is nested in this one."""
        return Git(self.folder / path, self._start)

    async def text(self, *arguments: str, **variables: str) -> str:
        """The output, to show. `variables` are added to the environment."""
        return decode(await self._run(arguments, variables))

    async def line(self, *arguments: str, **variables: str) -> str:
        """The one name that git prints, in a form that can be given back to it."""
        return os.fsdecode(await self._run(arguments, variables)).removesuffix("\n")

    async def lines(self, *arguments: str) -> list[str]:
        output = await self.line(*arguments)
        return [line for line in output.split("\n") if line]

    async def paths(self, *arguments: str) -> list[str]:
        output = await self.line(*arguments, "-z")
        return [path for path in output.split("\0") if path]

    async def find(self, *arguments: str) -> str | None:
        """As `line`, but None if git refuses."""
        try:
            return await self.line(*arguments)
        except GitError:
            return None

    async def succeeds(self, *arguments: str) -> bool:
        return await self.find(*arguments) is not None

    async def _run(self, arguments: tuple[str, ...], variables: dict[str, str]) -> bytes:
        pipe = asyncio.subprocess.PIPE
        env = self._env | {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
        command, rules = confined.command(confined.for_worktrees(self._start), "git", *_SETTINGS, *arguments)
        try:
            git = await asyncio.create_subprocess_exec(
                *command, cwd=self.folder, env=env, stdin=pipe, stdout=pipe, stderr=pipe
            )
        except OSError as error:
            raise WhorlError(f"Cannot run git in {self.folder}: {error.strerror}.") from None
        output, complaint = await git.communicate(rules)
        if git.returncode:
            raise GitError(f"git says: {decode(complaint).strip()}")
        return output
