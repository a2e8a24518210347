"""One agent's view of the harness, and the sub-agent specs in it."""

import asyncio
from functools import cached_property
from pathlib import Path

import msgspec

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.interfaces import SubagentSpecs
from whorl.agent.storage import StorageRole
from whorl.agent.subagent_spec import SubagentSpec
from whorl.core.errors import UsageError, suggest
from whorl.core.home import Home, project_root
from whorl.core.log.entries import Entry
from whorl.features.learning.harness.store import Harness, session_ledger, shared_ledgers
from whorl.features.learning.harness.usage import HarnessUsed


def harness_of(agent: Agent) -> Harness:
    """Return an agent's own entries, its ancestors', its project's and the global ones."""
    return agent.feature(AgentHarness).harness


async def fresh_harness(agent: Agent) -> Harness:
    """Return an agent's harness, after reading what has been added to its files."""
    return await asyncio.to_thread(harness_of(agent).refresh)


class AgentHarness(Feature, StorageRole, SubagentSpecs):
    @cached_property
    def harness(self) -> Harness:
        agent = self.agent
        if agent.parent:
            wider = harness_of(agent.parent).ledgers
        else:
            wider = shared_ledgers(agent.home.harness, project_root(agent.cwd))
        return Harness([session_ledger(agent.log.folder), *wider], agent.clock, agent.settings.deny)

    async def refresh_specs(self) -> None:
        await fresh_harness(self.agent)

    def find_spec(self, name: str) -> tuple[SubagentSpec, Entry]:
        if found := self.harness.usable(f"subagent/{name}"):
            spec = msgspec.convert(found.entry, SubagentSpec, from_attributes=True)
            return spec, HarnessUsed((found.reference,), "spawned")
        known = (entry.id for entry in self.harness.all_usable("subagent"))
        hint = suggest(name, known) or " rlm.harness.list('subagent') lists them."
        raise UsageError(f"There is no sub-agent spec {name!r} in use.{hint}")

    @staticmethod
    def project_moved(home: Home, old: Path, new: Path) -> None:
        old_ledger, _ = shared_ledgers(home.harness, old)
        new_ledger, _ = shared_ledgers(home.harness, new)
        new_ledger.absorb(old_ledger)
