"""Reading what a user hands over, up to a limit. A file past it is refused by its size, unread.

Every function raises `UsageError` for input that it refuses, and `OSError` as `open` does.
"""

from __future__ import annotations

import os
import stat

from whorl.core.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from pathlib import Path
    from typing import BinaryIO

MIB = 1 << 20
GIB = 1 << 30
LARGEST_VARIABLE = 4 * GIB
LARGEST_PROMPT = 4 * MIB
"""For text that goes into a request whole. It is about a million tokens."""


def read(path: str | Path, limit: int, allow_pipe: bool = False) -> bytes:
    """Return the content of a file of at most `limit` bytes."""
    with open_file(path, allow_pipe) as file:
        return b"".join(blocks(file, limit, str(path)))


def open_file(path: str | Path, allow_pipe: bool = False) -> BinaryIO:
    """Open a file for reading. A pipe, which may never answer, is refused unless it is allowed."""
    found = os.stat(path)
    is_file = stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode)  # `open` explains a folder
    if not (is_file or allow_pipe or _is_null(found)):
        raise UsageError(f"{path} is a pipe or a device. Give a regular file.")
    return open(path, "rb")


def blocks(file: BinaryIO, limit: int, name: str) -> Iterator[bytes]:
    """Yield the rest of an open file. A stream has no size, so it is refused when it passes `limit`."""
    found = os.fstat(file.fileno())
    if stat.S_ISREG(found.st_mode):
        check_size(found.st_size - file.tell(), limit, name)
    is_device = stat.S_IFMT(found.st_mode) in (stat.S_IFCHR, stat.S_IFBLK)
    if is_device and not (_is_null(found) or file.isatty()):
        raise UsageError(f"{name} is a device, which may have no end. Give a file or a pipe.")
    size = 0
    while block := file.read(MIB):
        size += len(block)
        check_size(size, limit, name)
        yield block


def check_size(size: int, limit: int, name: str) -> None:
    """Refuse `size` bytes if they are over `limit`, which is a whole number of MiB."""
    if size > limit:
        most = f"{limit // GIB} GiB" if limit % GIB == 0 else f"{limit // MIB} MiB"
        raise UsageError(f"{name} is too large: it is over {most}.")


def _is_null(found: os.stat_result) -> bool:
    return stat.S_ISCHR(found.st_mode) and found.st_rdev == os.stat(os.devnull).st_rdev
