"""Writing a snapshot. An index of the last one spares reading the files that have not changed."""

import contextlib
import itertools
import math
import os
import stat
import time
from collections.abc import Callable, Iterator, Mapping

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from whorl.core import files
from whorl.core.settings import Settings
from whorl.features.checkpoints.workspace import keeping, large
from whorl.features.checkpoints.workspace.git import Git, GitFailed
from whorl.features.checkpoints.workspace.scanning import Scan, trouble
from whorl.features.checkpoints.workspace.snapshot import LINK, Item, Snapshot, blob_id, escaped, quoted

MEGABYTE = 1_000_000

_SHARE_FOR_IGNORED = 0.2
"""Of `checkpointSize`. Ignored files are mostly data, and reading them must not hold up the first cell."""
_COARSEST_TICK = 2.0
"""Seconds. A file written this recently could be written again without its times changing."""

Stamp = tuple[int, int, int, int]
Found = Mapping[bytes, os.stat_result]


class Index(Struct):
    snapshot: Snapshot = msgspec.field(default_factory=Snapshot)
    tree: bytes = b""
    """The id of the commit's whole tree."""
    stamps: dict[bytes, Stamp] = {}


def save(git: Git, root: bytes, scan: Scan, settings: Settings) -> Snapshot:
    """The store keeps it only until the next one, unless the caller gives it a ref."""
    path, last = git.store / "last", Index()
    with contextlib.suppress(OSError, ValueError):
        last = msgspec.msgpack.decode(path.read_bytes(), type=Index)
    index = None
    if keeping.latest(git.store, keeping.ANY_SESSION) == last.snapshot.id:
        with contextlib.suppress(GitFailed):  # if the store has lost objects, start from nothing
            index = _write(git, root, scan, settings, last)
    if index is None:
        last = Index()
        index = _write(git, root, scan, settings, last)
    if index.snapshot.id != last.snapshot.id:
        keeping.keep_latest(git.store, keeping.ANY_SESSION, index.snapshot.id)
    if index != last:
        files.replace(path, msgspec.msgpack.encode(index), durable=False)
    _keep_large_git_files(git, root, scan, index.snapshot)
    return index.snapshot


def _write(git: Git, root: bytes, scan: Scan, settings: Settings, last: Index) -> Index:
    each, total = settings.checkpoint_file_size, settings.checkpoint_size
    too_large = _too_large(scan.found, each, total)
    left_out = scan.left_out | too_large
    new = Index(Snapshot("", {}, scan.ignored, left_out, {}, scan.skipped, scan.git_folder, scan.crowded))
    unsaved = {
        *too_large,
        *_too_large(scan.found_ignored, each, total * _SHARE_FOR_IGNORED),
        *_too_large(scan.found_in_git, each, total),
    }
    blobs = itertools.chain(
        _read_changed(git, root, scan.found, unsaved, last, new, new.snapshot.items),
        _read_changed(
            git, root, scan.found_ignored | scan.found_in_git, unsaved, last, new, new.snapshot.extra
        ),
    )
    first = next(blobs, None)
    if first is None and last.snapshot.id and replace(last.snapshot, id="") == new.snapshot:
        return replace(last, stamps=new.stamps)
    with git.start("fast-import", "--quiet", "--done", "--depth=0") as (stream, answers):
        for data in itertools.chain([] if first is None else [first], blobs):
            stream.writelines((b"blob\ndata %d\n" % len(data), data, b"\n"))
        stream.writelines(_commit(last, new.snapshot))
        # The reset leaves git no ref to write, and so no lock file to leave behind.
        stream.write(b'\nget-mark :1\nls :1 ""\nreset refs/new\n\ndone\n')
        stream.flush()
        words = answers.read().split()
        if len(words) < 4:
            raise EOFError
    return Index(replace(new.snapshot, id=words[0].decode()), words[3], new.stamps)


def _too_large(found: Found, each: float, total: float) -> dict[bytes, str]:
    """What is over the limit for one file, and then the largest of the rest until they fit in all."""
    sizes = [(status.st_size, path) for path, status in found.items() if stat.S_ISREG(status.st_mode)]
    excess = sum(size for size, _ in sizes) - total * MEGABYTE
    left_out = {}
    for size, path in sorted(sizes, reverse=True):
        if size > each * MEGABYTE:
            left_out[path] = f"over the {each:g} MB of checkpointFileSize"
        elif excess > 0:
            left_out[path] = f"no room in the {total:g} MB of checkpointSize"
        else:
            break
        excess -= size
    return left_out


def _read_changed(
    git: Git,
    root: bytes,
    found: Found,
    unsaved: set[bytes],
    last: Index,
    new: Index,
    items: dict[bytes, Item],
) -> Iterator[bytes]:
    """Fill in `items`, which is part of `new`, and yield the contents that the store may lack."""
    for path, status in found.items():
        if stat.S_ISDIR(status.st_mode):
            items[path] = Item(status.st_mode)
            continue
        if path in unsaved:
            new.snapshot.extra[path] = Item.unsaved(path, status)
            continue
        stamp = (status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino)
        known = last.snapshot.get(path)
        if known and known.is_saved and last.stamps.get(path) == stamp:
            items[path], new.stamps[path] = known, stamp
            continue
        git.check()
        if status.st_ctime < time.time() - _COARSEST_TICK and abs(status.st_mtime_ns) < 1 << 63:
            new.stamps[path] = stamp
        try:
            data = _content(os.path.join(root, path), status)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            new.snapshot.left_out[path] = trouble(error)
            new.snapshot.extra[path] = Item.unsaved(path, status)
            continue
        items[path] = item = Item(LINK if stat.S_ISLNK(status.st_mode) else status.st_mode, blob_id(data))
        if not known or known.blob != item.blob:
            yield data


def _content(path: bytes, found: os.stat_result) -> bytes:
    """Of a file that is growing, as a log does, it is the part that was there when the file was found."""
    if stat.S_ISLNK(found.st_mode):
        return os.readlink(path)
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        return file.read(found.st_size) or b""


def _keep_large_git_files(git: Git, root: bytes, scan: Scan, snapshot: Snapshot) -> None:
    """History is put aside at once, so that it is safe also where a kernel's writes cannot be watched."""
    for path in scan.found_in_git:
        item = snapshot.extra.get(path)
        if item and item.unsaved_size is not None:
            git.check()
            most_copied = 0 if b"/lfs/" in path else math.inf  # Git LFS can fetch its files again
            large.keep(git.store, root, path, item, True, most_copied)


def _commit(last: Index, new: Snapshot) -> Iterator[bytes]:
    """The same content always gives the same commit."""
    yield b"commit refs/new\nmark :1\ncommitter Whorl <> 0 +0000\ndata 0\n"
    old = last.snapshot
    if last.tree:
        yield b'M 040000 %b ""\n' % last.tree
    yield from _edits(old.items, new.items, lambda path: b"files/" + path)
    yield from _edits(old.extra, new.extra, lambda path: b"extra/" + escaped(path))
    notes = new.notes()
    yield b"M 100644 inline notes\ndata %d\n%b\n" % (len(notes), notes)


def _edits(
    old: Mapping[bytes, Item], new: Mapping[bytes, Item], place: Callable[[bytes], bytes]
) -> Iterator[bytes]:
    for path, item in old.items():
        if new.get(path) != item and item.is_saved:
            yield b"D %b\n" % quoted(place(path))
    for path, item in new.items():
        if old.get(path) != item and item.is_saved:
            yield b"M %o %b %b\n" % (item.git_mode, item.blob, quoted(place(path)))
