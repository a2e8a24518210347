"""The end of a branch, read backwards, so that it costs the same in a log of any length."""

import os
from collections.abc import Iterator

from whorl.core.log import lines

_BLOCK = 1 << 16
_LARGEST_PAGE = 4 << 20


def page(descriptor: int, size: int, head: int | None, limit: int) -> list[bytes]:
    """The lines of `head`, by default the newest entry, and of its ancestors, oldest first. This blocks."""
    if head is not None:
        later = lines.ordered(descriptor, lines.offset_after(descriptor, head), size, 0)
        size = next((at for at, _, each in later if each and each.id > head), size)
    found, room = list[bytes](), _LARGEST_PAGE
    for line in _backwards(descriptor, size):
        if (entry := lines.envelope(line)) and (head is None or entry.id <= head):
            head = entry.parent if entry.type == lines.BRANCHING else None
            if line not in found[-1:] and lines.decode(line, entry):
                found.append(line)
                room -= len(line)
            if head == 0 or len(found) == limit or room < 0:
                break
    return found[::-1]


def _backwards(descriptor: int, end: int) -> Iterator[bytes]:
    rest = b""
    while end > 0:
        start = max(0, end - max(_BLOCK, len(rest)))
        rest, *whole = (os.pread(descriptor, end - start, start) + rest).split(b"\n")
        yield from reversed(whole)
        end = start
