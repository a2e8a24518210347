"""Freeing the snapshots that only deleted sessions name.

The same files always give the same commit, so sessions share snapshots whether or not they are related.
"""

import contextlib
import os
import time
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from whorl.agent.storage import Deletion
from whorl.core.log import lines
from whorl.core.log.entries import Entry
from whorl.core.log.store import folder_of
from whorl.core.settings import Settings
from whorl.features.checkpoints.entries import Checkpoint, FilesChanged, Restoring
from whorl.features.checkpoints.workspace import keeping, large, steps, upkeep
from whorl.features.checkpoints.workspace.git import StoreGit
from whorl.features.checkpoints.workspace.store import Store

_DAY = 86_400
_TIME_TO_LOG = 10.0
"""Seconds that a session at work may take from saving a snapshot to naming it in its log."""
_NAMING_KINDS = (Checkpoint, FilesChanged, Restoring)
"""The kinds of entry that `_commits_of` knows. Lines of other kinds are not decoded."""


def _commits_of(entry: Entry | None) -> list[tuple[str, str]]:
    """List the commits that an entry names, each after the root of its workspace."""
    match entry:
        case Checkpoint(snapshot=str(snapshot)):
            return [(entry.root, snapshot)]
        case FilesChanged():
            return [(entry.root, name) for name in (entry.step, entry.snapshot) if name]
        case Restoring():
            return [(entry.root, name) for name in (entry.old, entry.new, entry.step) if name]
    return []


def _with_sub_agents(logs: Iterable[Path]) -> Iterator[Path]:
    for log in logs:
        yield log
        yield from (folder_of(log) / "agents").glob("*.jsonl")


def forget(deletion: Deletion) -> None:
    """Drop the snapshots that the deleted logs name and the others do not, and free their space.

    A snapshot that a session at work may be about to name is left to expire. This blocks, and raises
    `WhorlError` or `OSError`.
    """
    home, now = deletion.home, deletion.now
    logs = list(_with_sub_agents(deletion.logs))
    named = {commit for log in logs for commit in _named_by(log)}
    unwanted = {name for _, name in named}  # in any of the stores, since a moved project has two
    for log in _with_sub_agents(deletion.others) if named else ():
        unwanted.difference_update(name for _, name in _named_by(log))
    sessions = {log.stem for log in logs}
    roots = {Store(Path(root), home, {}, Settings(), ()).path: root for root, _ in named}
    # A damaged log names no store, but its session's latest snapshots are kept under its id.
    holding = {store for store in home.checkpoints.glob("*") if _latest_of(store, sessions)}
    for store in roots.keys() | holding:
        root = roots.get(store, os.sep)
        is_shared = any(directory.is_relative_to(root) for directory in deletion.at_work)
        _drop(store, unwanted, sessions, now - _TIME_TO_LOG if is_shared else now, is_shared)


def _named_by(log: Path) -> Iterator[tuple[str, str]]:
    """Yield the commits that a log names, on any of its branches."""
    marks = [f'"{kind.__struct_config__.tag}"'.encode() for kind in _NAMING_KINDS]
    with contextlib.suppress(FileNotFoundError), log.open("rb") as file:
        for line in file:
            if any(mark in line for mark in marks):
                yield from _commits_of(lines.decode(line))


def _drop(
    store: Path, names: Collection[str], sessions: Collection[str], unused_since: float, is_shared: bool
) -> None:
    try:
        days_left = ((store / "expires").stat().st_mtime - time.time()) / _DAY
    except FileNotFoundError:
        return
    search_path = os.environ.get("PATH", os.defpath)
    git = StoreGit(store, search_path)
    with keeping.locked(git, days_left):
        for group in (*keeping.NAMED_BY_LOGS, keeping.STARTS):
            for ref in keeping.refs_of(store, group):
                if ref.name in names and ref.stat().st_mtime <= unused_since:
                    ref.unlink()
        _drop_latest(store, sessions, names)
        left = keeping.refs_of(store, keeping.STEPS)
        snapshots = (*keeping.refs_of(store, keeping.SNAPSHOTS), *keeping.refs_of(store, keeping.STARTS))
        if not (is_shared or left or snapshots):
            keeping.discard(store)
            return
        if not is_shared:  # a cell at work may have put a file aside that no step names yet
            large.drop_all_but(store, _large_files(git, [ref.name for ref in left]))
    git = StoreGit(store, search_path)
    with upkeep.alone(git, wait=True):
        upkeep.free_unused(git, "--window=0")  # which looks for no new deltas


def _drop_latest(store: Path, sessions: Collection[str], names: Collection[str]) -> None:
    """Drop these sessions' latest snapshots, and that of the store's last walk if it is one of theirs."""
    theirs = _latest_of(store, sessions)
    commits = {*names, *(ref.read_text().strip() for ref in theirs)}
    for ref in keeping.refs_of(store, keeping.LATEST):
        if ref in theirs or (ref.name == keeping.ANY_SESSION and ref.read_text().strip() in commits):
            ref.unlink()


def _latest_of(store: Path, sessions: Collection[str]) -> list[Path]:
    return [ref for ref in keeping.refs_of(store, keeping.LATEST) if ref.name.partition("-")[0] in sessions]


def _large_files(git: StoreGit, names: list[str]) -> set[Path]:
    """Return the places of the files that these steps may need to put back."""
    changes = (change for step in steps.read_without_renewing(git, names) for change in step.changes)
    sides = ((change.path, item) for change in changes for item in (change.old, change.new) if item)
    return {large.place(git.store, path, item) for path, item in sides if item.unsaved_size is not None}
