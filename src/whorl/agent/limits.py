"""The caps that all the agents of one tree share. Whoever is over one waits."""

import asyncio
from collections import defaultdict

from whorl.core.settings import Settings


class KernelSlot:
    """Permission to run one kernel."""

    def __init__(self, free: asyncio.Semaphore) -> None:
        self._free: asyncio.Semaphore | None = free

    def release(self) -> None:
        """Give the slot back. Only the first call counts."""
        if self._free:
            self._free.release()
        self._free = None


class Limits:
    """The limits on model calls and live kernels."""

    def __init__(self, settings: Settings) -> None:
        self.model_calls = asyncio.Semaphore(settings.max_model_calls)
        self.calls_in_flight = 0
        self._kernels = defaultdict[int, asyncio.Semaphore](lambda: asyncio.Semaphore(settings.max_kernels))
        """One limit for each depth. A parent waits only for deeper agents, so never holds their slots."""

    async def kernel_slot(self, depth: int) -> KernelSlot:
        await self._kernels[depth].acquire()
        return KernelSlot(self._kernels[depth])
