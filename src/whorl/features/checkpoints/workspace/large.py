"""Files that are too large for a snapshot. Each is put aside in the store only when it is about to go.

A hard link does that at once, whatever the size. A file that will be changed in place, or that lies on
another file system, is copied.
"""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Collection
from pathlib import Path

from whorl.features.checkpoints.workspace.snapshot import Item
from whorl.features.checkpoints.writes.journal import status_of

FOLDER = "large"
_SHARE_KEPT_FREE = 0.02
"""Of the disk. With less than this free, the oldest files go early."""


def place(store: Path, path: bytes, item: Item) -> Path:
    """Return where the store keeps this version of the workspace's file `path`."""
    return store / FOLDER / hashlib.sha256(path + b"\0" + item.blob).hexdigest()[:32]


def has(store: Path, path: bytes, item: Item) -> bool:
    """Tell whether the store has this version. A hard link loses it if the file is changed in place."""
    return _is_version(place(store, path, item), path, item)


def keep(store: Path, root: bytes, path: bytes, item: Item, may_link: bool, most_copied: float) -> bool:
    """Put aside this version of a file, if it is still there. Return whether the store has it."""
    source, target = os.path.normpath(os.path.join(root, path)), place(store, path, item)
    with contextlib.suppress(OSError):
        if not _is_version(source, path, item):
            return has(store, path, item)
        if not has(store, path, item) or (not may_link and os.path.samefile(source, target)):
            target.parent.mkdir(exist_ok=True)
            _duplicate(source, target, may_link, most_copied)
    return has(store, path, item)


def unshare(store: Path, file: bytes, most_copied: float) -> bool:
    """Replace the store's hard links to a file with copies, since it is about to be changed in place.

    Returns False if one had to stay, and so will be of no use.
    """
    try:
        for kept in store.glob(f"{FOLDER}/*"):
            if os.path.lexists(file) and os.path.samestat(kept.lstat(), os.lstat(file)):
                _duplicate(file, kept, may_link=False, most_copied=most_copied)
    except OSError:
        return False
    return True


def put_back(store: Path, path: bytes, item: Item, target: bytes) -> None:
    """Make the new file `target` from the version that was put aside. Raises `OSError`."""
    if not has(store, path, item):
        raise OSError("it was too large to save")
    try:
        os.link(place(store, path, item), target)
    except OSError:
        shutil.copy2(place(store, path, item), os.fsdecode(target))


def by_age(store: Path) -> list[tuple[Path, float]]:
    """Return the versions with the times at which they were put aside, the oldest first."""
    return [(path, found.st_ctime) for path, found in _versions(store)]


def size(store: Path) -> int:
    """Return the bytes that the versions take up. A hard link to a file that still exists takes none."""
    return sum(found.st_size for _, found in _versions(store) if found.st_nlink == 1)


def free_unused(store: Path) -> None:
    pass


def prune(store: Path, oldest: float) -> None:
    """Drop what was put aside before the time `oldest`, and more if the disk is nearly full."""
    for path, found in _versions(store):
        disk = shutil.disk_usage(store)
        frees_needed_space = found.st_nlink == 1 and disk.free < disk.total * _SHARE_KEPT_FREE
        if found.st_ctime < oldest or frees_needed_space:
            path.unlink(missing_ok=True)


def _versions(store: Path) -> list[tuple[Path, os.stat_result]]:
    found = (
        (path, status_of(bytes(path))) for path in store.glob(f"{FOLDER}/*") if path.suffix != ".partial"
    )
    return sorted(((path, status) for path, status in found if status), key=lambda pair: pair[1].st_ctime)


def drop_all_but(store: Path, wanted: Collection[Path]) -> None:
    for path in store.glob(f"{FOLDER}/*"):
        if path not in wanted:
            path.unlink()


def _duplicate(source: bytes, target: Path, may_link: bool, most_copied: float) -> None:
    """Link or copy a file. Raises `OSError` if it cannot be linked and is over `most_copied` bytes."""
    partial = target.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    try:
        if may_link:
            with contextlib.suppress(OSError):
                os.link(source, partial, follow_symlinks=False)
        if not os.path.lexists(partial) and os.lstat(source).st_size <= most_copied:
            shutil.copy2(os.fsdecode(source), partial, follow_symlinks=False)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _is_version(file: Path | bytes, path: bytes, item: Item) -> bool:
    try:
        return Item.unsaved(path, os.lstat(file)).blob == item.blob
    except OSError:
        return False
