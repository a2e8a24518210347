"""Giving a session its own worktree, as it is opened."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from whorl.core.errors import UsageError
from whorl.core.git import Git
from whorl.core.home import Home, project_root
from whorl.core.log.entries import Notice
from whorl.core.log.location import WorktreeMade
from whorl.core.log.session_summary import SessionSummary
from whorl.core.log.store import Log
from whorl.core.secrets import stores
from whorl.core.settings import Settings
from whorl.core.text import count, listed
from whorl.features.worktrees import carrying
from whorl.safety.copies.redirection import Redirection
from whorl.safety.worktrees import lifecycle
from whorl.safety.worktrees.git import users_git

_MOST_NAMED = 5
_MADE_AGAIN = "Your worktree was removed and has been made again, so its files may differ."


async def prepare(log: Log, home: Home, directory: Path, env: Mapping[str, str]) -> WorktreeMade:
    """Return the session's worktree. It is made if the session is new, and again if it was removed."""
    summary = log.fold(SessionSummary)
    earlier = summary.location.made
    if earlier and os.path.isdir(earlier.worktree.root):
        with contextlib.suppress(OSError):
            os.makedirs(earlier.cwd, exist_ok=True)  # git removes a folder with its last file
        return earlier
    if summary.has_begun and not earlier:
        raise UsageError(
            f"--worktree is for a new session, and {log.header.id} already works in {directory}."
        )
    git = users_git(directory, env)
    if earlier:
        root = Path(earlier.worktree.root)
        branch = earlier.worktree.branch
    else:
        branch = f"worktree-{lifecycle.slug(summary.name) or log.header.id}"
        if await lifecycle.has_branch(git, branch):
            branch += f"-{os.urandom(3).hex()}"
        root = home.worktrees.resolve() / log.header.id / branch
    await git.succeeds("worktree", "remove", "--force", str(root))  # what a crash or `rm -r` has left
    if await lifecycle.has_branch(git, branch):  # a filter could run a script that the agent has committed
        git = await git.without_filters()
    cwd, worktree = await lifecycle.create(git, root, branch, "--worktree")
    project = project_root(directory)
    hidden = [*stores.paths(env), home.location]
    copied = await carrying.copy_ignored(users_git(project, env), root, hidden, log.problems.append)
    made = WorktreeMade(worktree, str(cwd))
    await log.commit(made, *([Notice("worktree", _MADE_AGAIN)] if earlier else []))
    log.problems.extend(await _for_user(git, branch, copied))
    return made


def redirected(
    made: WorktreeMade, directory: Path, env: Mapping[str, str], settings: Settings
) -> tuple[dict[str, str], Settings]:
    """Return the variables and settings, leading to the worktree where they led to the user's checkout.

    This blocks.
    """
    redirection = Redirection(project_root(directory), Path(made.worktree.root))
    gates = tuple(map(redirection.in_text, settings.autonomous_gates))
    protect = tuple(map(redirection.in_text, settings.protect))
    return redirection.in_environment(env), replace(settings, autonomous_gates=gates, protect=protect)


async def _for_user(git: Git, branch: str, copied: list[str]) -> list[str]:
    lines = [f"Working in a worktree, on the branch {branch}."]
    if copied:
        lines.append(f"Copied into it: {listed(copied[:_MOST_NAMED], len(copied))}.")
    plain = await git._replace(avoid_side_effects=True).without_filters()
    if uncommitted := await plain.paths("status", "--porcelain", "--no-renames", "--ignore-submodules=all"):
        lines.append(f"It lacks your uncommitted changes to {count(len(uncommitted), 'file')}.")
    return lines
