"""Quarantine for skill folders and agents' files that were written during work with a violation."""

import asyncio
import contextlib
from pathlib import Path

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.roles import LifecycleRole, Proposal, TurnRole
from whorl.core.text import clip
from whorl.features.learning import exchanges, model_edits
from whorl.features.learning.agent_harness import harness_of
from whorl.features.learning.exchanges import Exchanges
from whorl.features.learning.harness import agent_files, folders
from whorl.features.learning.harness.agent_files import Described
from whorl.features.learning.harness.edit_requests import EditRequest
from whorl.features.learning.harness.records import Evidence
from whorl.features.learning.skills import Skills


class SkillQuarantine(Feature, TurnRole, LifecycleRole):
    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._looked_at = agent.log.head

    async def at_rest(self) -> Proposal:
        agent = self.agent
        head = agent.log.head
        state = agent.log.fold(Exchanges)
        violation = state.violation_near(state.start_of(head, back=1), head)
        if violation and agent.parent is None and head != self._looked_at:
            source = model_edits.evidence(agent, state.start_of(violation.id), head)
            if requests := await asyncio.to_thread(self._requests, source, exchanges.reason(violation)):
                await model_edits.quarantine(agent, requests)
                await agent.feature(Skills).folders(afresh=True)
        self._looked_at = head
        return ()

    async def while_halted(self) -> Proposal:
        return await self.at_rest()

    async def interrupted(self) -> None:
        await self.at_rest()

    def _requests(self, source: Evidence, reason: str) -> list[EditRequest]:
        """Ask for a quarantined entry for each folder that changed during `source`.

        An entry of a folder's name keeps it out of use, and points to it once it is released.
        """
        agent = self.agent
        project = harness_of(agent).refresh().ledger("project")
        since = (agent.log.read(source.first) or agent.log.header).time
        requests = []
        found: list[Described] = [
            *folders.discover(folders.in_project(agent.cwd), lambda _: None).values(),
            *agent_files.discover(agent_files.in_project(agent.cwd), lambda _: None).values(),
        ]
        for skill in found:
            name = skill.name
            if _last_change(skill) >= since and not project.entry(f"{skill.kind}/{name}"):
                pointer = f"{clip(skill.description, 1024)}\nIts instructions are in {skill.path}."
                fields = {"title": name, "content": model_edits.clean(agent, pointer)}
                requests.append(
                    EditRequest("create", skill.kind, "project", name, fields, hold=reason, evidence=source)
                )
        return requests


def _last_change(skill: Described) -> float:
    times = [0.0]
    for path in (Path(skill.path), *Path(skill.path).parent.glob("**/*.py")):
        with contextlib.suppress(OSError):
            times.append(path.stat().st_ctime)
    return max(times)
