"""Running git in a checkout that an agent has worked in."""

import functools
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from whorl.core.git import Git
from whorl.core.search_paths import without_projects
from whorl.kernel import confined
from whorl.kernel.frames import Start
from whorl.safety.sandbox.options import for_worktrees

_SETTINGS = {
    "commit.gpgSign": "false",
    "log.showSignature": "false",
    "user.name": "Whorl",
    "user.email": "whorl@localhost",
    # A worktree's reflog is the only record of the commits that its HEAD has left.
    "core.logAllRefUpdates": "true",
}
_LOCATIONS = (b"GIT_DIR", b"GIT_WORK_TREE", b"GIT_INDEX_FILE")


def confined_git(folder: Path, start: Start, look_above: bool = False) -> Git:
    """Return a git that is confined as a kernel is, since a cell can set filters that run its code.

    Unless `look_above`, the folder must be the top of a checkout.
    """
    env = {
        os.fsdecode(name): os.fsdecode(value) for name, value in start.env.items() if name not in _LOCATIONS
    }
    return Git(
        folder,
        env,
        shutil.which("git", path=without_projects(env, folder)["PATH"]) or "git",  # and not a cell's own
        settings=_SETTINGS,
        repository="here or above" if look_above else "here",
        confine=functools.partial(confined.command, for_worktrees(start)),
    )


def users_git(folder: Path, env: Mapping[str, str]) -> Git:
    """Return a git for the user's own checkout. It runs no hook, but is not confined."""
    return Git(folder, {name: value for name, value in env.items() if os.fsencode(name) not in _LOCATIONS})
