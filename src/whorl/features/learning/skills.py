"""Finding skill folders and agents' files, telling kernels which modules there are, and `/skill:name`."""

import asyncio
import itertools
import os
from pathlib import Path
from typing import Any, TypeVar

from whorl.agent.agent import Agent
from whorl.agent.commands import Started, command
from whorl.agent.feature import Feature
from whorl.agent.inbox import queued
from whorl.agent.roles import KernelRole
from whorl.core import frontmatter
from whorl.core.errors import UsageError, suggest
from whorl.core.home import project_root
from whorl.core.log.context import Context
from whorl.core.text import encodable
from whorl.features.learning import stubs
from whorl.features.learning.agent_harness import fresh_harness, harness_of
from whorl.features.learning.harness import agent_files, folders, screening
from whorl.features.learning.harness.agent_files import AgentFile, Described
from whorl.features.learning.harness.folders import SkillFolder
from whorl.features.learning.harness.usage import HarnessUsed
from whorl.kernel.process import Kernel

Item = TypeVar("Item", SkillFolder, AgentFile)

_OFFER = "whorl.features.learning.in_kernel.skills:offer"


class Skills(Feature, KernelRole):
    kernel_code = {"whorl.features.learning.in_kernel.skills": ()}

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._folders: dict[str, SkillFolder] | None = None
        self._agent_files: dict[str, AgentFile] = {}
        self._reported: set[str] = set()
        self._in_kernel: dict[str, str] | None = {}
        """The revision of each module that the kernel was last told of, or None if that is not known."""
        self._known_at: object = None
        """The ledgers' lengths and the folders, as they were then."""
        if agent.parent is None and not agent.log.fold(Context).past:
            for path in self._named():
                if not any(folders.files_in(path)):
                    raise UsageError(f"--skill {path}: there is no SKILL.md there.")

    async def folders(self, afresh: bool = False) -> dict[str, SkillFolder]:
        """Return the skill folders, by name. Sub-agents share the root agent's."""
        if self.agent.parent:
            return await self.agent.root.feature(Skills).folders(afresh)
        if afresh or self._folders is None:
            problems: list[str] = []
            self._folders, self._agent_files = await asyncio.to_thread(self._discover, problems)
            for problem in problems:
                if problem not in self._reported:
                    self._reported.add(problem)
                    self.agent.say(problem)
        return self._folders

    async def agent_files(self, afresh: bool = False) -> dict[str, AgentFile]:
        """Return the agents' files, by name. They are found together with the skill folders."""
        await self.folders(afresh)
        return self.agent.root.feature(Skills)._agent_files

    async def described(self, afresh: bool = False) -> list[Described]:
        """Return skill folders and agents' files in turn, so that many of one sort cannot hide the other."""
        pairs = itertools.zip_longest(
            (await self.folders(afresh)).values(), (await self.agent_files()).values()
        )
        return [item for pair in pairs for item in pair if item]

    async def for_model(self, afresh: bool = False) -> list[Described]:
        found = await self.described(afresh)
        return [item for item in found if not (isinstance(item, SkillFolder) and item.is_for_user)]

    async def for_prompt(self) -> list[Described]:
        """Return those that the model is told of. An entry of the same name takes a file's place."""
        found = await self.for_model(afresh=self.agent.parent is None)
        harness = harness_of(self.agent)
        return [item for item in found if not harness.usable(f"{item.kind}/{item.name}")]

    async def folder(self, name: str) -> SkillFolder | None:
        """Return the folder with this name or module, even if it was written a moment ago."""
        for afresh in (False, True):
            for skill in (await self.folders(afresh)).values():
                if name in (skill.name, skill.module):
                    return skill
        return None

    async def find(self, kind: str, name: str) -> Described | None:
        """Return the skill folder or the agent's file of this name, if it may be used."""
        if kind == "subagent":
            return (await self.agent_files(afresh=True)).get(name)
        return await self.folder(name) if kind == "skill" else None

    async def prepare_kernel(self, kernel: Kernel, fresh: bool) -> str | None:
        if fresh:  # a fork has its parent's modules, whatever they are
            self._in_kernel = None if self.agent.cells.is_inherited else {}
            self._known_at = None
        modules = await self.changed()
        if modules is not None:
            await kernel.invoke(_OFFER, {"revisions": modules}, timeout=60)
        return None

    @command(stubs.changed_skills, hidden=True)
    async def changed(self) -> dict[str, str] | None:
        """Return the revision of each skill's module, or None if the kernel knows them already."""
        harness = harness_of(self.agent)
        skills = await self.folders()
        if harness.is_stale:
            await fresh_harness(self.agent)
        lengths = [ledger.length for ledger in harness.ledgers]
        if (lengths, skills) == self._known_at:
            return None
        modules = {skill.module: skill.path for skill in skills.values() if skill.module}
        if any(lengths):
            stored = await asyncio.to_thread(harness.all_usable, "skill")
            modules |= {entry.id: str(hash(entry.code)) for entry in stored if entry.code}
        self._known_at = lengths, skills
        if modules == self._in_kernel:
            return None
        self._in_kernel = modules
        return modules

    @command(stubs.skill_source, hidden=True)
    async def source(self, name: str) -> dict[str, Any]:
        found = (await fresh_harness(self.agent)).usable(f"skill/{name}")
        if found and found.entry.code:
            self.agent.append(HarnessUsed.of(found, "imported"))
            return {"code": found.entry.code}
        folder = await self.folder(name)
        if folder and folder.module:
            self.agent.append(HarnessUsed((folder.reference,), "imported"))
            return {"folder": os.path.dirname(folder.path)}
        raise UsageError(f"The skill {name!r} is no longer in the harness.")

    @command(stubs.model_facts, hidden=True)
    async def model_facts(self) -> dict[str, Any]:
        model = self.agent.models.describe(self.agent.calls.model)
        inputs = ["text", "image"] if model.sees else ["text"]
        return {"id": model.id, "provider": model.provider, "input": inputs}

    @command("skills.invoke", slash="skill", any_agent=True)
    async def invoke(self, name: str, request: str = "") -> Started:
        """Have the agent follow a skill. Also spelled /skill:name."""
        agent = self.agent
        harness = await fresh_harness(agent)
        if found := harness.usable(f"skill/{name}"):
            used = HarnessUsed.of(found, "invoked")
            text = found.entry.content
            if found.entry.code:
                text += f"\n\nIts code is preloaded as `{name}`."
        elif folder := await self.folder(name):
            used = HarnessUsed((folder.reference,), "invoked")
            text = await asyncio.to_thread(folder.instructions)
        elif out_of_use := harness.find(name, "skill"):
            state = out_of_use[0].entry.state(agent.clock.now())
            raise UsageError(f"The skill {name} is {state}: /harness show {name}")
        else:
            names = [*await self.folders(), *(entry.id for entry in harness.all_usable("skill"))]
            raise UsageError(f"There is no skill {name!r}.{suggest(name, names) or ' /harness lists them.'}")
        request = request or "Follow this skill."
        message = queued(encodable(f'<skill name="{name}">\n{text}\n</skill>\n\n{request}'))
        agent.append(used, message)
        agent.start()
        return Started(message.key, f"Using the skill {name}.")

    @command(stubs.skill_names)
    async def names(self) -> dict[str, str]:
        """With their descriptions, for completion."""
        stored = await asyncio.to_thread(lambda: harness_of(self.agent).refresh().all_usable("skill"))
        described = {skill.name: skill.description for skill in (await self.folders()).values()}
        return described | {entry.id: entry.title for entry in stored}

    def _named(self) -> list[Path]:
        return [self.agent.cwd / os.path.expanduser(path) for path in self.agent.settings.skills]

    def _discover(self, problems: list[str]) -> tuple[dict[str, SkillFolder], dict[str, AgentFile]]:
        agent = self.agent
        report = problems.append
        named = folders.discover(self._named(), report)
        if not agent.settings.discover_skills:
            return named, {}

        def is_usable(item: Described) -> bool:
            if objection := self._objection(item):
                report(f"Skipped the {item.kind} in {item.path}, as {objection}.")
            return not objection

        user_home = agent.env.get("HOME")
        skills = [
            *named.values(),
            *filter(is_usable, folders.discover(folders.in_project(agent.cwd), report).values()),
            *folders.discover(folders.outside_project(agent.home.path, user_home), report).values(),
        ]
        agents = [
            *filter(is_usable, agent_files.discover(agent_files.in_project(agent.cwd), report).values()),
            *agent_files.discover(agent_files.outside_project(user_home), report).values(),
        ]
        return _first_of_each_name(skills), _first_of_each_name(agents)

    def objection_if_in_project(self, item: Described) -> str | None:
        """Return a reason not to use a file, unless it is the user's own. This blocks."""
        is_in_project = Path(item.path).is_relative_to(project_root(self.agent.root.cwd))
        return self._objection(item) if is_in_project else None

    def _objection(self, skill: Described) -> str | None:
        """Return a reason to skip one of a project's files, which a stranger or a cell may have written."""
        path = Path(skill.path)
        if path.resolve() != path and self.agent.conceals(path):
            return "it is a link to a hidden file"
        held = harness_of(self.agent).refresh().ledger("project").entry(f"{skill.kind}/{skill.name}")
        if held and held.status == "quarantined" and not held.standing:
            return "it is in quarantine"
        if self.agent.secrets.mask_strictly(skill.description) != skill.description:
            return "its description holds a key"
        objection = screening.injected(skill.description)
        if objection or not self.agent.settings.deny:
            return objection
        sources = path.parent.glob("src/**/*.py")
        code = (file.read_text("utf-8", "replace") for file in sources if file.is_file())
        text = "\n".join((skill.description, frontmatter.read(path)[1], *code))
        return screening.denied(text, self.agent.settings.deny)


def _first_of_each_name(items: list[Item]) -> dict[str, Item]:
    found: dict[str, Item] = {}
    for item in items:
        found.setdefault(item.name, item)
    return found
