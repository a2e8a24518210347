"""Making a list of changes to the workspace.

A file is only replaced or deleted while it is exactly what the store holds. So nothing unsaved
is lost, and work that was cut short can simply be done again.
"""

import contextlib
import errno
import functools
import os
import stat
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from whorl.features.checkpoints.workspace import large
from whorl.features.checkpoints.workspace.errors import reason_of
from whorl.features.checkpoints.workspace.git import StoreGit, blob_id, streamed_blob_id
from whorl.features.checkpoints.workspace.snapshot import LINK, Change, Item, path_and_parents

_PARTIAL = b".whorl-restoring"
_CHANGED = "it has changed since it was saved"
_EMPTY = blob_id(b"")
_SYNCING_THREADS = 16
_MOST_SECONDS_AHEAD = 60


def restore(
    git: StoreGit, root: bytes, changes: list[Change], most_copied: float, may_link: bool
) -> dict[bytes, str]:
    """Make the changes. Return the paths that were left as they are, each with the reason.

    A file that is too large for a snapshot is put aside first. `most_copied` bounds the size of a copy.
    Without `may_link`, such a file shares no hard link with the store, and so none with the project.
    """
    left: dict[bytes, str] = {}
    failed_below: set[bytes] = set()  # a folder that holds one of `left` needs no reason of its own

    def attempt(action: Callable[[bytes, Change], None], change: Change) -> None:
        git.raise_if_stopped()
        path = os.path.normpath(os.path.join(root, change.path))
        if change.path in left:
            return
        try:
            folder = os.path.dirname(path)
            if os.path.realpath(folder) == folder:
                action(path, change)
            elif change.new and action not in (_remove, put_aside):
                raise OSError("a folder above it is now a link")
        except (BrokenPipeError, EOFError):
            raise
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT) and action is not put_aside:
                raise
            if error.errno != errno.ENOTEMPTY:
                left[change.path] = reason_of(error)
            elif change.new or change.path not in failed_below:
                left[change.path] = "it holds other files"
            failed_below.update(path_and_parents(change.path))

    def put_aside(path: bytes, change: Change) -> None:
        old, new = change.old, change.new
        if not old or old.unsaved_size is None or (new and new.blob == old.blob):
            return
        if item_at(path, change) != old:
            return
        if not large.keep(git.store, root, change.path, old, may_link, most_copied):
            raise OSError("it is too large to save, and this is its only copy")

    with _writable_folders(root, changes), git.reading() as content:
        for change in changes:
            attempt(put_aside, change)
        for change in reversed(changes):
            attempt(_remove, change)
        put = functools.partial(_put, git, _for_threads(content), may_link)
        _folder_by_folder(functools.partial(attempt, put), changes)
    added = [os.path.join(root, change.path) for change in changes if change.verb == "added"]
    with ThreadPoolExecutor(_SYNCING_THREADS) as pool:  # ten times as fast as one file after another
        pool.map(_sync, added)
    for change in reversed(changes):
        attempt(_set_folder_mode, change)
    return left


def _folder_by_folder(action: Callable[[Change], None], changes: list[Change]) -> None:
    """Act on the folders in order, and then on the files of several folders at once, since each is synced."""
    files: dict[bytes, list[Change]] = {}
    for change in changes:
        if change.new and change.new.is_folder:
            action(change)
        else:
            files.setdefault(os.path.dirname(change.path), []).append(change)

    def act_on_all(group: list[Change]) -> None:
        for change in group:
            action(change)

    with ThreadPoolExecutor(_SYNCING_THREADS) as pool:
        list(pool.map(act_on_all, files.values()))


def _for_threads(content: Callable[[bytes], bytes]) -> Callable[[bytes], bytes]:
    lock = threading.Lock()

    def read(name: bytes) -> bytes:
        with lock:
            return content(name)

    return read


@contextlib.contextmanager
def _writable_folders(root: bytes, changes: list[Change]) -> Iterator[None]:
    """Let the owner write, for a while, in each folder that holds one of the changes."""
    folders = {os.path.normpath(os.path.join(root, os.path.dirname(change.path))) for change in changes}
    modes = {}
    for folder in sorted(folders):
        with contextlib.suppress(OSError):
            mode = os.lstat(folder).st_mode
            if stat.S_ISDIR(mode) and not mode & stat.S_IWUSR and os.path.realpath(folder) == folder:
                os.chmod(folder, mode | stat.S_IWUSR)
                modes[folder] = mode
    try:
        yield
    finally:
        for folder, mode in modes.items():
            with contextlib.suppress(OSError):
                if stat.S_ISDIR(os.lstat(folder).st_mode):
                    os.chmod(folder, mode)


