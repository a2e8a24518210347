"""Putting all that a sub-agent did in one checkout on named branches.

No branch loses a commit, and HEAD stays where the sub-agent left it, since a message may wake it again.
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


class SavedWork(Struct):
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


class Checkout:
    def __init__(self, git: Git, branch: str, base: str | None) -> None:
        """New branches are named after `branch`. `base` is where a worktree began; a nested one has none."""
        self._git, self._own, self._base = git, branch, base

    async def save(self, message: str) -> SavedWork:
        git, saved = self._git, SavedWork()
        folder = Path(await git.line("rev-parse", "--absolute-git-dir"))
        saved.half_done = next((name for file, name in _OPERATIONS.items() if (folder / file).exists()), None)
        loose = None
        if saved.half_done or not await self._commit(message):
            try:
                loose = await self._commit_aside(message, folder)
            except GitError as error:
                saved.problem = str(error)
        current = await git.find("symbolic-ref", "--quiet", "HEAD")
        current = current and current.removeprefix("refs/heads/")
        moves = await self._reflog("HEAD")
        if loose:
            saved.loose = await self._branch_with(loose, "uncommitted")
        preferred = [name for name in (current, self._own) if name]
        holders = [await self._branch_with(tip, "kept", *preferred) for tip in await self._tips(moves)]
        # A stable sort, so that the latest work comes first among the rest.
        saved.branches = sorted(
            dict.fromkeys(holders), key=lambda name: (name != current, name == saved.loose, name != self._own)
        )
        for stash in await self._stashes(moves, preferred, folder):
            saved.stashes.append(await self._branch_with(stash, "stash"))
        return saved

    async def _commit(self, message: str) -> bool:
        """Commit what is uncommitted, and return whether git would."""
        git = self._git
        try:
            await git.line("add", "--all")
            # This fails on a branch with no commit yet too, whose reflog git cannot show until it has one.
            if not await git.succeeds("diff-index", "--cached", "--quiet", "HEAD", "--"):
                await git.line("commit", "--allow-empty", "--message", message)
        except GitError:
            return False
        return True

    async def _commit_aside(self, message: str, folder: Path) -> str | None:
        """Commit the files as they stand, without touching HEAD or the index. None if they match HEAD."""
        git, index = self._git, str(folder / f"whorl-{os.urandom(8).hex()}.index")
        aside = git.with_variables({"GIT_INDEX_FILE": index})
        try:
            await aside.line("read-tree", "HEAD")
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

    async def _reflog(self, ref: str) -> list[_ReflogLine]:
        """Newest first."""
        form = ("--date=unix", "--format=%H%x00%P%x00%gd%x00%gs")
        moves = []
        for line in await self._git.lines("log", "--walk-reflogs", "--ignore-missing", *form, ref, "--"):
            commit, parents, selector, message = line.split("\0", 3)
            time = int(selector.rpartition("{")[2].removesuffix("}"))
            moves.append(_ReflogLine(commit, parents.split(), time, message))
        return moves

    async def _tips(self, moves: list[_ReflogLine]) -> list[str]:
        """The last commit of each line of its work, newest first. A commit that it amended is not one."""
        git = self._git
        amended = {old.commit for new, old in itertools.pairwise(moves) if new.message.startswith(_AMEND)}
        moves = [move for move in moves if move.commit not in amended]
        head = await git.lines("rev-list", "--max-count=1", "--ignore-missing", "HEAD", "--")
        visited = list(dict.fromkeys([*head, *(move.commit for move in moves)]))
        made = [move.commit for move in moves if not _VISIT.match(move.message)]
        if self._base:
            known, branches = [self._base], [f"refs/heads/{self._own}"]
        else:  # all the branches of a nested repository go with its folder
            known, branches = ["--remotes"], ["--branches"]
        made += await git.lines("rev-list", "--no-walk", "--ignore-missing", *branches, "--")
        new = set(await git.lines("rev-list", *set(made), "--not", *known, "--"))
        new.update(await git.lines("rev-list", *visited, "--not", *known, "--branches", "--remotes", "--"))
        candidates = [commit for commit in dict.fromkeys(visited + made) if commit in new]
        if len(candidates) < 2:
            return candidates
        tips = await git.lines("merge-base", "--independent", *candidates)
        return [commit for commit in candidates if commit in tips]

    async def _stashes(self, moves: list[_ReflogLine], branches: list[str], folder: Path) -> list[str]:
        """Those that it made. All the worktrees of a repository share one list of stashes."""
        visited = {move.commit for move in moves}
        places = {*branches, "(no branch)"}
        for move in moves:
            if switch := _SWITCH.match(move.message):
                places.update(switch.groups())
        found = []
        for stash in await self._reflog("refs/stash"):
            place = _STASHED_ON.match(stash.message)
            is_in_its_place = place is None or place[1] in places
            if is_in_its_place and visited.intersection(stash.parents[:1]) and stash.time >= moves[-1].time:
                found.append(stash.commit)
        for name in _AUTOSTASHES:
            if (folder / name).is_file():
                with (folder / name).open("rb") as file:
                    found += [commit.decode() for commit in _COMMIT.findall(file.read(100))]
        return found

    async def _branch_with(self, commit: str, kind: str, *preferred: str) -> str:
        """The name of a branch that has the commit. If there is none, this makes one."""
        git = self._git
        listing = ("for-each-ref", "--format=%(refname:lstrip=2)", "--sort=committerdate")
        if holders := await git.lines(*listing, "--contains", commit, "refs/heads"):
            return next((name for name in preferred if name in holders), holders[0])
        taken = await git.lines(*listing, "refs/heads")
        if self._own in preferred:
            own = f"refs/heads/{self._own}"
            is_behind = await git.succeeds("merge-base", "--is-ancestor", own, commit)
            can_move = is_behind or self._own not in taken
            if can_move and await git.succeeds("branch", "--force", self._own, commit):
                return self._own
        names = (f"{self._own}-{kind}-{number}" for number in itertools.count(1))
        name = next(name for name in names if name not in taken)
        await git.line("branch", name, commit)
        return name
