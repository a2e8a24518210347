"""Making, comparing and removing an agent's git worktree, and saying where its work is."""

import os
import re
from pathlib import Path

from msgspec import Struct

from whorl.agent.agent import Agent
from whorl.core.errors import UsageError, WhorlError
from whorl.core.git import Git, GitError
from whorl.core.log.location import Worktree
from whorl.core.text import clip_middle, count, decode_output, encodable, escaped_controls, listed
from whorl.kernel.frames import Start
from whorl.safety.worktrees import ignored
from whorl.safety.worktrees.commits import Checkout, SavedWork
from whorl.safety.worktrees.git import confined_git

_LONGEST_PATCH = 16 << 20
_MOST_FILES_NAMED = 20
_GITLINK = "160000 "


class KeptWork(Struct):
    """Where an agent's work is."""

    branch: str
    headline: str = ""
    remarks: list[str] = []
    """About work that is not on `branch`."""
    needs_folder: bool = False
    """Whether the worktree has something that no branch has."""
    has_nested: bool = False

    @property
    def note(self) -> str:
        return encodable("[" + "\n".join([self.headline, *self.remarks]) + "]")


async def create(git: Git, root: Path, branch: str, option: str) -> tuple[Path, Worktree]:
    """Add a worktree at `root`. Return the folder in it that stands for git's own, and the worktree.

    The branch is made from HEAD, unless it exists. `option` is what asked for this, for the error.
    """
    try:
        place = await git.line("rev-parse", "HEAD^{commit}", "--show-prefix")
    except WhorlError as error:
        raise UsageError(f"{option} needs a git repository with a commit, at {git.folder}. {error}") from None
    base, _, prefix = place.partition("\n")
    if await has_branch(git, branch):
        await git.line("worktree", "add", str(root), branch)
    else:
        await git.line("worktree", "add", "-b", branch, str(root), base)
    inside = root / prefix
    inside.mkdir(parents=True, exist_ok=True)
    return inside, Worktree(str(root), branch, base)


async def has_branch(git: Git, branch: str) -> bool:
    return await git.succeeds("rev-parse", "--verify", f"refs/heads/{branch}")


async def keep_for_child(worktree: Worktree, name: str, parent: Agent) -> KeptWork:
    """Do as `keep` does, for a sub-agent that has stopped."""
    try:
        git = confined_git(Path(worktree.root), await parent.cells.describe())
    except (WhorlError, OSError) as error:
        return _left_in_folder(worktree, KeptWork(worktree.branch), error)
    return await keep(worktree, git, f"Work of the sub-agent {name}")


async def keep(worktree: Worktree, git: Git, message: str, lists_ignored: bool = True) -> KeptWork:
    """Put all the work in a worktree on named branches. A failure is told in the result, not raised."""
    kept = KeptWork(worktree.branch)
    try:
        await _keep_nested(git, git, worktree, message, kept)
        saved = await Checkout(git, worktree.branch, worktree.base).save(message)
        if saved.branches or saved.loose:
            kept.branch = saved.branches[0] if saved.branches else str(saved.loose)
        elif not await has_branch(git, worktree.branch):
            await git.line("branch", worktree.branch, worktree.base)
        _remark_on(saved, kept)
        if lists_ignored:
            await _list_ignored(git, kept)
        summary = await git.output("diff", "--stat", "--no-color", *_range(worktree, kept.branch))
    except (WhorlError, OSError) as error:
        return _left_in_folder(worktree, kept, error)
    place = f"the branch {kept.branch} in {worktree.root}"
    if summary:
        kept.headline = f"Its work is on {place}:\n{clip_middle(decode_output(summary).rstrip(), 3000)}"
    elif kept.remarks:
        kept.headline = f"No tracked file differs on {place}."
    else:
        kept.headline = f"It changed nothing on {place}."
    return kept


async def diff(worktree: Worktree, branch: str | None, start: Start) -> str:
    """Return the patch from the worktree's base to `branch`, or without one to its files as they stand."""
    compared = _range(worktree, branch) if branch else (worktree.base, "--")
    git = confined_git(Path(worktree.root), start)
    patch = await git.output("diff", "--no-color", "--no-ext-diff", "--no-textconv", *compared)
    return clip_middle(decode_output(patch), _LONGEST_PATCH)


