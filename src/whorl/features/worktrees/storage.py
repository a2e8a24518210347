"""Repairing a moved session's worktrees, and removing a deleted session's without losing any work."""

import contextlib
import filecmp
import os
from collections.abc import Collection, Mapping
from pathlib import Path

from whorl.agent.feature import Feature
from whorl.agent.storage import Deletion, StorageRole
from whorl.core import files, moved_folders
from whorl.core.errors import UsageError, WhorlError
from whorl.core.git import Git, config_variables
from whorl.core.home import Home, project_root
from whorl.core.log import lines, session_summary
from whorl.core.log.location import Worktree
from whorl.core.log.store import folder_of
from whorl.core.rebuildable import is_dependency_or_cache
from whorl.core.text import listed
from whorl.safety.worktrees.ignored import is_in_dependency_or_cache

_GIT_LINK = b"gitdir: "
_NAMES_SHOWN = 5
_SUBMODULE_MODE = "160000"


class WorktreeStorage(Feature, StorageRole):
    @staticmethod
    def sessions_deleted(deletion: Deletion) -> dict[str, list[str]]:
        return {log.stem: _remove_worktrees(log, deletion) for log in deletion.logs}

    @staticmethod
    def session_moved(home: Home, session: str, old: Path, new: Path) -> None:
        for link in (home.worktrees / session).resolve().glob("*/.git"):
            _repair_link(link, old, new)


def remove_own_worktree(log: Path, others: Collection[Path], loaded: Collection[Path]) -> list[str]:
    """Remove the worktree that a session itself works in, and return a sentence on anything that was kept."""
    worktree = _own_worktree(log)
    if worktree is None or not os.path.lexists(worktree.root):
        return []
    users = [other for other in others if other in loaded or not _has_ended(other)]
    return _remove_or_explain(Path(worktree.root), log, users)


def _remove_worktrees(log: Path, deletion: Deletion) -> list[str]:
    """Remove a session's worktrees, and return a sentence on each thing that was kept."""
    folder = deletion.home.worktrees / log.stem
    has_a_copy = any(other.stem == log.stem for other in deletion.others)  # which has the same worktrees
    own = _own_worktree(log)
    if has_a_copy or not (own or folder.is_dir() or (folder_of(log) / "agents").is_dir()):
        return []
    roots = set(folder.resolve().glob("*"))
    if own and os.path.lexists(own.root):  # a fork's is in another session's folder
        roots.add(Path(own.root))
    notes = []
    for root in sorted(roots):
        notes += _remove_or_explain(root, log, deletion.others)
    if project := _directory_of(log):
        with contextlib.suppress(WhorlError, OSError):  # it is no repository, or is gone
            notes += _remove_records(project, folder.resolve())
    with contextlib.suppress(OSError):
        folder.rmdir()
    return notes


def _remove_or_explain(root: Path, log: Path, others: Collection[Path]) -> list[str]:
    own = _own_worktree(log)
    directory = _directory_of(log)
    in_use = list(filter(None, map(_cwd_of, others)))
    try:
        if not (own and directory and root == Path(own.root)):
            return _remove(root, in_use)
        notes = _remove(root, in_use, project_root(directory))
        return notes if root.exists() else notes + _remove_branch(directory, own.branch)
    except (WhorlError, OSError) as error:
        return [f"Kept the worktree {root}: {error}"]


def _remove_branch(checkout: Path, branch: str) -> list[str]:
    """Delete a session's branch, unless it has commits that no other branch has."""
    listing = ("for-each-ref", "--format=%(refname:lstrip=2)")
    if not _git(checkout, *listing, f"refs/heads/{branch}"):
        return []
    holders = _git(checkout, *listing, "--contains", f"refs/heads/{branch}", "refs/heads").split()
    if holders == [branch]:
        return [f"Its commits stay on the branch {branch}."]
    _git(checkout, "branch", "--delete", "--force", branch)
    return []


def _own_worktree(log: Path) -> Worktree | None:
    try:
        return session_summary.read(log).location.worktree
    except (UsageError, OSError):
        return None


def _has_ended(log: Path) -> bool:
    """Tell whether the work in a session's worktree has been merged or discarded."""
    try:
        return session_summary.read(log).location.ended is not None
    except (UsageError, OSError):
        return False


