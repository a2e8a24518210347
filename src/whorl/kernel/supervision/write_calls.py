"""The system calls that change files, and what a paused one is about to do."""

import enum
import functools
import os
import sys
from typing import NamedTuple

from whorl.kernel.supervision import arguments
from whorl.kernel.supervision.listener import Paused

WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_FOLLOW_LINK = 0x400


class Action(enum.StrEnum):
    WRITE = "write"
    """Opens a file to change what it holds."""
    APPEND = "append"
    CREATE = "create"
    REMOVE = "remove"
    MOVE = "move"
    """Takes what is at the path elsewhere, or puts something else there."""
    MOVE_IN = "move in"
    """Puts at the path an older file from somewhere that is not saved, so that this is its only copy."""
    CHANGE_MODE = "mode"


class Target(NamedTuple):
    """One file that a call changes. The numbers are positions among the call's arguments."""

    action: Action
    path: int | None
    """None if the descriptor in `folder` is the file itself."""
    folder: int | None = None


class Call(NamedTuple):
    x86_64: int
    aarch64: int | None
    targets: tuple[Target, ...]
    flags: int | None = None
    """The position of the flags of an `open`, which is paused only if they ask to write."""


_MOVE_AT = (Target(Action.MOVE, 1, 0), Target(Action.MOVE, 3, 2))
_CALLS = {
    "open": Call(2, None, (Target(Action.WRITE, 0),), flags=1),
    "openat": Call(257, 56, (Target(Action.WRITE, 1, 0),), flags=2),
    "openat2": Call(437, 437, (Target(Action.WRITE, 1, 0),)),
    "creat": Call(85, None, (Target(Action.WRITE, 0),)),
    "truncate": Call(76, 45, (Target(Action.WRITE, 0),)),
    "rename": Call(82, None, (Target(Action.MOVE, 0), Target(Action.MOVE, 1))),
    "renameat": Call(264, 38, _MOVE_AT),
    "renameat2": Call(316, 276, _MOVE_AT),
    "mkdir": Call(83, None, (Target(Action.CREATE, 0),)),
    "mkdirat": Call(258, 34, (Target(Action.CREATE, 1, 0),)),
    "link": Call(86, None, (Target(Action.CREATE, 1),)),
    "linkat": Call(265, 37, (Target(Action.CREATE, 3, 2),)),
    "symlink": Call(88, None, (Target(Action.CREATE, 1),)),
    "symlinkat": Call(266, 36, (Target(Action.CREATE, 2, 1),)),
    "mknod": Call(133, None, (Target(Action.CREATE, 0),)),
    "mknodat": Call(259, 33, (Target(Action.CREATE, 1, 0),)),
    "rmdir": Call(84, None, (Target(Action.REMOVE, 0),)),
    "unlink": Call(87, None, (Target(Action.REMOVE, 0),)),
    "unlinkat": Call(263, 35, (Target(Action.REMOVE, 1, 0),)),
    "chmod": Call(90, None, (Target(Action.CHANGE_MODE, 0),)),
    "fchmod": Call(91, 52, (Target(Action.CHANGE_MODE, None, 0),)),
    "fchmodat": Call(268, 53, (Target(Action.CHANGE_MODE, 1, 0),)),
    "fchmodat2": Call(452, 452, (Target(Action.CHANGE_MODE, 1, 0),)),
}
_MACHINE = os.uname().machine
BY_NUMBER = {getattr(call, _MACHINE): call for call in _CALLS.values() if getattr(call, _MACHINE, None)}
"""This machine's calls. It is empty on a kind of processor that is not listed."""


class Write(NamedTuple):
    action: Action
    path: bytes
    """Absolute, and with no link in it that the call would follow."""


@functools.lru_cache(maxsize=1)  # each enforcer asks, and then the recorder
def writes_of(paused: Paused) -> list[Write]:
    """Return what a paused call will change. Raises `OSError` if the process's memory cannot be read."""
    flags = open_flags(paused)
    if not flags & WRITING_FLAGS:
        return []
    is_appending = flags & (os.O_APPEND | os.O_TRUNC) == os.O_APPEND
    writes = []
    for target in BY_NUMBER[paused.number].targets:
        follows_link = target.action in (Action.WRITE, Action.CHANGE_MODE)
        path = arguments.path(paused, target.path, target.folder, follows_link)
        writes.append(Write(Action.APPEND if is_appending else target.action, path))
    return writes


def open_flags(paused: Paused) -> int:
    """Return the flags of an `open`, or what they would be for a call that is like one."""
    call = BY_NUMBER[paused.number]
    if call is _CALLS["openat2"]:
        return int.from_bytes(arguments.data(paused, 2, 8), sys.byteorder)
    if call is _CALLS["creat"]:
        return os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    return os.O_WRONLY if call.flags is None else paused.arguments[call.flags]


def move_flags(paused: Paused) -> int:
    return paused.arguments[4] if BY_NUMBER[paused.number] is _CALLS["renameat2"] else 0


def linked_file(paused: Paused) -> bytes | None:
    """Return the file that this call gives another name, if it makes a hard link."""
    call = BY_NUMBER[paused.number]
    if call is _CALLS["linkat"]:
        return arguments.path(paused, 1, 0, bool(paused.arguments[4] & _FOLLOW_LINK))
    return arguments.path(paused, 0, None, False) if call is _CALLS["link"] else None


def symbolic_target(paused: Paused) -> bytes | None:
    """Return what the link will hold, if this call makes a symbolic one."""
    is_symbolic = BY_NUMBER[paused.number] in (_CALLS["symlink"], _CALLS["symlinkat"])
    return arguments.text(paused, 0) if is_symbolic else None
