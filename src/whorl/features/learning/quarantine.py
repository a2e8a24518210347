"""A skill folder that is written beside a violation goes into quarantine, as a saved skill would."""

import asyncio
import contextlib
from pathlib import Path

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.roles import LifecycleRole, Proposal, TurnRole
from whorl.core.home import project_root
from whorl.core.text import clip
from whorl.features.learning import exchanges, model_edits
from whorl.features.learning.agent_harness import harness_of
from whorl.features.learning.exchanges import Exchanges
from whorl.features.learning.harness import folders
from whorl.features.learning.harness.edit_requests import EditRequest
from whorl.features.learning.harness.folders import Folder
from whorl.features.learning.skills import Skills


class SkillQuarantine(Feature, TurnRole, LifecycleRole):
    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._looked_at = agent.log.head

    async def at_rest(self) -> Proposal:
        agent, log, state = self.agent, self.agent.log, self.agent.log.fold(Exchanges)
        first, head = state.start_of(log.head, back=1), log.head
        if agent.parent is None and head != self._looked_at and (found := state.violation_near(first, head)):
            source = model_edits.evidence(agent, state.start_of(found.id), head)
            if wishes := await asyncio.to_thread(self._written_since, source.first, exchanges.reason(found)):
                wishes = [replace(each, evidence=source) for each in wishes]
                model_edits.announce(
                    agent, await asyncio.to_thread(harness_of(agent).commit, wishes, "whorl", "a violation")
                )
                await agent.feature(Skills).shelf(afresh=True)
        self._looked_at = head
        return ()

    async def while_halted(self) -> Proposal:
        return await self.at_rest()

    async def interrupted(self) -> None:
        await self.at_rest()

    def _written_since(self, entry: int, reason: str) -> list[EditRequest]:
        """An entry of the folder's name holds it, and leads to it once it is released."""
        agent, harness = self.agent, harness_of(self.agent).refresh()
        since = began.time if (began := agent.log.read(entry)) else agent.log.header.time
        skills = folders.discover(folders.in_project(agent.cwd, project_root(agent.cwd)), lambda _: None)
        return [
            EditRequest(
                "create",
                "skill",
                "project",
                name,
                {"title": name, "content": self._pointer(each)},
                hold=reason,
            )
            for name, each in skills.items()
            if _changed(each) >= since and not harness.ledger("project").entry(f"skill/{name}")
        ]

    def _pointer(self, skill: Folder) -> str:
        return model_edits.clean(
            self.agent, f"{clip(skill.description, 1024)}\nIts instructions are in {skill.path}."
        )


def _changed(skill: Folder) -> float:
    times = [0.0]
    for path in (Path(skill.path), *Path(skill.path).parent.glob("**/*.py")):
        with contextlib.suppress(OSError):
            times.append(path.stat().st_ctime)
    return max(times)
