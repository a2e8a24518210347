"""Choosing when to save the files after a write, while a cell or a job goes on."""

import asyncio
from collections.abc import Callable

_SHORTEST_PAUSE = 1.0
_LONGEST_PAUSE = 600.0
_PAUSE_PER_SECOND_OF_SAVING = 10


class SaveTimer:
    """Calls `save` some seconds after a write, and doubles that pause each time.

    The sooner the snapshot, the less can someone else's edit of the same file be taken for the session's.
    """

    def __init__(self, save: Callable[[], None]) -> None:
        self.last_duration = 0.0
        """How many seconds the latest save took."""
        self._save = save
        self._pause = _SHORTEST_PAUSE
        self._handle: asyncio.TimerHandle | None = None

    def reset_pause(self) -> None:
        self._pause = _SHORTEST_PAUSE

    def schedule(self) -> None:
        """Have the files saved after the pause, unless that is due sooner already."""
        loop = asyncio.get_running_loop()
        due = loop.time() + max(self._pause, _PAUSE_PER_SECOND_OF_SAVING * self.last_duration)
        if self._handle is None or due < self._handle.when():
            self.cancel()
            self._handle = loop.call_at(due, self._fire)

    def cancel(self) -> None:
        if self._handle:
            self._handle.cancel()
            self._handle = None

    def _fire(self) -> None:
        self._handle = None
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        self._save()
