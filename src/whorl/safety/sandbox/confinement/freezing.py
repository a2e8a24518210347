"""Keeping a folder's list of entries as it is now, so that a secret which appears in it later stays out.

A mount can hide only what exists, and goes when its file is replaced. So a folder that holds secrets, such
as the home directory, is covered by an empty one in memory, on which each of its other entries is mounted.
"""

import contextlib
import marshal
import os
import stat
import sys
from collections.abc import Collection

from whorl.kernel.supervision.libc import call
from whorl.safety.sandbox.confinement import mount_api

MOST_ENTRIES = 2000
"""Each entry takes a mount, so a larger folder is not frozen."""

_NEW_MOUNTS = 0x20000


def freeze(folder: str, hidden: Collection[str]) -> None:
    """Fix the entries of a folder that is read-only already. A hidden entry becomes an empty one."""
    original = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    names = os.listdir(original)
    if len(names) <= MOST_ENTRIES:
        call("mount", "whorl", folder, "tmpfs", 0, f"mode={stat.S_IMODE(os.fstat(original).st_mode):o}")
        for name in names:
            with contextlib.suppress(OSError):  # it has gone meanwhile, or is a mount that does not answer
                _copy_entry(original, name, f"{folder}/{name}", f"{folder}/{name}" in hidden)
        mount_api.make_read_only(folder, recursive=False)
    os.close(original)


def _copy_entry(original: int, name: str, path: str, is_hidden: bool) -> None:
    mode = os.lstat(name, dir_fd=original).st_mode
    if stat.S_ISLNK(mode):
        os.symlink(os.readlink(name, dir_fd=original), path)
        return
    mount_api.make_mount_point(path, stat.S_ISDIR(mode))
    if not is_hidden:
        mount_api.attach(mount_api.clone_entry(name, original), path)


def main() -> None:
    """Bring a running sandbox up to date: show new and replaced entries, and hide new secrets.

    It reads the process's id, its frozen folders, the paths to hide, and the paths to leave as they are.
    """
    pid, frozen, hidden, untouched = marshal.loads(sys.stdin.buffer.read())
    namespaces = {kind: os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY) for kind in ("user", "mnt")}
    if not os.path.samestat(os.fstat(namespaces["user"]), os.stat("/proc/self/ns/user")):
        call("setns", namespaces["user"], 0)
    call("unshare", _NEW_MOUNTS)  # a copy of the real view, from which this process may now clone
    paths = (f"{folder}/{name}" for folder in frozen for name in os.listdir(folder))
    changed = {path: _source(path) for path in paths if path not in untouched and _differs(pid, path)}
    hidden = [path for path in hidden if os.path.isdir(path) or not _is_replaced(pid, path)]
    call("setns", namespaces["mnt"], 0)
    for path, source in changed.items():
        with contextlib.suppress(OSError):
            _show(path, source)
    for path in hidden:
        if os.path.lexists(path) and not _is_covered(path):
            mount_api.cover(path)


def _source(path: str) -> int | str | None:
    """Return the target of a link, or a read-only tree of anything else."""
    with contextlib.suppress(OSError):
        if os.path.islink(path):
            return os.readlink(path)
        tree = mount_api.clone_entry(path)
        mount_api.make_read_only(tree)
        return tree
    return None


def _differs(pid: int, path: str) -> bool:
    """Tell whether the sandbox lacks what is at this path outside it."""
    inside = f"/proc/{pid}/root{path}"
    try:
        if os.path.islink(path):
            return os.readlink(inside) != os.readlink(path)
        return not os.path.samestat(os.lstat(inside), os.lstat(path))
    except OSError:
        return True


def _is_replaced(pid: int, path: str) -> bool:
    """Tell whether the sandbox has another file at this path, such as a copy without the secrets."""
    try:
        return not os.path.samestat(os.lstat(f"/proc/{pid}/root{path}"), os.lstat(path))
    except OSError:
        return False


def _show(path: str, source: int | str | None) -> None:
    """Put a link or a tree at a path in a frozen folder."""
    folder, name = os.path.split(path)
    if source is None or not mount_api.is_ours(folder):
        return
    mount_api.detach(path)
    writable = mount_api.writable_view(folder)
    with contextlib.suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(name, dir_fd=writable).st_mode):
            os.rmdir(name, dir_fd=writable)
        else:
            os.unlink(name, dir_fd=writable)
    if isinstance(source, str):
        os.symlink(source, name, dir_fd=writable)
    else:
        mount_api.make_mount_point(name, os.path.isdir(source), writable)
        mount_api.attach(source, path)
    os.close(writable)


def _is_covered(path: str) -> bool:
    return mount_api.is_ours(path) if os.path.isdir(path) else stat.S_ISCHR(os.lstat(path).st_mode)
