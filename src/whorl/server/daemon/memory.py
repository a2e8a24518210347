"""Giving back the memory of agents that have unloaded.

An agent is a reference cycle that holds its whole context. Python's collector counts objects and not
bytes, so left to itself it would keep hundreds of them.
"""

import asyncio
import ctypes
import gc

_DELAY = 5.0


class Reclaimer:
    def __init__(self) -> None:
        self._timer: asyncio.TimerHandle | None = None

    def soon(self) -> None:
        """Collect garbage shortly, once for all the agents that unload meanwhile."""
        self._timer = self._timer or asyncio.get_running_loop().call_later(_DELAY, self._reclaim)

    def _reclaim(self) -> None:
        self._timer = None
        gc.collect()
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc keeps what is freed
            trim(0)
