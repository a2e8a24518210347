"""Putting all that an agent did in one checkout on named branches.

No branch loses a commit, and HEAD stays where the agent left it, since a message may wake it again.
"""

import itertools
import os
import re
from pathlib import Path

from msgspec import Struct

from whorl.core.git import Git, GitError

_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}
"""By the file that git keeps while one is half done."""
_AUTOSTASHES = ("rebase-merge/autostash", "rebase-apply/autostash", "MERGE_AUTOSTASH")
# These read git's reflog messages, which it never translates.
_VISIT = re.compile(r"$|checkout:|reset:|Branch:|clone:|[^:]*\((start|abort)\):")
_SWITCH = re.compile(r"checkout: moving from (\S+) to (\S+)")
_STASHED_ON = re.compile(r"(?:WIP on|On) ([^:]+):")
_COMMIT = re.compile(rb"[0-9a-f]{40,64}")
_AMEND = "commit (amend):"


def half_done(git_folder: Path) -> str | None:
    """Return the operation that is under way in a checkout, such as a rebase."""
    return next((name for file, name in _OPERATIONS.items() if (git_folder / file).exists()), None)


async def commit_aside(git: Git, message: str) -> str | None:
    """Commit the files as they stand, without touching HEAD or the index. None if they match HEAD."""
    folder = Path(await git.line("rev-parse", "--absolute-git-dir"))
    index = str(folder / f"whorl-{os.urandom(8).hex()}.index")
    aside = git.with_variables({"GIT_INDEX_FILE": index})
    try:
        staged = await git.find("write-tree")  # which has any ignored file that was added by force
        await aside.line("read-tree", staged or "HEAD")
        await aside.line("add", "--all")
        tree = await aside.line("write-tree")
    finally:
        Path(index).unlink(missing_ok=True)
    heads_tree, date = await git.lines("log", "-1", "--format=%T%n%cI", "HEAD", "--")
    if tree == heads_tree:
        return None
    # With HEAD's date, the same files make the same commit, and so need no second branch.
    dated = git.with_variables({"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date})
    return await dated.line("commit-tree", "-p", "HEAD", "-m", message, tree)


class SavedWork(Struct):
    """The branches on which a checkout's work was put."""

    branches: list[str] = []
    """Those that hold its commits. The first has its main line of work."""
    stashes: list[str] = []
    """A branch for each stash that it made."""
    half_done: str | None = None
    """The operation that it left half done, such as a rebase."""
    loose: str | None = None
    """The branch that has its files, if they could not be committed in the usual way."""
    problem: str | None = None
    """Why its files are on no branch."""


class _ReflogLine(Struct):
    """A line of a reflog."""

    commit: str
    parents: list[str]
    time: int
    message: str


class Checkout(Struct, frozen=True):
    """A worktree, or a repository nested in one, whose work is to be put on branches."""

    git: Git
    branch: str
    """The agent's own, after which new ones are named."""
    base: str | None
    """The commit at which a worktree began. A nested repository has none."""

    async def save(self, message: str) -> SavedWork:
        saved = SavedWork()
        folder = Path(await self.git.line("rev-parse", "--absolute-git-dir"))
        saved.half_done = half_done(folder)
        loose = None
        if saved.half_done or not await self._commit(message):
            try:
                loose = await commit_aside(self.git, message)
            except GitError as error:
                saved.problem = str(error)
        current = await self.git.find("symbolic-ref", "--quiet", "HEAD")
        current = current and current.removeprefix("refs/heads/")
        reflog = await self._reflog("HEAD")
        if loose:
            saved.loose = await self._branch_with(loose, "uncommitted")
        preferred = [name for name in (current, self.branch) if name]
        holders = [await self._branch_with(tip, "kept", *preferred) for tip in await self._tips(reflog)]
        # A stable sort, so that the latest work comes first among the rest.
        saved.branches = sorted(
            dict.fromkeys(holders),
            key=lambda name: (name != current, name == saved.loose, name != self.branch),
        )
        for stash in await self._stashes(reflog, preferred, folder):
            saved.stashes.append(await self._branch_with(stash, "stash"))
        return saved

    async def _commit(self, message: str) -> bool:
        """Commit what is uncommitted, and return whether git would."""
        try:
            await self.git.line("add", "--all")
            # This fails on a branch with no commit yet too, whose reflog git cannot show until it has one.
            if not await self.git.succeeds("diff-index", "--cached", "--quiet", "HEAD", "--"):
                await self.git.line("commit", "--allow-empty", "--message", message)
        except GitError:
            return False
        return True

    async def _reflog(self, ref: str) -> list[_ReflogLine]:
        """Return a reflog's lines, newest first."""
        form = ("--date=unix", "--format=%H%x00%P%x00%gd%x00%gs")
        found = []
        for line in await self.git.lines("log", "--walk-reflogs", "--ignore-missing", *form, ref, "--"):
            commit, parents, selector, message = line.split("\0", 3)
            time = int(selector.rpartition("{")[2].removesuffix("}"))
            found.append(_ReflogLine(commit, parents.split(), time, message))
        return found

    async def _tips(self, reflog: list[_ReflogLine]) -> list[str]:
        """Return the last commit of each line of work, newest first. An amended commit is not one."""
        git = self.git
        amended = {old.commit for new, old in itertools.pairwise(reflog) if new.message.startswith(_AMEND)}
        reflog = [line for line in reflog if line.commit not in amended]
        head = await git.lines("rev-list", "--max-count=1", "--ignore-missing", "HEAD", "--")
        visited = list(dict.fromkeys([*head, *(line.commit for line in reflog)]))
        made = [line.commit for line in reflog if not _VISIT.match(line.message)]
        # All the branches of a nested repository, which has no base, go with its folder.
        known = [self.base or "--remotes"]
        branches = [f"refs/heads/{self.branch}" if self.base else "--branches"]
        made += await git.lines("rev-list", "--no-walk", "--ignore-missing", *branches, "--")
        new = set(await git.lines("rev-list", *set(made), "--not", *known, "--"))
        new.update(await git.lines("rev-list", *visited, "--not", *known, "--branches", "--remotes", "--"))
        candidates = [commit for commit in dict.fromkeys(visited + made) if commit in new]
        if len(candidates) < 2:
            return candidates
        tips = await git.lines("merge-base", "--independent", *candidates)
        return [commit for commit in candidates if commit in tips]

    async def _stashes(self, reflog: list[_ReflogLine], branches: list[str], folder: Path) -> list[str]:
        """Return the stashes that were made here. All the worktrees of a repository share one list."""
        visited = {line.commit for line in reflog}
        places = {*branches, "(no branch)"}
        for line in reflog:
            if switch := _SWITCH.match(line.message):
                places.update(switch.groups())
        found = []
        for stash in await self._reflog("refs/stash"):
            place = _STASHED_ON.match(stash.message)
            is_in_its_place = place is None or place[1] in places
            if is_in_its_place and visited.intersection(stash.parents[:1]) and stash.time >= reflog[-1].time:
                found.append(stash.commit)
        for name in _AUTOSTASHES:
            if (folder / name).is_file():
                with (folder / name).open("rb") as file:
                    found += [commit.decode() for commit in _COMMIT.findall(file.read(100))]
        return found

    async def _branch_with(self, commit: str, kind: str, *preferred: str) -> str:
        """Return the name of a branch that has the commit, making one if there is none."""
        listing = ("for-each-ref", "--format=%(refname:lstrip=2)", "--sort=committerdate")
        if holders := await self.git.lines(*listing, "--contains", commit, "refs/heads"):
            return next((name for name in preferred if name in holders), holders[0])
        taken = await self.git.lines(*listing, "refs/heads")
        if self.branch in preferred:
            own = f"refs/heads/{self.branch}"
            is_behind = await self.git.succeeds("merge-base", "--is-ancestor", own, commit)
            can_move = is_behind or self.branch not in taken
            if can_move and await self.git.succeeds("branch", "--force", self.branch, commit):
                return self.branch
        names = (f"{self.branch}-{kind}-{number}" for number in itertools.count(1))
        name = next(name for name in names if name not in taken)
        await self.git.line("branch", name, commit)
        return name
