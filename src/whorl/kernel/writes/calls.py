"""The system calls that change files, and what a paused one is about to do."""

import enum
import os
import struct
from typing import NamedTuple

WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_CURRENT_FOLDER = -100
_LONGEST_PATH = 4096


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


OPEN_WITH_STRUCT = Call(437, 437, (Target(Action.WRITE, 1, 0),))
_MOVE_AT = (Target(Action.MOVE, 1, 0), Target(Action.MOVE, 3, 2))
_CALLS = {
    "open": Call(2, None, (Target(Action.WRITE, 0),), flags=1),
    "openat": Call(257, 56, (Target(Action.WRITE, 1, 0),), flags=2),
    "openat2": OPEN_WITH_STRUCT,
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
BY_NUMBER: dict[int, Call] = {
    number: call for call in _CALLS.values() if (number := getattr(call, _MACHINE, None))
}
"""This machine's calls. It is empty on a kind of processor that is not listed."""


class Write(NamedTuple):
    action: Action
    path: bytes
    """Absolute, and with no link in it that the call would follow."""


def writes_of(pid: int, number: int, arguments: tuple[int, ...]) -> list[Write]:
    """What a paused call will change. Raises `OSError` if the process's memory cannot be read."""
    call = BY_NUMBER[number]
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        flags = os.O_WRONLY if call.flags is None else arguments[call.flags]
        if call is OPEN_WITH_STRUCT:
            (flags,) = struct.unpack("Q", _read(memory, arguments[2], 8).ljust(8, b"\0"))
        if not flags & WRITING_FLAGS:
            return []
        is_appending = flags & (os.O_APPEND | os.O_TRUNC) == os.O_APPEND
        writes = []
        for target in call.targets:
            name = b"" if target.path is None else _read_path(memory, arguments[target.path])
            folder = _CURRENT_FOLDER if target.folder is None else _as_int(arguments[target.folder])
            path = _resolve(pid, folder, name, target.action in (Action.WRITE, Action.CHANGE_MODE))
            writes.append(Write(Action.APPEND if is_appending else target.action, path))
        return writes
    finally:
        os.close(memory)


def _as_int(argument: int) -> int:
    return int.from_bytes(argument.to_bytes(8, "little")[:4], "little", signed=True)


def _read(memory: int, address: int, size: int) -> bytes:
    return os.pread(memory, size, address & (1 << 56) - 1)  # on Arm, the top byte of a pointer is a tag


def _read_path(memory: int, address: int) -> bytes:
    return _read(memory, address, _LONGEST_PATH).partition(b"\0")[0]


def _resolve(pid: int, folder: int, name: bytes, follows_last_link: bool) -> bytes:
    own = b"/proc/%d" % pid
    if name.startswith(b"/proc/self/"):
        name = own + name.removeprefix(b"/proc/self")
    elif not name.startswith(b"/"):
        start = own + (b"/cwd" if folder == _CURRENT_FOLDER else b"/fd/%d" % folder)
        name = os.path.join(os.readlink(start), name)
    above, last = os.path.split(name.rstrip(b"/"))
    path = os.path.normpath(os.path.join(_real_folder(above), last))
    return os.path.realpath(path) if follows_last_link and os.path.islink(path) else path


def _real_folder(path: bytes) -> bytes:
    """As `os.path.realpath`, in a tenth of its time. Nothing can be changed in a folder that is missing."""
    try:
        descriptor = os.open(path, os.O_PATH)
    except OSError:
        return b"/"
    try:
        return os.readlink(b"/proc/self/fd/%d" % descriptor)
    finally:
        os.close(descriptor)