def _cwd_of(log: Path) -> Path | None:
    try:
        return Path(session_summary.read(log).location.cwd(lines.read_header(log)))
    except (UsageError, OSError):
        return None


def _directory_of(log: Path) -> Path | None:
    try:
        return session_summary.directory_of(log)
    except (UsageError, OSError):
        return None


def _repair_link(link: Path, old: Path, new: Path) -> None:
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


def _remove(root: Path, in_use: Collection[Path], original: Path | None = None) -> list[str]:
    """Remove a worktree unless that would lose a file. Its ignored files were copied from `original`."""
    if root.is_symlink() or not (root / ".git").is_file():
        raise WhorlError("git does not know it as one. Delete it by hand.")
    if any(directory.is_relative_to(root.resolve()) for directory in in_use):
        raise WhorlError("another session works in it.")
    notes = _keep_commits(root, "HEAD", root.name)
    if unsaved := _unsaved(root, original):
        files = listed(unsaved[:_NAMES_SHOWN], len(unsaved))
        advice = f"To delete them, run in the project: git worktree remove --force {root}"
        return [*notes, f"Kept the worktree {root}, since no commit has these files: {files}. {advice}"]
    _git(root, "worktree", "remove", "--force", str(root))  # or git would check again, and run filters
    return notes


def _remove_records(project: Path, folder: Path) -> list[str]:
    """Remove the records of the worktrees in `folder` that are gone already."""
    notes = []
    for record in _git(project, "worktree", "list", "--porcelain").strip().split("\n\n"):
        fields = dict(line.partition(" ")[::2] for line in record.split("\n"))
        root = Path(fields["worktree"])
        if root.parent == folder and not root.exists():
            notes += _keep_commits(project, fields["HEAD"], root.name)
            _git(project, "worktree", "remove", str(root))
    return notes


def _keep_commits(checkout: Path, head: str, name: str) -> list[str]:
    """Give `head` a branch if none leads to it."""
    if _git(checkout, "for-each-ref", "--count=1", "--contains", head, "refs/heads"):
        return []
    branch = f"whorl/kept-{name}"
    _git(checkout, "branch", branch, head)
    return [f"The commits of the agent {name} were on no branch, and are now on {branch}."]


def _unsaved(root: Path, original: Path | None) -> list[str]:
    """List what is changed, untracked or ignored in a worktree, and any submodule that is checked out."""
    options = ("--no-renames", "--untracked-files=all", "--ignored=matching", "--ignore-submodules=all")
    status = _git(root, "status", "--porcelain", "-z", *options, settings=_without_filters(root))
    paths = []
    for row in status.split("\0")[:-1]:
        state = row[:2]
        path = row[3:]
        is_rebuilt = state in ("??", "!!") and is_in_dependency_or_cache(root, Path(path))
        is_copy = state == "!!" and original is not None and _is_copy(root / path, original / path)
        if state != " D" and not (is_rebuilt or is_copy):
            paths.append(path)
    for row in _git(root, "ls-files", "--stage", "-z").split("\0"):
        path = row.partition("\t")[2]
        if row.startswith(_SUBMODULE_MODE) and any((root / path).glob("*")):
            paths.append(path)
    return paths


def _is_copy(copy: Path, original: Path) -> bool:
    """Tell whether a file, or every file in a folder, is a link or a cache or is the same in `original`."""
    if copy.is_symlink() or is_dependency_or_cache(bytes(copy)):
        return True
    if copy.is_dir():
        return all(_is_copy(inner, original / inner.name) for inner in copy.iterdir())
    return original.is_file() and filecmp.cmp(copy, original, shallow=False)


def _without_filters(root: Path) -> dict[str, str]:
    """Return the settings that turn every filter off, since a cell may have written the configuration."""
    keys = _git(root, "config", "--list", "--name-only", "-z").split("\0")
    return {key: "" for key in keys if key.startswith("filter.")}


def _git(cwd: Path, *arguments: str, settings: Mapping[str, str] | None = None) -> str:
    """Run git outside the sandbox, and so with none of the programs that a repository can name."""
    env = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    env |= config_variables((settings or {}).items())
    return os.fsdecode(Git(cwd, env, avoid_side_effects=True).output_blocking(*arguments))
