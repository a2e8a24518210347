"""Giving a copy of a checkout a git repository of its own."""

import re
import shutil
from pathlib import Path

_OF_THE_ORIGINAL = re.compile(rb"(?mi)^\s*(worktree|bare)\s*=.*$")
_IGNORE_INODES = b"\n[core]\n\tcheckStat = minimal\n\ttrustCtime = false\n"
"""Or git would read every file of the copy, to learn that it has not changed."""
_SHARED = ("refs", "reftable", "logs", "info", "hooks", "modules", "packed-refs", "shallow")
_NOT_ITS_OWN = {*_SHARED, "objects", "config", "worktrees", "lfs", "commondir", "gitdir", "index.lock"}


def folders(dot_git: Path) -> tuple[Path, Path]:
    """Return the git folder of a checkout alone, and the one that it shares with other worktrees."""
    own = dot_git
    if not dot_git.is_dir():  # a linked worktree or a submodule
        own = dot_git.parent / dot_git.read_text().removeprefix("gitdir:").strip()
    if (own / "commondir").is_file():
        return own, own / (own / "commondir").read_text().strip()
    return own, own


def copy(dot_git: Path, target: Path, objects: Path) -> None:
    """Make a git folder in the state of a checkout's. It borrows `objects`."""
    own, common = folders(dot_git)
    (target / "objects/info").mkdir(parents=True)
    (target / "objects/info/alternates").write_bytes(bytes(objects.resolve()))
    of_checkout = [path for path in own.iterdir() if path.name not in _NOT_ITS_OWN]
    for path in (*(common / name for name in _SHARED), *of_checkout):
        if path.is_dir():
            shutil.copytree(path, target / path.name, symlinks=True, dirs_exist_ok=True)
        elif path.is_file():
            shutil.copy2(path, target)
    (target / "hooks").mkdir(exist_ok=True)
    config = _OF_THE_ORIGINAL.sub(b"", (common / "config").read_bytes())
    (target / "config").write_bytes(config + _IGNORE_INODES)
