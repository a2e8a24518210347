"""Giving a process its own view of the file system, and perhaps a network with only loopback."""

import contextlib
import os
import struct
from collections.abc import Collection, Mapping

from whorl.kernel.supervision.libc import call
from whorl.safety.sandbox.confinement import freezing, mount_api, ssh_config
from whorl.safety.sandbox.confinement.paths import nearest_folder, parents
from whorl.safety.sandbox.confinement.rules import HIDE, READ, WRITE, PathRules, rule_around, rule_at

_NEW_MOUNTS, _NEW_USER, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def enter_namespaces(network: bool) -> None:
    """Enter new namespaces. Root goes without one for users if it can, to keep the use of others' files."""
    kinds = _NEW_MOUNTS if network else _NEW_MOUNTS | _NEW_NETWORK
    user, group = os.geteuid(), os.getegid()
    try:
        call("unshare", kinds)
    except PermissionError:
        call("unshare", kinds | _NEW_USER)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "wb", buffering=0) as file:
                file.write(text.encode())
        mount_api.stop_propagation()
        ssh_config.adopt_included_files()
    else:
        mount_api.stop_propagation()
    if not network:
        import fcntl
        import socket

        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def apply_rules(rules: PathRules, pinned: list[str], binds: Mapping[str, str] = {}) -> None:
    """Mount what the rules say. `pinned` paths cannot be renamed or removed.

    At each path of `binds`, another folder or file takes its place. Only a folder can be written.
    """
    folder = os.getcwd()
    hidden = {path for path, rule in rules.items() if rule == HIDE and path not in binds}
    missing = {path for path in hidden if not os.path.lexists(path)}
    frozen = set(frozen_folders(rules))
    changes = {
        path for path in rules if path != "/" and (_needs_mount(rules, path) or path in binds)
    } - missing
    # Copies of the view as it is now, so that they have neither the pins nor the flags that follow.
    copies = {path: mount_api.clone(binds.get(path, path)) for path in changes - hidden}
    copies |= {path: mount_api.blank() for path in changes & hidden if not os.path.isdir(path)}
    # A mount point cannot be renamed, even if that mount is covered. These will be, and so a file can still
    # be moved into or out of a pinned folder, which it could not across a mount in plain sight.
    for path in sorted(pinned, reverse=True):
        with contextlib.suppress(FileNotFoundError):
            mount_api.attach(mount_api.clone_entry(path), path)
    if rules.get("/") != WRITE:
        mount_api.make_read_only("/")
    for path in sorted(changes | frozen):  # a folder comes before what is in it
        if path in copies:
            is_bound_folder = path in binds and os.path.isdir(copies[path])
            _attach(copies[path], path, rules, is_writable=rules[path] == WRITE or is_bound_folder)
        elif path in changes:
            mount_api.mount_empty(path)
        if path in frozen:
            freezing.freeze(path, hidden)
    for path in changes - copies.keys():
        mount_api.make_read_only(path, recursive=False)
    os.chdir(folder)


def frozen_folders(rules: PathRules) -> Collection[str]:
    """Return the folders in which something hidden is or could appear, and that a rule makes read-only."""
    holders = {os.path.dirname(path) for path, rule in rules.items() if rule == HIDE}
    existing = set(map(nearest_folder, holders))
    ruled = {path for path in existing if not rules.keys().isdisjoint((path, *parents(path)))}
    return {path for path in ruled if rule_at(rules, path) == READ}


def _attach(tree: int, path: str, rules: PathRules, is_writable: bool) -> None:
    if rule_around(rules, path) == HIDE:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        mount_api.make_mount_point(path, os.path.isdir(tree))
    if not is_writable:
        mount_api.make_read_only(tree)
    mount_api.attach(tree, path)


def _needs_mount(rules: PathRules, path: str) -> bool:
    inner, outer = rules[path], rule_around(rules, path)
    return inner != outer and (inner in (WRITE, HIDE) or outer in (WRITE, HIDE))


def main() -> None:
    """Test for support. It fails where the system does not allow namespaces and mounts."""
    enter_namespaces(network=True)
    apply_rules({"/dev": HIDE, os.devnull: WRITE}, [])
