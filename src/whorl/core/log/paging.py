"""Reading the end of a branch backwards, which takes the same time in a log of any length."""

import os
from collections.abc import Iterator

from whorl.core.log import lines

_BLOCK = 1 << 16
_LARGEST_PAGE = 4 << 20


def page(descriptor: int, size: int, head: int | None, limit: int) -> list[bytes]:
    """Return the last `limit` lines of the branch that ends at `head`, or else the newest. This blocks."""
    if head is not None:
        later = lines.ordered(descriptor, lines.offset_after(descriptor, head), size, 0)
        size = next((offset for offset, _, envelope in later if envelope and envelope.id > head), size)
    found: list[bytes] = []
    room = _LARGEST_PAGE
    for line in _backwards(descriptor, size):
        envelope = lines.envelope(line)
        if envelope is None or (head is not None and envelope.id > head):
            continue
        head = envelope.parent if envelope.type == lines.BRANCHING else None
        if line not in found[-1:] and lines.decode(line, envelope):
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
