"""Finding out whether a write endangers files that the latest snapshot does not hold. All of this blocks."""

import contextlib
import os

from whorl.features.checkpoints.period import Period
from whorl.features.checkpoints.workspace.snapshot import Item, Snapshot
from whorl.features.checkpoints.writes.journal import Scope


def large_files(latest: Snapshot, top: bytes, is_folder: bool) -> dict[bytes, Item]:
    """Return the files at or below `top` whose content the snapshot lacks."""
    extra = latest.extra
    paths = [path for path in extra if path.startswith(top + b"/")] if is_folder else [top]
    return {path: extra[path] for path in paths if path in extra and extra[path].unsaved_size is not None}


def is_any_touched(latest: Snapshot, period: Period) -> bool:
    """Tell whether the session has written, in this period, to an older file that is not saved."""
    with contextlib.suppress(FileNotFoundError):  # the period has ended meanwhile
        for record in period.records():
            if record.is_unsaved:
                return True
            item = latest.get(record.path)
            is_large = item and item.unsaved_size is not None
            if record.existed and (is_large or latest.skipped_folder_of(record.path)):
                return True
    return False


def holds_newer_files(folders: list[bytes], scope: Scope) -> bool:
    """Tell whether anything in these folders has changed since the files were saved."""
    for top in folders:
        for folder, subfolders, names in os.walk(top):
            for name in (*subfolders, *names):
                with contextlib.suppress(OSError):
                    if scope.is_newer(os.lstat(os.path.join(folder, name))):
                        return True
    return False


def has_hard_links(path: bytes) -> bool:
    try:
        return os.lstat(path).st_nlink > 1
    except OSError:
        return False
