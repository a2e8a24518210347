"""Finding entries and branches in a log without holding the entries in memory."""

import os
from array import array
from bisect import bisect_right

from whorl.core.log import lines
from whorl.core.log.entries import Entry


class Tree:
    """The id, parent and place in the file of every entry: 32 bytes each."""

    def __init__(self) -> None:
        self.ids = array("q")
        self.parents = array("q")
        self._offsets = array("q")
        self._lengths = array("q")
        self._size = 0

    def extend(self, descriptor: int, size: int) -> None:
        """Index the entries that have been written since the last call."""
        for offset, line, envelope in lines.ordered(descriptor, self._size, size, self.newest):
            if envelope:
                self.parents.append(envelope.parent)
                self._offsets.append(offset)
                self._lengths.append(len(line))
                self.ids.append(envelope.id)
        self._size = max(size, self._size)

    @property
    def newest(self) -> int:
        return self.ids[-1] if self.ids else 0

    def __contains__(self, entry_id: int) -> bool:
        position = bisect_right(self.ids, entry_id) - 1
        return position >= 0 and self.ids[position] == entry_id

    def branch(self, head: int) -> list[int]:
        """Return the ids from the root to `head`. The entry before a damaged one stands in for it."""
        found = []
        while count := bisect_right(self.ids, head):
            found.append(self.ids[count - 1])
            head = self.parents[count - 1]
        return found[::-1]

    def read(self, descriptor: int, entry_id: int) -> Entry | None:
        if entry_id not in self:
            return None
        position = bisect_right(self.ids, entry_id) - 1
        return lines.decode(os.pread(descriptor, self._lengths[position], self._offsets[position]))
