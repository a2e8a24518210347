"""Finding a sub-agent's spec, in the harness or else in an agent's file."""

import asyncio

import msgspec
from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.interfaces import SubagentSpecs
from whorl.agent.subagent_spec import SubagentSpec
from whorl.core.errors import UsageError, suggest
from whorl.core.log.entries import Entry
from whorl.features.learning.agent_harness import fresh_harness, harness_of
from whorl.features.learning.harness import agent_files
from whorl.features.learning.harness.usage import HarnessUsed
from whorl.features.learning.skills import Skills


class Specs(Feature, SubagentSpecs):
    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._files: dict[str, agent_files.AgentFile] = {}
        self._from_files: dict[str, SubagentSpec] = {}
        """Those that have been asked for."""

    async def refresh_specs(self, names: set[str]) -> None:
        harness = await fresh_harness(self.agent)
        wanted = {name for name in names if not harness.usable(f"subagent/{name}")}
        skills = self.agent.feature(Skills)
        self._files = await skills.agent_files()
        if wanted - self._files.keys():
            self._files = await skills.agent_files(afresh=True)
        for name in wanted & self._files.keys():
            self._from_files[name] = await self._read(self._files[name])

    def find_spec(self, name: str) -> tuple[SubagentSpec, Entry]:
        harness = harness_of(self.agent)
        if found := harness.usable(f"subagent/{name}"):
            spec = msgspec.convert(found.entry, SubagentSpec, from_attributes=True)
            return spec, HarnessUsed.of(found, "spawned")
        if name in self._files and name in self._from_files:
            return self._from_files[name], HarnessUsed((self._files[name].reference,), "spawned")
        known = [*(entry.id for entry in harness.all_usable("subagent")), *self._files]
        hint = suggest(name, known) or " rlm.harness.list('subagent') lists them."
        raise UsageError(f"There is no sub-agent spec {name!r} in use.{hint}")

    async def _read(self, file: agent_files.AgentFile) -> SubagentSpec:
        # The file may have been changed since it was found.
        if objection := await asyncio.to_thread(self.agent.feature(Skills).objection_if_in_project, file):
            raise UsageError(f"{file.path} cannot be used, as {objection}.")
        spec = await asyncio.to_thread(file.spec)
        if spec.model in (None, "inherit"):
            return replace(spec, model=None)
        ready = (model.name for model in await self.agent.models.search() if model.ready)
        return replace(spec, model=agent_files.choose_model(spec.model or "", self.agent.calls.model, ready))
