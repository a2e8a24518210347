"""Choosing when a store gets its upkeep. Nothing ever waits for that."""

import asyncio

from whorl.agent.agent import Agent
from whorl.core.tasks import stop
from whorl.core.text import encodable
from whorl.features.checkpoints.workspace.errors import StoreError
from whorl.features.checkpoints.workspace.store import Store

_SAVES_BETWEEN = 16


class Pruner:
    """Starts the upkeep of a session's store, and tells the user if that fails."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._saves = 0
        self._waiting: asyncio.Task[None] | None = None
        self._has_complained = False

    def count_save(self, store: Store) -> None:
        """Start the upkeep after every so many saves, since one turn can go on for days."""
        self._saves += 1
        if self._saves >= _SAVES_BETWEEN:
            self.start(store)

    def start(self, store: Store) -> None:
        if self._waiting is None or self._waiting.done():
            self._saves = 0
            self._waiting = asyncio.create_task(self._prune(store))

    async def close(self) -> None:
        """Stop listening for a failure. The upkeep itself goes on."""
        await stop(self._waiting)

    async def _prune(self, store: Store) -> None:
        try:
            await store.prune(wait=False)
        except StoreError as error:
            if not self._has_complained:
                self._agent.say(encodable(f"Old checkpoints were not pruned: {error}."))
            self._has_complained = True
