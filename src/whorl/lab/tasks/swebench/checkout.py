"""A SWE-bench task's repository: one commit of it, and the patch that the agent's work amounts to."""

import asyncio
import contextlib
import os
import shlex
import shutil
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

from whorl.core.errors import WhorlError
from whorl.core.git import Git, GitError
from whorl.core.text import clip_middle
from whorl.lab.isolation.cleanup import remove_folder
from whorl.lab.isolation.sandbox import RolloutSandbox
from whorl.lab.tasks.task import GraderFailure

_NOT_WORK = ("__pycache__/", "*.pyc", ".pytest_cache/", "*.egg-info/", "/.venv/", "/venv/")
_PLAIN_GIT = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": "/dev/null", "GIT_LITERAL_PATHSPECS": "1"}
_ADD_ALL = "{ git -c core.excludesFile=/dev/null add --all --ignore-errors || true; }"
"""Git adds nothing for a nested repository that has no commit, and would stop there."""
_DIFF = "git diff --cached --binary --no-renames"
_NAMES = "git diff --cached --name-only -z --no-renames"


class Effect(NamedTuple):
    """The files that a patch writes and deletes. `folder` holds the first, as the patch leaves them."""

    folder: Path
    written: list[str]
    deleted: list[str]


async def fetch(location: str, commit: str, workspace: Path) -> None:
    """Check out one commit in a folder. Nothing else of its repository comes, not even its address."""
    plain = _plain_git(workspace)
    await plain.output("init", "--quiet", "--template=", "--initial-branch=main")
    users = Git(workspace, plain.env, settings={"protocol.version": "2"})  # with their proxy and credentials
    try:
        await users.output("fetch", "--quiet", "--depth=1", "--no-tags", "--", location, commit)
    except GitError as error:
        raise WhorlError(f"The commit {commit} cannot be fetched: {error}") from None
    (workspace / ".git" / "FETCH_HEAD").unlink(missing_ok=True)
    await plain.output("reset", "--quiet", "--hard", commit)
    (workspace / ".git" / "info").mkdir(exist_ok=True)
    (workspace / ".git" / "info" / "exclude").write_text("\n".join(_NOT_WORK) + "\n")


def _plain_git(folder: Path) -> Git:
    git = Git(folder, ignore_user_settings=True, repository="here")
    places = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")
    env = {name: value for name, value in git.env.items() if name not in places}
    return git._replace(env=env | {"GIT_TERMINAL_PROMPT": "0"})


class Checkout:
    """The workspace, with a copy of it from before the agent's work, which the agent cannot reach.

    Git runs in the sandbox and uses the copy's repository, so that nothing which the agent has done to its
    own repository matters.
    """

    def __init__(self, sandbox: RolloutSandbox, folder: Path, commit: str, seconds: float) -> None:
        self._sandbox = sandbox
        self._folder = folder
        self._commit = commit
        self._seconds = seconds
        self.start = folder / "start"

    async def save_start(self) -> None:
        """Copy the workspace, which a setup command may have changed since the commit."""
        await asyncio.to_thread(shutil.copytree, self._sandbox.files, self.start, symlinks=True)
        await asyncio.to_thread(shutil.copytree, self.start / ".git", self._folder / "git")
        await self._run(f'{_ADD_ALL} && git write-tree > "$OUT/start-tree"')

    async def changes(self) -> tuple[str, str]:
        """Return the workspace's changes as a patch for the commit, and as one for the starting files."""
        start = '"$(cat "$OUT/start-tree")"'
        script = (
            f'git read-tree {start} && {_ADD_ALL} && {_DIFF} {start} > "$OUT/for-start" && '
            f'{_NAMES} {start} > "$OUT/names" && '
            f'xargs -0 -r {_DIFF} {self._commit} -- < "$OUT/names" > "$OUT/for-commit"'
        )
        await self._run(script)
        try:
            return self._read("for-commit"), self._read("for-start")
        except UnicodeDecodeError:  # JSON cannot hold such a patch, but can hold a binary one
            (self._folder / "git" / "info" / "attributes").write_text("* -diff\n")
            await self._run(script)
            return self._read("for-commit"), self._read("for-start")

    async def apply(self, patch: str, name: str) -> None:
        (self._folder / "to-apply").write_bytes(patch.encode())
        await self._run('test ! -s "$OUT/to-apply" || git apply "$OUT/to-apply"', f"{name} does not apply")

    async def effect_of(self, patch: str, name: str) -> Effect:
        """Return what a patch does to the commit. The workspace stays as it is."""
        files = Path(tempfile.mkdtemp(dir=self._folder))
        (self._folder / "to-apply").write_bytes(patch.encode())
        steps = [
            f"git read-tree {self._commit}",
            '{ test ! -s "$OUT/to-apply" || git apply --cached "$OUT/to-apply"; }',
            f'{_NAMES} --diff-filter=d {self._commit} > "$OUT/written"',
            f'{_NAMES} --diff-filter=D {self._commit} > "$OUT/deleted"',
            f'git checkout-index -z --stdin --prefix="$OUT/{files.name}/" < "$OUT/written"',
        ]
        await self._run(" && ".join(steps), f"{name} does not apply")
        return Effect(files, self._names("written"), self._names("deleted"))

    async def remove(self, names: list[str]) -> None:
        if names:
            await self._run(shlex.join(["rm", "-rf", "--", *names]))

    @contextlib.asynccontextmanager
    async def as_at_start(self) -> AsyncIterator[None]:
        """Put the starting files in the workspace's place for a while. An environment knows that path."""
        workspace = self._sandbox.files
        aside = workspace.rename(self._folder / "aside")
        try:
            await asyncio.to_thread(shutil.copytree, self.start, workspace, symlinks=True)
            yield
        finally:
            await asyncio.to_thread(remove_folder, workspace)
            aside.rename(workspace)

    def _names(self, listing: str) -> list[str]:
        return os.fsdecode((self._folder / listing).read_bytes()).split("\0")[:-1]

    def _read(self, name: str) -> str:
        return (self._folder / name).read_bytes().decode()

    async def _run(self, script: str, failure: str = "Git cannot read the workspace") -> None:
        env = _PLAIN_GIT | {
            "OUT": str(self._folder),
            "GIT_DIR": str(self._folder / "git"),
            "GIT_WORK_TREE": ".",
        }
        try:
            code, output = await self._sandbox.run(
                script, env, self._seconds, writable=[self._folder], network=False
            )
        except TimeoutError:
            raise GraderFailure(f"{failure} in {self._seconds:g} s.") from None
        if code:
            raise GraderFailure(f"{failure}: {clip_middle(output, 600)}")
