"""Freeing the snapshots that only deleted sessions name.

The same files always give the same commit, so sessions share snapshots whether or not they are related.
"""

import contextlib
import os
import shutil
import time
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from whorl.home import Home
from whorl.log import lines
from whorl.log.entries import Entry
from whorl.settings import Settings
from whorl.workspace import keeping
from whorl.workspace.entries import Checkpoint, Restoring
from whorl.workspace.git import Git
from whorl.workspace.store import Store

_DAY = 86_400
_TIME_TO_LOG = 10.0
"""Seconds that a session at work may take from saving a snapshot to naming it in its log."""
_NAMING_KINDS = (Checkpoint, Restoring)
"""The kinds of entry that `_commits_of` knows. Lines of other kinds are not decoded."""


def _commits_of(entry: Entry | None) -> list[tuple[str, str]]:
    """List the commits that an entry names, each after the root of its workspace."""
    match entry:
        case Checkpoint(snapshot=str(snapshot)):
            return [(entry.root, snapshot)]
        case Restoring():
            return [(entry.root, entry.old), (entry.root, entry.new)]
    return []


def forget(
    home: Home, deleted: Iterable[Path], others: Iterable[Path], at_work: Collection[Path], now: float
) -> None:
    """Drop the snapshots that the `deleted` logs name and the `others` do not, and free their space.

    `at_work` has the directories where sessions were working at the time `now`. A snapshot that one of
    those may be about to name is left to expire. This blocks, and raises `StoreError` or `OSError`.
    """
    unwanted = {commit for log in deleted for commit in _named_by(log)}
    for log in others:
        if not unwanted:
            return
        unwanted.difference_update(_named_by(log))
    for root in {root for root, _ in unwanted}:
        store = Store(Path(root), home, {}, Settings(), ()).path
        is_shared = any(directory.is_relative_to(root) for directory in at_work)
        names = {name for owner, name in unwanted if owner == root}
        _drop(store, names, unused_since=now - _TIME_TO_LOG if is_shared else now)


def _named_by(log: Path) -> Iterator[tuple[str, str]]:
    """Yield the commits that a log names, on any of its branches."""
    marks = [f'"{kind.__struct_config__.tag}"'.encode() for kind in _NAMING_KINDS]
    with contextlib.suppress(FileNotFoundError), log.open("rb") as file:
        for line in file:
            if any(mark in line for mark in marks):
                yield from _commits_of(lines.decode(line))


def _drop(store: Path, names: Collection[str], unused_since: float) -> None:
    try:
        days_left = ((store / "expires").stat().st_mtime - time.time()) / _DAY
    except FileNotFoundError:
        return
    git = Git(store, os.environ.get("PATH", os.defpath))
    with keeping.locked(git, days_left):
        refs = store / "refs" / "kept"
        for ref in list(refs.iterdir()):
            if ref.name in names and ref.stat().st_mtime <= unused_since:
                ref.unlink()
        if any(refs.iterdir()):
            git.run("repack", "-a", "-d", "-n", "-q", "--window=0")  # which looks for no new deltas
        else:
            # Moved first, so that half a store is never taken for a whole one.
            moved = store.rename(store.with_name(f"removed-{os.urandom(4).hex()}"))
            shutil.rmtree(moved, ignore_errors=True)
