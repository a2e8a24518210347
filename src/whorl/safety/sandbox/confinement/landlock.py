"""Landlock. It also keeps a process from the memory, environment and descriptors of all outside it."""

import contextlib
import os
import stat
import struct
from collections.abc import Iterator

from whorl.kernel.supervision.libc import call
from whorl.safety.sandbox.confinement.rules import HIDE, READ, WRITE, Rules, around, parents

_WRITE_FILE, _READ_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 2, 1 << 13, 1 << 14
_MAKE_AND_REMOVE = 0b1_1111_1111 << 4
_FOR_FILES = _WRITE_FILE | _READ_FILE | _TRUNCATE
_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11
_PATH_BENEATH = 1


def version() -> int:
    try:
        return call("landlock_create_ruleset", None, 0, 1)
    except OSError:
        return 0


def restrict(rules: Rules, devices: list[str], is_alone: bool) -> None:
    """When it `is_alone`, no mounts have hidden anything, so it keeps files from being read as well."""
    level = version()
    writing = _WRITE_FILE | _MAKE_AND_REMOVE
    if level >= 2:
        writing |= _REFER
    if level >= 3:
        writing |= _TRUNCATE
    handled = writing | _READ_FILE if is_alone else writing
    scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if level >= 6 else 0
    attributes = struct.pack("3Q", handled, 0, scopes)
    ruleset = call("landlock_create_ruleset", attributes, len(attributes), 0)
    writable = [path for path in rules if rules[path] == WRITE]
    if is_alone:
        readable = ["/", *(path for path in rules if rules[path] != HIDE)]
        hidden = {path for path in rules if rules[path] == HIDE and _is_a_hole(rules, path)}
        for path in _without(readable, hidden):
            _allow(ruleset, path, _READ_FILE)
        writable = list(_without(writable, hidden | {path for path in rules if rules[path] == READ}))
    for path in (*writable, *devices):
        _allow(ruleset, path, writing)
    call("landlock_restrict_self", ruleset, 0)
    os.close(ruleset)


def _is_a_hole(rules: Rules, hidden: str) -> bool:
    """What is missing must stay unreadable if it appears. But no file can be made in a folder with a hole."""
    return around(rules, hidden) == READ or os.path.exists(hidden)


def _without(paths: list[str], holes: set[str]) -> Iterator[str]:
    """Landlock can only grant. So a folder with a hole in it is granted piece by piece."""
    split = {parent for hole in holes for parent in parents(hole)}
    waiting = list(paths)
    while waiting:
        path = waiting.pop()
        if path in split and path not in holes:
            with contextlib.suppress(OSError):
                waiting += [os.path.join(path, name) for name in os.listdir(path)]
        elif path not in holes:
            yield path


def _allow(ruleset: int, path: str, rights: int) -> None:
    try:
        target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except OSError:
        return
    try:
        rights &= -1 if stat.S_ISDIR(os.fstat(target).st_mode) else _FOR_FILES
        call("landlock_add_rule", ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, target), 0)
    finally:
        os.close(target)
