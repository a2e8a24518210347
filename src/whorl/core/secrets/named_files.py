"""Finding the files that a cell's code names. Kernels import this module too."""

import contextlib
import functools
import os
import re
import stat
from collections.abc import Iterable

_LARGEST_FILE = 1 << 20
_MOST_NAMES = 200


@functools.lru_cache(maxsize=1)  # several of a cell's hooks ask
def paths_in(code: str) -> tuple[str, ...]:
    """Return the words and quoted strings in some code that could be the paths of files."""
    words = dict.fromkeys(re.findall(r"[\w.~/@+-]+", code))
    quoted = re.findall(r"""["']([^"'\n]{1,200})["']""", code)
    likely = [name for name in (*words, *quoted) if "." in name or "/" in name]
    return tuple(dict.fromkeys((*likely, *quoted, *words)))[:_MOST_NAMES]


def existing(names: Iterable[str], folder: str) -> list[str]:
    """Return the real paths of those names that are files, starting from a folder."""
    paths = (os.path.join(folder, name) for name in names)
    return list(dict.fromkeys(os.path.realpath(path) for path in paths if os.path.isfile(path)))


def read_small(path: str) -> bytes:
    """Return a file's content, or nothing if it is large, unreadable or no regular file."""
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_FILE:
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                return file.read(_LARGEST_FILE) or b""
    return b""


def is_private_key(path: str) -> bool:
    return b"PRIVATE KEY-----" in read_small(path)
