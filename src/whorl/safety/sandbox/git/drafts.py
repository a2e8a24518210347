"""Files in memory that a process writes in place of git's own, to be read once it has closed them."""

import contextlib
import os
import struct
from collections.abc import Callable
from typing import NamedTuple

from whorl.kernel.supervision.libc import call, memory_file
from whorl.safety.sandbox.git.sensitive_files import LARGEST_FILE

MOST_OPEN = 64

_CLOSED_ONCE = 0x18 | 0x80000000
"""inotify's `IN_CLOSE` and `IN_ONESHOT`."""
_EVENT = struct.Struct("i12x")
"""The number of its watch comes first. An event about a file has no name after it."""


class _Draft(NamedTuple):
    file: int
    when_closed: Callable[[bytes], None]


class Drafts:
    def __init__(self) -> None:
        self.events: int | None = None
        """A descriptor that is ready when a draft has been closed. It is made with the first draft."""
        self._by_watch: dict[int, _Draft] = {}

    def __len__(self) -> int:
        return len(self._by_watch)

    def open(self, content: bytes, flags: int, when_closed: Callable[[bytes], None]) -> int:
        """Return a descriptor of a new draft, opened with the flags of a call. Raises `OSError`.

        `when_closed` gets what the draft holds once every copy of that descriptor has been closed.
        """
        if self.events is None:
            self.events = call("inotify_init1", os.O_CLOEXEC | os.O_NONBLOCK)
        with contextlib.ExitStack() as on_failure:
            file = memory_file("draft")
            on_failure.callback(os.close, file)
            os.write(file, content)
            path = f"/proc/self/fd/{file}"
            watch = call("inotify_add_watch", self.events, path, _CLOSED_ONCE)
            opened = os.open(path, flags & (os.O_ACCMODE | os.O_APPEND | os.O_TRUNC))
            on_failure.pop_all()
        self._by_watch[watch] = _Draft(file, when_closed)
        return opened

    def finish_closed(self) -> None:
        """Pass on the content of each draft that has been closed."""
        if not self._by_watch:
            return
        while events := self._read_events():
            for (watch,) in _EVENT.iter_unpack(events):
                if draft := self._by_watch.pop(watch, None):
                    content = os.pread(draft.file, LARGEST_FILE + 1, 0)
                    os.close(draft.file)
                    draft.when_closed(content)

    def close(self) -> None:
        while self._by_watch:
            os.close(self._by_watch.popitem()[1].file)
        if self.events is not None:
            os.close(self.events)
            self.events = None

    def _read_events(self) -> bytes:
        assert self.events is not None
        try:
            return os.read(self.events, 4096)
        except BlockingIOError:
            return b""
