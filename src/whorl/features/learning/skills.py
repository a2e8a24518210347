"""Skills: finding the folders, telling kernels which modules there are, and `/skill:name`."""

import asyncio
import os
from pathlib import Path
from typing import Any

from whorl.agent.agent import Agent
from whorl.agent.commands import Started, command
from whorl.agent.feature import Feature
from whorl.agent.inbox import queued
from whorl.agent.roles import KernelRole
from whorl.core import frontmatter
from whorl.core.errors import UsageError, suggest
from whorl.core.home import project_root
from whorl.core.log.context import Context
from whorl.core.text import scrub
from whorl.features.learning import stubs
from whorl.features.learning.agent_harness import harness_of
from whorl.features.learning.harness import folders, screening
from whorl.features.learning.harness.folders import Folder
from whorl.features.learning.harness.usage import HarnessUsed
from whorl.kernel.process import Kernel

_OFFER = "whorl.features.learning.in_kernel.skills:offer"


class Skills(Feature, KernelRole):
    kernel_code = {"whorl.features.learning.in_kernel.skills": ()}

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._shelf: dict[str, Folder] | None = None
        self._reported: set[str] = set()
        self._in_kernel: dict[str, str] | None = {}
        self._known_at: object = None
        for path in self._named() if agent.parent is None and not agent.log.fold(Context).past else ():
            if not any(folders.files_in(path)):
                raise UsageError(f"--skill {path}: there is no SKILL.md there.")

    async def shelf(self, afresh: bool = False) -> dict[str, Folder]:
        """The root's, which its whole tree shares."""
        if self.agent.parent:
            return await self.agent.root.feature(Skills).shelf(afresh)
        if afresh or self._shelf is None:
            self._shelf, problems = await asyncio.to_thread(self._discover)
            for problem in (each for each in problems if each not in self._reported):
                self._reported.add(problem)
                self.agent.say(problem)
        return self._shelf

    async def for_prompt(self) -> list[Folder]:
        shelf, harness = await self.shelf(afresh=self.agent.parent is None), harness_of(self.agent)
        return [
            each for each in shelf.values() if not (each.is_for_user or harness.usable(f"skill/{each.name}"))
        ]

    async def folder(self, name: str) -> Folder | None:
        """One that was written a moment ago is found too."""
        for afresh in (False, True):
            for each in (await self.shelf(afresh)).values():
                if name in (each.name, each.module):
                    return each
        return None

    async def prepare_kernel(self, kernel: Kernel, fresh: bool) -> str | None:
        if fresh:  # a fork has its parent's modules, whatever they are
            self._in_kernel, self._known_at = None if self.agent.cells.is_inherited else {}, None
        if (modules := await self._changed_modules()) is not None:
            await kernel.invoke(_OFFER, {"revisions": modules}, timeout=60)
        return None

    @command(stubs.changed_skills, hidden=True)
    async def changed(self) -> dict[str, str] | None:
        """For a cell that has just edited the harness."""
        return await self._changed_modules()

    @command(stubs.skill_source, hidden=True)
    async def source(self, name: str) -> dict[str, Any]:
        harness = await asyncio.to_thread(harness_of(self.agent).refresh)
        if (found := harness.usable(f"skill/{name}")) and found.entry.code:
            self.agent.append(HarnessUsed((found.reference,), "imported"))
            return {"code": found.entry.code}
        if (folder := await self.folder(name)) and folder.module:
            self.agent.append(HarnessUsed((f"folder/skill/{folder.name}",), "imported"))
            return {"folder": os.path.dirname(folder.path)}
        raise UsageError(f"The skill {name!r} is no longer in the harness.")

    @command("skills.invoke", slash="skill", any_agent=True)
    async def invoke(self, name: str, request: str = "") -> Started:
        """Have the agent follow a skill. Also spelled /skill:name."""
        agent, harness = self.agent, await asyncio.to_thread(harness_of(self.agent).refresh)
        if found := harness.usable(f"skill/{name}"):
            reference, module, text = found.reference, found.entry.code and name, found.entry.content
        elif folder := await self.folder(name):
            reference, module = f"folder/skill/{folder.name}", folder.module
            text = await asyncio.to_thread(folder.instructions)
        elif held := harness.find(name, "skill"):
            raise UsageError(
                f"The skill {name} is {held[0].entry.state(agent.clock.now())}: /harness show {name}"
            )
        else:
            names = [
                *await self.shelf(),
                *(e.id for e in harness.all_usable("skill")),
            ]
            raise UsageError(f"There is no skill {name!r}.{suggest(name, names) or ' /harness lists them.'}")
        text += f"\n\nIts code is preloaded as `{module}`." if module else ""
        message = queued(
            scrub(f'<skill name="{name}">\n{text}\n</skill>\n\n{request or "Follow this skill."}')
        )
        agent.append(HarnessUsed((reference,), "invoked"), message)
        agent.start()
        return Started(message.key, f"Using the skill {name}.")

    @command(stubs.skill_names)
    async def names(self) -> dict[str, str]:
        """With their descriptions, for completion."""
        stored = await asyncio.to_thread(lambda: harness_of(self.agent).refresh().all_usable("skill"))
        described = {each.name: each.description for each in (await self.shelf()).values()}
        return described | {each.id: each.title for each in stored}

    async def _changed_modules(self) -> dict[str, str] | None:
        """Each with what stands for its content, unless the kernel knows them as they are."""
        harness, shelf = harness_of(self.agent), await self.shelf()
        if harness.is_stale:
            await asyncio.to_thread(harness.refresh)
        if (moment := ([each.length for each in harness.ledgers], shelf)) == self._known_at:
            return None
        modules = {each.module: each.path for each in shelf.values() if each.module}
        if any(each.length for each in harness.ledgers):
            stored = await asyncio.to_thread(harness.all_usable, "skill")
            modules |= {each.id: str(hash(each.code)) for each in stored if each.code}
        known, self._in_kernel, self._known_at = self._in_kernel, modules, moment
        return None if modules == known else modules

    def _named(self) -> list[Path]:
        return [self.agent.cwd / os.path.expanduser(each) for each in self.agent.settings.skills]

    def _discover(self) -> tuple[dict[str, Folder], list[str]]:
        agent, problems = self.agent, list[str]()
        named = folders.discover(self._named(), problems.append)
        if not agent.settings.discover_skills:
            return named, problems
        project = folders.discover(folders.in_project(agent.cwd, project_root(agent.cwd)), problems.append)
        for skill in list(project.values()):
            if objection := self._objection(skill):
                problems.append(f"Skipped the skill in {project.pop(skill.name).path}, as {objection}.")
        places = [*folders.of_user(agent.home.path, agent.env.get("HOME")), folders.BUNDLED]
        shelf = named
        for name, skill in (*project.items(), *folders.discover(places, problems.append).items()):
            shelf.setdefault(name, skill)
        return shelf, problems

    def _objection(self, skill: Folder) -> str | None:
        """A project's folders are the clone's, or a cell's."""
        path, deny = Path(skill.path), self.agent.settings.deny
        if self.agent.conceals(path):
            return "it is a link to a hidden file"
        held = harness_of(self.agent).refresh().ledger("project").entry(f"skill/{skill.name}")
        if held and held.status == "quarantined" and not held.standing:
            return "it is in quarantine"
        if self.agent.secrets.mask_strictly(skill.description) != skill.description:
            return "its description holds a key"
        sources = [
            each.read_text("utf-8", "replace")
            for each in path.parent.glob("src/**/*.py")
            if deny and each.is_file()
        ]
        text = "\n".join((skill.description, frontmatter.read(path)[1], *sources)) if deny else ""
        return screening.injected(skill.description) or screening.denied(text, deny)
