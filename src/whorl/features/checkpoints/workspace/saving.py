"""Writing a snapshot. An index of the last one spares reading the files that have not changed."""

import contextlib
import functools
import itertools
import math
import os
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from whorl.core import files
from whorl.core.git import GitError
from whorl.core.settings import Settings
from whorl.features.checkpoints.workspace import commits, keeping, large
from whorl.features.checkpoints.workspace.errors import reason_of
from whorl.features.checkpoints.workspace.git import blob_id
from whorl.features.checkpoints.workspace.rescanning import Rescan
from whorl.features.checkpoints.workspace.scanning import Scan
from whorl.features.checkpoints.workspace.snapshot import LINK, Item, Notes, Snapshot, escaped

MEGABYTE = 1_000_000
INDEX = "last"
"""The store's file that holds the `Index` of the last walk."""

_SHARE_FOR_IGNORED = 0.2
"""Of `checkpointSize`. Ignored files are mostly data, and reading them must not hold up the first cell."""
_COARSEST_TICK = 2.0
"""Seconds. A file written this recently could be written again without its times changing."""

Stamp = tuple[int, int, int, int]
Found = Mapping[bytes, os.stat_result]
V = TypeVar("V")


class Index(Struct):
    """The last snapshot, with the times, size and inode that each of its files had."""

    snapshot: Snapshot = msgspec.field(default_factory=Snapshot)
    tree: bytes = b""
    """The id of the commit's whole tree."""
    stamps: dict[bytes, Stamp] = {}


def save(scan: Scan, settings: Settings) -> Index:
    """Save what a scan found. The store keeps it only until the next, unless the caller gives it a ref."""
    store = scan.git.store
    path = store / INDEX
    last = Index()
    with contextlib.suppress(OSError, ValueError):
        last = msgspec.msgpack.decode(path.read_bytes(), type=Index)
    index = None
    if keeping.latest(store, keeping.ANY_SESSION) == last.snapshot.id:
        with contextlib.suppress(GitError):  # if the store has lost objects, start from nothing
            index = _write(scan, settings, last)
    if index is None:
        last = Index()
        index = _write(scan, settings, last)
    if index.snapshot.id != last.snapshot.id:
        keeping.keep_latest(store, keeping.ANY_SESSION, index.snapshot.id)
    if index != last:
        files.replace(path, msgspec.msgpack.encode(index), durable=False)
    _keep_large_git_files(scan, index.snapshot)
    return index


def save_changes(
    scan: Rescan, settings: Settings, last: Index, notes: Notes
) -> tuple[Index, Notes, set[bytes]]:
    """Save what a rescan found on top of the `last` index, which is used up, and whose notes are given.

    Returns the new index and notes, and the paths that have changed.
    """
    whole = last.snapshot
    covered = scan.covered - _drop_unchanged(scan, last)
    before = _part(whole, covered)

    def changed_notes(after: Snapshot) -> Notes | None:
        nonlocal notes
        old, new = before.notes(), after.notes()
        if old == new:
            return None
        notes = replace(
            notes,
            modes=_patched(notes.modes, old.modes, new.modes),
            extra=_patched(notes.extra, old.extra, new.extra),
            left_out=_patched(notes.left_out, old.left_out, new.left_out),
            ignored=[*(path for path in notes.ignored if path not in before.ignored), *new.ignored],
            skipped=[*(path for path in notes.skipped if path not in before.skipped), *new.skipped],
        )
        return notes

    written = _write(scan, settings, Index(before, last.tree, last.stamps), changed_notes)
    after = written.snapshot
    _keep_large_git_files(scan, after)
    for path in covered:
        last.stamps.pop(path, None)
    last.stamps.update(written.stamps)
    snapshot = replace(
        whole,
        id=after.id,
        items=_patched(whole.items, before.items, after.items),
        extra=_patched(whole.extra, before.extra, after.extra),
        left_out=_patched(whole.left_out, before.left_out, after.left_out),
        ignored=(whole.ignored - before.ignored) | after.ignored,
        skipped=(whole.skipped - before.skipped) | after.skipped,
        crowded=(whole.crowded - before.crowded) | after.crowded,
    )
    changed = {path for path in covered if before.get(path) != after.get(path)}
    return Index(snapshot, written.tree, last.stamps), notes, changed


def _drop_unchanged(scan: Scan, last: Index) -> set[bytes]:
    """Take the files that are as `last` has them out of a scan, and return their paths."""
    dropped = set()
    for found in (scan.found, scan.found_ignored, scan.found_in_git):
        for path, status in list(found.items()):
            is_unsaved_still = last.snapshot.extra.get(path) == Item.unsaved(path, status)
            if is_unsaved_still or last.stamps.get(path) == _stamp(status):
                dropped.add(path)
                del found[path]
    scan.ignored -= dropped
    return dropped


def _part(whole: Snapshot, paths: set[bytes]) -> Snapshot:
    """Return what a snapshot says of some paths."""
    return replace(
        whole,
        items={path: whole.items[path] for path in paths if path in whole.items},
        extra={path: whole.extra[path] for path in paths if path in whole.extra},
        left_out={path: whole.left_out[path] for path in paths if path in whole.left_out},
        ignored=whole.ignored & paths,
        skipped=whole.skipped & paths,
        crowded=whole.crowded & paths,
    )


def _patched(whole: dict[bytes, V], before: dict[bytes, V], after: dict[bytes, V]) -> dict[bytes, V]:
    """Return `whole` with `after` in the place of its part `before`."""
    if before == after:
        return whole
    patched = whole | after
    for path in before.keys() - after.keys():
        del patched[path]
    return patched


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


