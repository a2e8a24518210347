"""One agent's view of the harness."""

import asyncio
from functools import cached_property
from pathlib import Path

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.roles import AttemptRole
from whorl.agent.storage import StorageRole
from whorl.core.home import Home
from whorl.features.learning.harness import usage
from whorl.features.learning.harness.store import Harness, session_ledger, shared_ledgers


def harness_of(agent: Agent) -> Harness:
    """Return an agent's own entries, its ancestors', its project's and the global ones."""
    return agent.feature(AgentHarness).harness


async def fresh_harness(agent: Agent) -> Harness:
    """Return an agent's harness, after reading what has been added to its files."""
    return await asyncio.to_thread(harness_of(agent).refresh)


class AgentHarness(Feature, AttemptRole, StorageRole):
    @cached_property
    def harness(self) -> Harness:
        agent = self.agent
        if agent.parent:
            wider = harness_of(agent.parent).ledgers
        else:
            wider = shared_ledgers(agent.home.harness, agent.project)
        return Harness([session_ledger(agent.log.folder), *wider], agent.clock, agent.settings.deny)

    async def attempt_taken(self, folder: Path) -> None:
        await asyncio.to_thread(self.harness.ledger("session").absorb, session_ledger(folder))

    @staticmethod
    def project_moved(home: Home, old: Path, new: Path) -> None:
        old_ledger, _ = shared_ledgers(home.harness, old)
        new_ledger, _ = shared_ledgers(home.harness, new)
        new_ledger.absorb(old_ledger)
        usage.move(old_ledger, new_ledger)
