"""Restricting a process with Landlock, which also keeps it from other processes' memory and descriptors."""

import contextlib
import os
import stat
import struct
from collections.abc import Iterator

from whorl.kernel.supervision.libc import call
from whorl.safety.sandbox.confinement.paths import parents
from whorl.safety.sandbox.confinement.rules import HIDE, READ, WRITE, PathRules, rule_around

_WRITE_FILE, _READ_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 2, 1 << 13, 1 << 14
_MAKE_AND_REMOVE = 0b1_1111_1111 << 4
_FOR_FILES = _WRITE_FILE | _READ_FILE | _TRUNCATE
_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11
_PATH_BENEATH = 1
_CONNECT_TCP = 1 << 1


def version() -> int:
    """Return the version of Landlock that this system has, or 0."""
    try:
        return call("landlock_create_ruleset", None, 0, 1)
    except OSError:
        return 0


def restrict(rules: PathRules, devices: list[str], without_mounts: bool) -> None:
    """Allow writes only where the rules do. `without_mounts`, also keep hidden files from being read."""
    level = version()
    writing = _WRITE_FILE | _MAKE_AND_REMOVE
    if level >= 2:
        writing |= _REFER
    if level >= 3:
        writing |= _TRUNCATE
    handled = writing | _READ_FILE if without_mounts else writing
    scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if level >= 6 else 0
    ruleset = _new_ruleset(files=handled, scopes=scopes)
    writable = [path for path in rules if rules[path] == WRITE]
    if without_mounts:
        readable = ["/", *(path for path in rules if rules[path] != HIDE)]
        hidden = {path for path in rules if rules[path] == HIDE and _must_be_left_out(rules, path)}
        for path in _without(readable, hidden):
            _allow(ruleset, path, _READ_FILE)
        writable = list(_without(writable, hidden | {path for path in rules if rules[path] == READ}))
    for path in (*writable, *devices):
        _allow(ruleset, path, writing)
    _enforce(ruleset)


def forbid_tcp_connections() -> None:
    """Keep this process from connecting TCP sockets itself. It needs version 4."""
    ruleset = _new_ruleset(files=_REFER, network=_CONNECT_TCP)
    _allow(ruleset, "/", _REFER)  # every ruleset forbids moving files between folders, unless it allows that
    _enforce(ruleset)


def _new_ruleset(files: int, network: int = 0, scopes: int = 0) -> int:
    attributes = struct.pack("3Q", files, network, scopes)
    return call("landlock_create_ruleset", attributes, len(attributes), 0)


def _enforce(ruleset: int) -> None:
    call("landlock_restrict_self", ruleset, 0)
    os.close(ruleset)


def _must_be_left_out(rules: PathRules, hidden: str) -> bool:
    """Tell whether to leave a hidden path out of the folder's grant, after which no file can be made there.

    A missing one must stay unreadable if it appears, and so is left out of a folder that is read-only anyway.
    """
    return rule_around(rules, hidden) == READ or os.path.exists(hidden)


def _without(paths: list[str], excluded: set[str]) -> Iterator[str]:
    """Yield paths that cover `paths` but not `excluded`, since Landlock can only grant."""
    split = {parent for path in excluded for parent in parents(path)}
    waiting = list(paths)
    while waiting:
        path = waiting.pop()
        if path in split and path not in excluded:
            with contextlib.suppress(OSError):
                waiting += [os.path.join(path, name) for name in os.listdir(path)]
        elif path not in excluded:
            yield path


def _allow(ruleset: int, path: str, rights: int) -> None:
    try:
        target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except OSError:
        return
    try:
        if not stat.S_ISDIR(os.fstat(target).st_mode):
            rights &= _FOR_FILES
        call("landlock_add_rule", ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, target), 0)
    finally:
        os.close(target)
