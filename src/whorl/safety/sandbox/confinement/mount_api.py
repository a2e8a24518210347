"""Single steps of Linux's mount API. A tree is a descriptor of a copy of a mount, not yet attached."""

import contextlib
import os
import struct

from whorl.kernel.supervision.libc import call

_HERE, _NO_FOLLOW, _NO_AUTOMOUNT, _EMPTY_PATH, _RECURSIVE = -100, 0x100, 0x800, 0x1000, 0x8000
_CLONE, _FROM_DESCRIPTOR = 1, 4
_READ_ONLY, _NO_DEVICES = 1, 4
_SLAVE = 1 << 19
_LAZILY_AND_NO_FOLLOW = 2 | 8


def stop_propagation() -> None:
    """Keep this process's mounts from reaching the rest of the system."""
    _set("/", _RECURSIVE, propagation=_SLAVE)


def clone(path: str) -> int:
    """Return a tree of a real path. Raises `OSError` if a link has taken its place."""
    place = os.open(path, os.O_PATH)
    if os.readlink(f"/proc/self/fd/{place}") != path:
        raise OSError(f"{path} has become a link since the sandbox's rules were made")
    tree = call("open_tree", place, "", _CLONE | _RECURSIVE | _EMPTY_PATH | os.O_CLOEXEC)
    os.close(place)
    return tree


def clone_entry(name: str, folder: int = _HERE) -> int:
    """Return a tree of whatever has this name, even a link."""
    return call("open_tree", folder, name, _CLONE | _RECURSIVE | _NO_FOLLOW | _NO_AUTOMOUNT | os.O_CLOEXEC)


def writable_view(folder: str) -> int:
    """Return a writable tree of a read-only mount of this sandbox's, without what is mounted in it."""
    tree = call("open_tree", _HERE, folder, _CLONE | os.O_CLOEXEC)
    _set(tree, 0, off=_READ_ONLY)
    return tree


def blank() -> int:
    """Return a tree of a file that nobody can open."""
    tree = clone(os.devnull)
    _set(tree, 0, on=_READ_ONLY | _NO_DEVICES)
    return tree


def attach(tree: int, path: str) -> None:
    call("move_mount", tree, "", _HERE, path, _FROM_DESCRIPTOR)
    os.close(tree)


def detach(path: str) -> None:
    """Unmount a path, if anything is mounted there."""
    with contextlib.suppress(OSError):
        call("umount2", path, _LAZILY_AND_NO_FOLLOW)


def mount_empty(folder: str) -> None:
    call("mount", "whorl", folder, "tmpfs", 0, "mode=700")


def cover(path: str) -> None:
    """Hide a path under an empty folder or a blank file."""
    if os.path.isdir(path):
        mount_empty(path)
        make_read_only(path, recursive=False)
    else:
        attach(blank(), path)


def is_ours(folder: str) -> bool:
    """Tell whether the topmost mount at this path is a folder in memory that the sandbox made."""
    escaped = "".join(f"\\{ord(letter):03o}" if letter in " \t\n\\" else letter for letter in folder)
    with open("/proc/self/mountinfo", "rb") as table:
        rows = [os.fsdecode(line).split(" ") for line in table]
    here = [row for row in rows if row[4] == escaped]
    return bool(here) and here[-1][-2] == "whorl"


def make_read_only(mount: str | int, recursive: bool = True) -> None:
    """Make a tree, or the mount at a path, read-only."""
    _set(mount, _RECURSIVE if recursive else 0, on=_READ_ONLY)


def make_mount_point(path: str, is_folder: bool, folder: int | None = None) -> None:
    with contextlib.suppress(FileExistsError):
        if is_folder:
            os.mkdir(path, dir_fd=folder)
        else:
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600, dir_fd=folder))


def _set(mount: str | int, depth: int, on: int = 0, off: int = 0, propagation: int = 0) -> None:
    start, path = (mount, "") if isinstance(mount, int) else (_HERE, mount)
    attributes = struct.pack("4Q", on, off, propagation, 0)
    call("mount_setattr", start, path, depth | _EMPTY_PATH, attributes, len(attributes))