def store_contents(scan: Scan, settings: Settings) -> Snapshot:
    """Store the contents of the files that git would show, and describe them. No snapshot is committed."""
    unsaved = set(_too_large(scan.found, settings.checkpoint_file_size, settings.checkpoint_size))
    new = Index(Snapshot(ignored=scan.ignored, git_folder=scan.git_folder))
    commits.write(scan.git, _read_changed(scan, unsaved, Index(), new, scan.found, new.snapshot.items), ())
    return new.snapshot


def _write(
    scan: Scan, settings: Settings, last: Index, notes_of: Callable[[Snapshot], Notes | None] = Snapshot.notes
) -> Index:
    """Commit what the scan found, unless it is what the `last` index has. Return the new index.

    `notes_of` gives the new snapshot's notes, or None if the last one's still hold.
    """
    file_limit = settings.checkpoint_file_size
    total_limit = settings.checkpoint_size
    too_large = _too_large(scan.found, file_limit, total_limit)
    unsaved = {
        *too_large,
        *_too_large(scan.found_ignored, file_limit, total_limit * _SHARE_FOR_IGNORED),
        *_too_large(scan.found_in_git, file_limit, total_limit),
    }
    snapshot = Snapshot(
        ignored=scan.ignored,
        left_out=scan.left_out | too_large,
        skipped=scan.skipped,
        git_folder=scan.git_folder,
        crowded=scan.crowded,
    )
    new = Index(snapshot)
    read_changed = functools.partial(_read_changed, scan, unsaved, last, new)
    blobs = itertools.chain(
        read_changed(scan.found, snapshot.items),
        read_changed(scan.found_ignored | scan.found_in_git, snapshot.extra),
    )
    first_blob = list(itertools.islice(blobs, 1))
    if not first_blob and last.snapshot.id and replace(last.snapshot, id="") == snapshot:
        return replace(last, stamps=new.stamps)
    edits = _edits(last, snapshot, notes_of)
    commit, tree = commits.write(scan.git, itertools.chain(first_blob, blobs), edits)
    return Index(replace(snapshot, id=commit), tree, new.stamps)


def _too_large(found: Found, file_limit: float, total_limit: float) -> dict[bytes, str]:
    """Pick the files over the limit for one, then the largest of the rest until all fit. Limits are in MB."""
    sizes = [(status.st_size, path) for path, status in found.items() if stat.S_ISREG(status.st_mode)]
    excess = sum(size for size, _ in sizes) - total_limit * MEGABYTE
    left_out = {}
    for size, path in sorted(sizes, reverse=True):
        if size > file_limit * MEGABYTE:
            left_out[path] = f"over the {file_limit:g} MB of checkpointFileSize"
        elif excess > 0:
            left_out[path] = f"no room in the {total_limit:g} MB of checkpointSize"
        else:
            break
        excess -= size
    return left_out


def _read_changed(
    scan: Scan, unsaved: set[bytes], last: Index, new: Index, found: Found, items: dict[bytes, Item]
) -> Iterator[bytes]:
    """Fill in `items`, which is part of `new`, and yield the contents that the store may lack."""
    for path, status in found.items():
        if stat.S_ISDIR(status.st_mode):
            items[path] = Item(status.st_mode)
            continue
        if path in unsaved:
            new.snapshot.extra[path] = Item.unsaved(path, status)
            continue
        stamp = _stamp(status)
        known = last.snapshot.get(path)
        if known and known.is_saved and last.stamps.get(path) == stamp:
            items[path] = known
            new.stamps[path] = stamp
            continue
        scan.git.raise_if_stopped()
        if status.st_ctime < time.time() - _COARSEST_TICK and abs(status.st_mtime_ns) < 1 << 63:
            new.stamps[path] = stamp
        try:
            data = _content(os.path.join(scan.root, path), status)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            new.snapshot.left_out[path] = reason_of(error)
            new.snapshot.extra[path] = Item.unsaved(path, status)
            continue
        mode = LINK if stat.S_ISLNK(status.st_mode) else status.st_mode
        items[path] = Item(mode, blob_id(data))
        if not known or known.blob != items[path].blob:
            yield data


def _content(path: bytes, found: os.stat_result) -> bytes:
    """Read a file or a link. Of a growing file, read only what was there when it was found."""
    if stat.S_ISLNK(found.st_mode):
        return os.readlink(path)
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        return file.read(found.st_size) or b""


def _keep_large_git_files(scan: Scan, snapshot: Snapshot) -> None:
    """Put git's large files aside at once, so that history is safe even where writes cannot be watched."""
    for path in scan.found_in_git:
        item = snapshot.extra.get(path)
        if item and item.unsaved_size is not None:
            scan.git.raise_if_stopped()
            most_copied = 0 if b"/lfs/" in path else math.inf  # Git LFS can fetch its files again
            large.keep(scan.git.store, scan.root, path, item, may_link=True, most_copied=most_copied)


def _edits(last: Index, new: Snapshot, notes_of: Callable[[Snapshot], Notes | None]) -> Iterator[bytes]:
    """Yield the lines that turn the last snapshot's tree into the new one's."""
    if last.tree:
        yield commits.start_from(last.tree)
    yield from _edits_of_tree(last.snapshot.items, new.items, lambda path: b"files/" + path)
    yield from _edits_of_tree(last.snapshot.extra, new.extra, lambda path: b"extra/" + escaped(path))
    if notes := notes_of(new):
        yield commits.add_content(b"notes", msgspec.msgpack.encode(notes))


def _edits_of_tree(
    old: Mapping[bytes, Item], new: Mapping[bytes, Item], place: Callable[[bytes], bytes]
) -> Iterator[bytes]:
    for path, item in old.items():
        if new.get(path) != item and item.is_saved:
            yield commits.delete(place(path))
    for path, item in new.items():
        if old.get(path) != item and item.is_saved:
            yield commits.add(place(path), item)
