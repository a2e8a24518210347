"""Telling the kernels' supervisors which writes to record, and in which journal."""

import os
from pathlib import Path

import msgspec

from whorl.core import files
from whorl.features.checkpoints.period import Period
from whorl.features.checkpoints.workspace.snapshot import Snapshot
from whorl.features.checkpoints.workspace.store import Store
from whorl.features.checkpoints.writes import journal
from whorl.features.checkpoints.writes.journal import Scope


def for_period(
    store: Store, saved: Snapshot, period: Period, began: int, turn_began: int, allowed: tuple[bytes, ...]
) -> Scope:
    """Return the scope of a period that starts from the snapshot `saved`."""
    root = bytes(store.root)
    outer = [os.path.normpath(os.path.join(root, saved.git_folder))] if saved.git_folder else []
    sizes = (item.unsaved_size for item in saved.extra.values())
    return Scope(
        roots=(root, *outer),
        skipped=frozenset(os.path.join(root, folder) for folder in saved.skipped - saved.left_out.keys()),
        allowed=allowed,
        journal=period.path.name,
        saved_at=began,
        turn_began=turn_began,
        smallest_unsaved=min([store.largest_saved, *(size for size in sizes if size is not None)]),
    )


def publish(folder: Path, scope: Scope) -> int:
    """Give the supervisors a new scope. Return the time, by the clock that files' times come from."""
    folder.parent.mkdir(mode=0o700, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    files.replace(folder / journal.SCOPE, msgspec.msgpack.encode(scope), durable=False)
    return (folder / journal.SCOPE).stat().st_ctime_ns


def update(folder: Path, scope: Scope) -> None:
    """Publish a scope if there has been one before. A failure leaves none, so that no write waits."""
    try:
        if folder.exists():
            publish(folder, scope)
    except OSError:
        (folder / journal.SCOPE).unlink(missing_ok=True)
