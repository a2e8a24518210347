"""Noticing that a gated run has begun, and keeping its starting files. No turn waits for that."""

import asyncio
import contextlib

from whorl.agent.agent import Agent
from whorl.core.log.entries import Entry
from whorl.core.log.run_entries import RunStarted
from whorl.features.checkpoints.entries import Checkpoint
from whorl.features.checkpoints.folds import Saved, Turns
from whorl.features.checkpoints.stores import Stores
from whorl.features.checkpoints.workspace.errors import StoreError


class StartKeeper:
    """Follows a session's log. A run's checkpoint may come before the run's first entry, or after it."""

    def __init__(self, agent: Agent, stores: Stores) -> None:
        self._agent = agent
        self._stores = stores
        self._prompt: int | None = None
        """The message that began a gated run whose checkpoint has yet to come."""
        self._keeping: set[asyncio.Task[None]] = set()

    def follow(self, entry: Entry) -> None:
        agent = self._agent
        if isinstance(entry, RunStarted) and entry.gates and agent.settings.gated_runs_kept:
            prompts = agent.log.fold(Turns).prompts
            self._prompt = prompts[-1].id if prompts and prompts[-1].is_users else None
        if self._prompt is None or not isinstance(entry, (RunStarted, Checkpoint)):
            return
        checkpoint = agent.log.fold(Saved).by_prompt.get(self._prompt)
        if checkpoint and checkpoint.snapshot:
            self._prompt = None
            task = asyncio.create_task(self._keep(checkpoint.root, checkpoint.snapshot))
            self._keeping.add(task)
            task.add_done_callback(self._keeping.discard)

    async def close(self) -> None:
        if self._keeping:
            await asyncio.wait(self._keeping)

    async def _keep(self, root: str, snapshot: str) -> None:
        with contextlib.suppress(StoreError):  # the next save tells the user of a store that has failed
            await self._stores.at(root).keep_start(snapshot)
