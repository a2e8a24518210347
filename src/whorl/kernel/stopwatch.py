"""Timing a cell: all its time, its waits for the host, and the waits that its deadline does not count."""

import time


class Stopwatch:
    def __init__(self) -> None:
        self._began = self._last = time.monotonic()
        self._waited = self._free = 0.0
        self._awaited: set[int] = set()
        self._awaited_freely: set[int] = set()

    def mark(self, call: int, is_awaited: bool, is_free: bool = False) -> None:
        """Note whether the cell now awaits a call. A free wait does not count against its deadline."""
        self._advance()
        self._awaited.discard(call)
        self._awaited_freely.discard(call)
        if is_awaited:
            self._awaited.add(call)
        if is_awaited and is_free:
            self._awaited_freely.add(call)

    @property
    def elapsed(self) -> float:
        return self._advance() - self._began

    @property
    def waited(self) -> float:
        self._advance()
        return self._waited

    def left(self, timeout: float) -> float:
        """Return the seconds that remain of `timeout`."""
        return timeout - self.elapsed + self._free

    def _advance(self) -> float:
        now = time.monotonic()
        if self._awaited:
            self._waited += now - self._last
        if self._awaited_freely:
            self._free += now - self._last
        self._last = now
        return now
