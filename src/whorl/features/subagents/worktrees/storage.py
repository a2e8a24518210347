"""Looking after a session's worktrees when it is moved or deleted."""

import contextlib
import os
from pathlib import Path

from whorl.agent.feature import Feature
from whorl.agent.storage import Deletion, StorageRole
from whorl.core import files, moved_folders
from whorl.core.errors import UsageError
from whorl.core.home import Home
from whorl.core.log import session_summary
from whorl.core.log.store import folder_of
from whorl.features.subagents.worktrees import removal

_GIT_LINK = b"gitdir: "


class WorktreeStorage(Feature, StorageRole):
    @staticmethod
    def sessions_deleted(deletion: Deletion) -> dict[str, list[str]]:
        return {log.stem: _remove_worktrees(log, deletion) for log in deletion.logs}

    @staticmethod
    def session_moved(home: Home, session: str, old: Path, new: Path) -> None:
        for link in (home.worktrees / session).resolve().glob("*/.git"):
            _mend_worktree(link, old, new)


def _remove_worktrees(log: Path, deletion: Deletion) -> list[str]:
    folder = deletion.home.worktrees / log.stem
    has_a_copy = any(other.stem == log.stem for other in deletion.others)  # which has the same worktrees
    if has_a_copy or not (folder.is_dir() or (folder_of(log) / "agents").is_dir()):
        return []
    in_use = list(filter(None, map(_directory_of, deletion.others)))
    return removal.remove_all(folder, _directory_of(log), in_use)


def _directory_of(log: Path) -> Path | None:
    try:
        return session_summary.directory_of(log)
    except (UsageError, OSError):
        return None


def _mend_worktree(link: Path, old: Path, new: Path) -> None:
    """Point a worktree at its moved repository. Git's own repair writes to paths that a cell can set."""
    with contextlib.suppress(OSError):
        if link.resolve() != link or not link.is_file():
            return
        repository = os.fsdecode(link.read_bytes().removeprefix(_GIT_LINK).removesuffix(b"\n"))
        if not os.path.isabs(repository):
            repository = os.path.normpath(link.parent / repository)
        moved = moved_folders.follow(repository, [(str(old), str(new))])
        if moved != repository:
            files.replace(link, _GIT_LINK + os.fsencode(moved) + b"\n", 0o644)
