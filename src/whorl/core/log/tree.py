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
        """Take in what has been written since the last call."""
        for offset, line, head in lines.ordered(
            descriptor, self._size, size, self.ids[-1] if self.ids else 0
        ):
            if head:
                self.parents.append(head.parent)
                self._offsets.append(offset)
                self._lengths.append(len(line))
                self.ids.append(head.id)
        self._size = max(size, self._size)

    def __contains__(self, entry_id: int) -> bool:
        position = bisect_right(self.ids, entry_id) - 1
        return position >= 0 and self.ids[position] == entry_id

    def branch(self, head: int) -> list[int]:
        """The ids from the root to `head`. The entry before a damaged line stands in for the lost one."""
        found = []
        while (position := bisect_right(self.ids, head) - 1) >= 0:
            found.append(self.ids[position])
            head = self.parents[position]
        return found[::-1]

    def read(self, descriptor: int, entry_id: int) -> Entry | None:
        if entry_id not in self:
            return None
        position = bisect_right(self.ids, entry_id) - 1
        return lines.decode(os.pread(descriptor, self._lengths[position], self._offsets[position]))
