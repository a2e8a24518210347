"""The caps that all the agents of one tree share. Whoever is over one waits."""

import asyncio
from collections import defaultdict

from whorl.core.settings import Settings


class KernelSlot:
    """One kernel's."""

    def __init__(self, places: asyncio.Semaphore) -> None:
        self._places: asyncio.Semaphore | None = places

    def release(self) -> None:
        """Only the first call counts."""
        if self._places:
            self._places.release()
        self._places = None


class Limits:
    def __init__(self, settings: Settings) -> None:
        self.model_calls = asyncio.Semaphore(settings.max_model_calls)
        self.calls_in_flight = 0
        self._kernels = defaultdict[int, asyncio.Semaphore](lambda: asyncio.Semaphore(settings.max_kernels))
        """By depth. A parent waits only for deeper agents, so it can never hold a place that they need."""

    async def kernel_slot(self, depth: int) -> KernelSlot:
        await self._kernels[depth].acquire()
        return KernelSlot(self._kernels[depth])