async def remove(worktree: Worktree, kept: KeptWork, start: Start) -> bool:
    """Remove the folder, unless it has something that no branch has. Returns whether it is gone."""
    if kept.needs_folder:
        return not os.path.lexists(worktree.root)
    force = ["--force"] if kept.has_nested else []  # git refuses any worktree that has a submodule
    try:
        await confined_git(Path(worktree.root), start).line("worktree", "remove", *force, worktree.root)
    except WhorlError as error:
        kept.remarks.append(str(error))
        return False
    return True


async def _keep_nested(top: Git, outer: Git, worktree: Worktree, message: str, kept: KeptWork) -> None:
    """Copy the new commits of submodules and nested repositories, which would go with the folder."""
    for path in await _nested(outer):
        git = outer.inside(path)
        kept.has_nested = True
        relative = str(git.folder.relative_to(top.folder))
        try:
            await _keep_nested(top, git, worktree, message, kept)
            saved = await Checkout(git, worktree.branch, None).save(message)
            names = dict.fromkeys(filter(None, (*saved.branches, saved.loose, *saved.stashes)))
            copies = [await _copy(top, git, name, f"{worktree.branch}-{slug(relative)}") for name in names]
            await _list_ignored(git, kept)
        except GitError as error:
            saved = SavedWork(problem=str(error))
            copies = []
        if copies:
            shown = escaped_controls(relative)
            branches = ", ".join(copies)
            kept.remarks.append(f"Its commits in the nested repository {shown} are copied to: {branches}.")
        if saved.problem or saved.half_done:
            why = saved.problem or f"A {saved.half_done} is half done there."
            kept.remarks.append(f"Some of its work is only in the nested repository {git.folder}. {why}")
            kept.needs_folder = True


async def _nested(git: Git) -> list[str]:
    """List the repositories that are directly inside this one, and not ignored."""
    staged = await git.paths("ls-files", "--stage")
    paths = [line.partition("\t")[2] for line in staged if line.startswith(_GITLINK)]
    untracked = await git.paths("ls-files", "--others", "--exclude-standard")
    paths += [path for path in untracked if path.endswith("/")]
    return [
        path
        for path in dict.fromkeys(paths)
        if os.path.exists(git.folder / path / ".git") and not (git.folder / path).is_symlink()
    ]


async def _copy(top: Git, nested: Git, branch: str, prefix: str) -> str:
    """Fetch a nested repository's branch into the outer one. Returns its name there."""
    commit = await nested.line("rev-parse", "--verify", f"refs/heads/{branch}")
    name = f"{prefix}-{commit[:8]}"
    quietly = ("--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", "--no-auto-gc")
    await top.line("fetch", *quietly, str(nested.folder), f"refs/heads/{branch}:refs/heads/{name}")
    if not await top.succeeds("rev-parse", "--verify", f"refs/heads/{name}"):
        raise GitError("Git cannot copy commits out of a shallow clone.")
    return name


def _left_in_folder(worktree: Worktree, kept: KeptWork, error: Exception) -> KeptWork:
    kept.headline = f"Its work is in {worktree.root}."
    kept.remarks.append(f"Not all of it could be put on a branch. {error}")
    kept.needs_folder = True
    return kept


def _remark_on(saved: SavedWork, kept: KeptWork) -> None:
    if others := [name for name in saved.branches if name not in (kept.branch, saved.loose)]:
        kept.remarks.append(f"It made other commits too, which are on: {', '.join(others)}.")
    if saved.half_done:
        kept.remarks.append(f"It left a {saved.half_done} half done.")
    if saved.loose:
        kept.remarks.append(f"Its files as it left them are on the branch {saved.loose}.")
    for name in saved.stashes:
        kept.remarks.append(f"It stashed changes, which `git stash apply {name}` gives.")
    if saved.problem:
        kept.remarks.append(f"What it left uncommitted could not be committed. {saved.problem}")
    if saved.half_done or saved.loose or saved.problem:
        kept.needs_folder = True


async def _list_ignored(git: Git, kept: KeptWork) -> None:
    if files := await ignored.files_worth_keeping(git):
        shown = [escaped_controls(str(file.relative_to(git.folder))) for file in files[:_MOST_FILES_NAMED]]
        amount = count(len(files), "ignored file")
        kept.remarks.append(f"It left {amount} in {git.folder}, on no branch: {listed(shown, len(files))}.")
        kept.needs_folder = True


def _range(worktree: Worktree, branch: str) -> tuple[str, ...]:
    return worktree.base, f"refs/heads/{branch}", "--"


def slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")
