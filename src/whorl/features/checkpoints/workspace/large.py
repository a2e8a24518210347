"""Files that are too large for a snapshot. Each is put aside in the store only when it is about to go.

A hard link does that at once, whatever the size. A file that will be changed in place, or that lies on
another file system, is stored in chunks, which all versions of all files share.
"""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Collection
from pathlib import Path

from whorl.features.checkpoints.workspace import chunked, keeping
from whorl.features.checkpoints.workspace.snapshot import Item
from whorl.features.checkpoints.writes.journal import status_of

FOLDER = "large"


def place(store: Path, path: bytes, item: Item) -> Path:
    """Return where the store keeps a hard link to this version of the workspace's file `path`."""
    return store / FOLDER / hashlib.sha256(path + b"\0" + item.blob).hexdigest()[:32]


def has(store: Path, path: bytes, item: Item) -> bool:
    """Tell whether the store has this version. A hard link loses it if the file is changed in place."""
    link = place(store, path, item)
    return _is_version(link, path, item) or chunked.list_at(link).exists()


def keep(store: Path, root: bytes, path: bytes, item: Item, may_link: bool, most_copied: float) -> bool:
    """Put aside this version of a file, if it is still there. Return whether the store has it."""
    source, link = os.path.normpath(os.path.join(root, path)), place(store, path, item)
    with contextlib.suppress(OSError):
        if not _is_version(source, path, item) or chunked.list_at(link).exists():
            return has(store, path, item)
        link.parent.mkdir(exist_ok=True)
        if may_link and not _is_version(link, path, item):
            link.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                os.link(source, link, follow_symlinks=False)
        if not _is_version(link, path, item) or (not may_link and os.path.samefile(source, link)):
            _store_in_chunks(store, source, link, most_copied)
    return has(store, path, item)


def unshare(store: Path, file: bytes, most_copied: float) -> bool:
    """Replace the store's hard links to a file with chunks, since it is about to be changed in place.

    Returns False if one had to stay, and so will be of no use.
    """
    try:
        for link, found in _versions(store):
            if os.path.lexists(file) and os.path.samestat(found, os.lstat(file)):
                _store_in_chunks(store, file, link, most_copied)
    except OSError:
        return False
    return True


def put_back(store: Path, path: bytes, item: Item, target: bytes, may_link: bool) -> None:
    """Make the new file `target` from the version that was put aside. Raises `OSError`."""
    link = place(store, path, item)
    if not has(store, path, item):
        raise OSError("it was too large to save")
    if not _is_version(link, path, item):
        return chunked.read(store, chunked.list_at(link), target)
    if may_link:
        with contextlib.suppress(OSError):
            return os.link(link, target)
    shutil.copy2(link, os.fsdecode(target))
    return None


def by_age(store: Path) -> list[tuple[Path, float]]:
    """Return the versions with the times at which they were put aside, the oldest first."""
    return [(path, found.st_ctime) for path, found in _versions(store)]


def size(store: Path) -> int:
    """Return the bytes that the versions take up. A hard link to a file that still exists takes none."""
    return chunked.size(store) + sum(found.st_size for _, found in _versions(store) if found.st_nlink == 1)


def prune(store: Path, oldest: float) -> None:
    """Drop what was put aside before the time `oldest`, and more if the disk is nearly full."""
    has_garbage = False
    for path, found in _versions(store):
        frees_needed_space = found.st_nlink == 1 and chunked.is_nearly_full(store)
        if found.st_ctime < oldest or frees_needed_space:
            path.unlink(missing_ok=True)
            has_garbage = True
        if frees_needed_space:
            free_unused(store)
    if has_garbage:
        free_unused(store)


def drop_all_but(store: Path, wanted: Collection[Path]) -> None:
    for path, _ in _versions(store):
        if path.with_suffix("") not in wanted:
            path.unlink(missing_ok=True)


def free_unused(store: Path) -> None:
    """Remove the chunks that no version needs. This takes the store's lock, but not for the slow part."""
    with keeping.locked_if_there(store):
        unused = chunked.set_apart_unused(store, store.glob(f"{FOLDER}/*{chunked.SUFFIX}"))
    shutil.rmtree(unused, ignore_errors=True)


def _versions(store: Path) -> list[tuple[Path, os.stat_result]]:
    found = ((path, status_of(bytes(path))) for path in store.glob(f"{FOLDER}/[!.]*"))
    return sorted(((path, status) for path, status in found if status), key=lambda pair: pair[1].st_ctime)


def _store_in_chunks(store: Path, source: bytes, link: Path, most_copied: float) -> None:
    """Store a file in the place of a hard link. Raises `OSError`, as when it is over `most_copied` bytes."""
    if os.lstat(source).st_size > most_copied:
        raise OSError("it is too large to save")
    chunked.write(store, source, chunked.list_at(link))
    link.unlink(missing_ok=True)


def _is_version(file: Path | bytes, path: bytes, item: Item) -> bool:
    try:
        return Item.unsaved(path, os.lstat(file)).blob == item.blob
    except OSError:
        return False
