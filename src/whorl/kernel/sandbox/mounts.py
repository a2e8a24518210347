"""A view of the file system of the process's own, and perhaps a network with nothing but loopback."""

import contextlib
import os
import struct
from collections.abc import Mapping

from whorl.kernel.sandbox.rules import HIDE, WRITE, Rules, around
from whorl.kernel.sandbox.system import call

_NEW_MOUNTS, _NEW_USER, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_HERE, _NO_FOLLOW, _EMPTY_PATH, _RECURSIVE = -100, 0x100, 0x1000, 0x8000
_CLONE, _FROM_DESCRIPTOR = 1, 4
_READ_ONLY, _NO_DEVICES = 1, 4
_SLAVE = 1 << 19
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def separate(network: bool) -> None:
    """Enter new namespaces. Root goes without one for users if it can, to keep the use of others' files."""
    kinds, user, group = _NEW_MOUNTS | (0 if network else _NEW_NETWORK), os.geteuid(), os.getegid()
    try:
        call("unshare", kinds)
    except PermissionError:
        call("unshare", kinds | _NEW_USER)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "wb", buffering=0) as file:
                file.write(text.encode())
    _set(_HERE, "/", 0, _SLAVE)  # no mount of ours may reach the rest of the system
    if not network:
        import fcntl
        import socket

        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def arrange(rules: Rules, pinned: list[str], binds: Mapping[str, str] = {}) -> None:
    """Mount what the rules say. `pinned` paths cannot be renamed or removed.

    At each path of `binds`, another folder takes its place, and can be written.
    """
    folder = os.getcwd()
    changes = sorted(path for path in rules if path != "/" and (_matters(rules, path) or path in binds))
    # Copies of the view as it is now, so that they have neither the pins nor the flags that follow.
    trees = {p: _clone(binds.get(p, p)) for p in changes if rules[p] != HIDE or p in binds}
    blanks = {p: _clone(os.devnull) for p in changes if rules[p] == HIDE and not os.path.isdir(p)}
    # A mount point cannot be renamed, even if that mount is covered. These will be, and so a file can still
    # be moved into or out of a pinned folder, which it could not across a mount in plain sight.
    for path in sorted(pinned, reverse=True):
        with contextlib.suppress(FileNotFoundError):
            _attach(call("open_tree", _HERE, path, _CLONE | _RECURSIVE | _NO_FOLLOW | os.O_CLOEXEC), path)
    if rules.get("/") != WRITE:
        _set(_HERE, "/", _READ_ONLY)
    covers = []
    for path in changes:  # a folder comes before what is in it
        if (tree := trees.get(path, blanks.get(path))) is None:
            call("mount", "whorl", path, "tmpfs", 0, "mode=700")
            covers.append(path)
            continue
        if around(rules, path) == HIDE:
            _make_mount_point(path, tree)
        if rules[path] != WRITE and path not in binds:
            _set(tree, "", _READ_ONLY | (_NO_DEVICES if path in blanks else 0))
        _attach(tree, path)
    for path in covers:
        _set(_HERE, path, _READ_ONLY, depth=0)
    os.chdir(folder)


def _matters(rules: Rules, path: str) -> bool:
    inner, outer = rules[path], around(rules, path)
    return inner != outer and (inner in (WRITE, HIDE) or outer in (WRITE, HIDE))


def _clone(path: str) -> int:
    place = os.open(path, os.O_PATH)
    if os.readlink(f"/proc/self/fd/{place}") != path:
        raise OSError(f"{path} has become a link since the sandbox's rules were made")
    tree = call("open_tree", place, "", _CLONE | _RECURSIVE | _EMPTY_PATH | os.O_CLOEXEC)
    os.close(place)
    return tree


def _attach(tree: int, path: str) -> None:
    call("move_mount", tree, "", _HERE, path, _FROM_DESCRIPTOR)
    os.close(tree)


def _set(start: int, path: str, flags: int, propagation: int = 0, depth: int = _RECURSIVE) -> None:
    attributes = struct.pack("4Q", flags, 0, propagation, 0)
    call("mount_setattr", start, path, depth | _EMPTY_PATH, attributes, len(attributes))


def _make_mount_point(path: str, tree: int) -> None:
    is_folder = os.path.isdir(tree)
    os.makedirs(path if is_folder else os.path.dirname(path), exist_ok=True)
    if not is_folder:
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))


def main() -> None:
    """A trial. It fails where the system does not allow all this."""
    separate(network=True)
    arrange({"/dev": HIDE, os.devnull: WRITE}, [])
