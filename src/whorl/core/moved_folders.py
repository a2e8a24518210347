"""Recognising a folder under another name, and finding the paths that went with it."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

_CURRENT_DIRECTORY = -100  # AT_FDCWD
_WANT_BIRTH = 0x800  # STATX_BTIME
_STATX = struct.Struct("=I28xQ40xqI164x")
"""Of Linux's `struct statx`: what was filled in, the inode, and the seconds and nanoseconds of its birth."""


def identity(folder: Path) -> str:
    """Return a text that a folder keeps when it is renamed, and that no copy or other folder has.

    An inode's number alone is given out again, so the time of its birth is part of it. The text is empty if
    there is no such folder, or if its file system records no births.
    """
    if sys.platform != "linux":
        try:
            found = folder.stat()
        except OSError:
            return ""
        return f"{found.st_ino}:{found.st_birthtime}" if hasattr(found, "st_birthtime") else ""
    statx = getattr(ctypes.CDLL(None), "statx", None)  # Python has no `statx` of its own
    answer = ctypes.create_string_buffer(_STATX.size)
    if statx is None or statx(_CURRENT_DIRECTORY, os.fsencode(folder), 0, _WANT_BIRTH, answer):
        return ""
    filled, inode, seconds, nanoseconds = _STATX.unpack(answer.raw)
    return f"{inode}:{seconds}.{nanoseconds:09}" if filled & _WANT_BIRTH and seconds else ""


def moved_folders(old: Path, new: Path) -> Iterator[tuple[Path, Path]]:
    """Yield the old and new path of a moved folder, and then of each folder above it that moved with it."""
    yield old, new
    while old.name == new.name and old.parent != new.parent and not os.path.lexists(old.parent):
        old, new = old.parent, new.parent
        yield old, new


def follow(path: str, moves: Iterable[tuple[str, str]]) -> str:
    """Return where an absolute path leads after these moves, each an old and a new directory."""
    found = Path(path)
    for move in moves:
        for old, new in moved_folders(*map(Path, move)):
            # A project can move into a new folder that has its old name.
            has_arrived = new.is_relative_to(old) and found.is_relative_to(new)
            if found.is_relative_to(old) and not has_arrived:
                found = new / found.relative_to(old)
                break
    return path if found == Path(path) else str(found)