def _remove(path: bytes, change: Change) -> None:
    """Remove what a change deletes, or replaces with something of another kind."""
    old, new = change.old, change.new
    if not old or (new and new.is_folder == old.is_folder):
        return
    now = item_at(path, change)
    if not now:
        return
    if old.is_folder and now.is_folder:
        os.rmdir(path)
    elif now == old:
        os.unlink(path)
    elif not new:
        raise OSError(_CHANGED)


def _put(
    git: StoreGit, content: Callable[[bytes], bytes], may_link: bool, path: bytes, change: Change
) -> None:
    """Create or replace the file or folder that a change asks for."""
    new = change.new
    if not new:
        return
    now = item_at(path, change)
    if now == new:
        return
    # A power cut can leave a file empty that was put back and not yet synced.
    is_unsynced = now == Item(new.mode, _EMPTY) and change.verb == "added"
    if now and now != change.old and not (now.is_folder and new.is_folder) and not is_unsynced:
        raise OSError(_CHANGED)
    if new.is_folder:
        os.makedirs(path, 0o700, exist_ok=True)
        os.chmod(path, stat.S_IMODE(new.mode) | 0o700)  # so that it can be filled
        return
    if now and now.blob == new.blob and not new.is_saved:
        os.chmod(path, stat.S_IMODE(new.mode))
        return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with _replacing(path) as partial:
        if new.is_saved:
            _write(partial, path, new, content(new.blob))
        else:
            large.put_back(git.store, change.path, new, partial, may_link)
            os.chmod(partial, stat.S_IMODE(new.mode))


def _set_folder_mode(path: bytes, change: Change) -> None:
    if change.new and change.new.is_folder:
        os.chmod(path, stat.S_IMODE(change.new.mode))


@contextlib.contextmanager
def _replacing(path: bytes) -> Iterator[bytes]:
    """Yield the name of a file to make, which then takes the place of `path`."""
    # Always the same name, so that going on after a crash clears up what the crash left.
    partial = os.path.join(os.path.dirname(path), _PARTIAL)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(partial)
    try:
        yield partial
        os.replace(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(partial)


def _write(partial: bytes, path: bytes, item: Item, data: bytes) -> None:
    if blob_id(data) != item.blob:
        raise OSError("its saved copy is damaged")
    if item.mode == LINK:
        os.symlink(data, partial)
        return
    with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(data)
        file.flush()
        with contextlib.suppress(OSError):
            owned = os.lstat(path)
            os.fchown(file.fileno(), owned.st_uid, owned.st_gid)
        os.fchmod(file.fileno(), stat.S_IMODE(item.mode))
        if os.path.lexists(path):  # a file that replaces none is synced later
            _make_newer(partial, path)
            os.fsync(file.fileno())


def _make_newer(partial: bytes, path: bytes) -> None:
    """Keep Python from using a module's old bytecode, which it knows by the size and the whole second."""
    if path.endswith(b".py"):
        old, new = os.lstat(path), os.lstat(partial)
        if old.st_size == new.st_size and 0 <= int(old.st_mtime) - int(new.st_mtime) < _MOST_SECONDS_AHEAD:
            os.utime(partial, (new.st_atime, int(old.st_mtime) + 1))


def _sync(path: bytes) -> None:
    with contextlib.suppress(OSError), open(os.open(path, os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        os.fsync(file.fileno())


def item_at(path: bytes, change: Change) -> Item | None:
    """Describe what is at `path`, so that it can be compared with both sides of the change."""
    try:
        found = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISLNK(found.st_mode):
        return Item(LINK, blob_id(os.readlink(path)))
    if not stat.S_ISREG(found.st_mode):
        return Item(found.st_mode)
    unsaved = Item.unsaved(change.path, found)
    if unsaved in (change.old, change.new):
        return unsaved
    with open(path, "rb") as file:
        return Item(found.st_mode, streamed_blob_id(file, found.st_size))
