"""Making private copies for an agent, confining an agent to its copy, and taking a copy's changes."""

import asyncio
import errno
import functools
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.roles import KernelRole
from whorl.agent.storage import Deletion, StorageRole
from whorl.core.errors import UsageError
from whorl.core.home import project_root
from whorl.core.log.location import Copy, InCopy
from whorl.core.log.store import folder_of
from whorl.core.secrets import stores
from whorl.core.tasks import uninterrupted
from whorl.kernel.frames import Start
from whorl.kernel.supervision.policy import Policy
from whorl.safety.copies import making, staging
from whorl.safety.copies.in_kernel.plan import Job, Taken
from whorl.safety.copies.redirection import Redirection
from whorl.safety.network import ports
from whorl.safety.sandbox import options, system_paths, temp_folders, views
from whorl.safety.sandbox.confinement.abilities import abilities, abilities_soon
from whorl.safety.sandbox.confinement.rules import GUARD, HIDE, READ, WRITE
from whorl.safety.sandbox.feature import Sandbox
from whorl.safety.sandbox.layout import secret_paths
from whorl.safety.sandbox.policy import FilePolicy

_APPLY = "whorl.safety.copies.in_kernel.applying:apply"
_FILE_ENFORCER = "whorl.safety.sandbox.enforcer:FileEnforcer"
_TIME_TO_APPLY = 3600
_HOW_TO_RENAME = (
    "In this private copy, os.rename and `git mv` cannot move a folder that came from the project. "
    "Use shutil.move or `mv`."
)


class Copies(Feature, KernelRole, StorageRole):
    """Private copies of the agent's project. An agent whose log has `WorksInCopy` works in one."""

    folds = (InCopy,)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._applying = asyncio.Lock()

    @staticmethod
    def has_private_ports() -> bool:
        """Whether programs in two copies can listen on the same port."""
        return abilities().supervision

    @staticmethod
    def sessions_deleted(deletion: Deletion) -> dict[str, list[str]]:
        for session in {log.stem for log in deletion.logs} - {log.stem for log in deletion.others}:
            making.delete(deletion.home.copies.resolve() / session)
        return {}

    async def check(self) -> None:
        """Raise `UsageError` if this agent's project cannot be copied."""
        agent = self.agent
        if agent.copy:
            raise UsageError("This agent works in a private copy, which cannot be copied again.")
        if not (await abilities_soon()).confines:
            raise UsageError(
                "This system has no sandbox, so nothing would keep a copy from changing the project."
            )
        project = project_root(agent.cwd).resolve()
        if any(Path(home).resolve().is_relative_to(project) for home in stores.homes(agent.env)):
            raise UsageError(f"{project} holds your home directory, which is too much to copy.")

    async def make(self, count: int, name: str | None = None) -> list[Copy]:
        """Copy the project as it is now. Given a `name` again, return the same copies."""
        await self.check()
        agent = self.agent
        project = project_root(agent.cwd).resolve()
        home = agent.home.path.resolve()
        place = agent.home.copies.resolve() / agent.root.log.header.id / (name or os.urandom(4).hex())
        confinement = (await agent.cells.describe()).confinement
        rules = options.rules_of(confinement) if confinement else {}
        rules |= dict.fromkeys(map(os.path.realpath, secret_paths(agent.root)), HIDE)
        return await making.make(project, place, count, [home], rules)

    async def take(self, copy: Copy) -> Taken:
        """Make the copy's changes in the project, as work of the present turn. Stop its agent first."""
        return await self._apply(copy, "take")

    async def take_back(self, copy: Copy) -> Taken:
        """Take the copy's changes out of the project again, and keep what else has changed there."""
        return await self._apply(copy, "take_back")

    async def shrink(self, copies: Sequence[Copy]) -> None:
        """Keep only the changes of copies that were made together. They can be taken, but not worked in."""
        async with self._applying:
            await uninterrupted(asyncio.to_thread(making.shrink, copies))

    def remove(self, copy: Copy) -> None:
        """Remove a copy, without waiting for the disk."""
        making.remove(copy)

    async def background(self) -> None:
        if self.agent.parent is None and self._staged.is_dir():
            async with self._applying:
                if taken := await self._apply_staged():
                    self.agent.say(f"Finished a change that a restart had cut short. {taken.note}")

    def remark(self, output: str) -> str | None:
        copy = self.agent.copy
        return _HOW_TO_RENAME if copy and copy.is_layered and os.strerror(errno.EXDEV) in output else None

    def confine(self, start: Start) -> Start:
        agent, copy = self.agent, self.agent.copy
        if copy is None:
            return start
        if start.confinement is None:
            start = self._with_least_sandbox(start, copy)
        assert start.confinement
        temp = f"{copy.folder}/tmp"
        rules = options.rules_of(start.confinement) | dict.fromkeys(self._rivals_records(), HIDE)
        rules, binds = temp_folders.private(rules, agent.env, temp)
        binds |= start.confinement.options.get("binds", {})
        start = options.with_options(start, rules=options.encoded(rules), binds=binds)
        start = options.with_variables(start, {} if abilities().namespaces else {"TMPDIR": temp})
        if copy.is_layered:
            start = options.with_options(start, view=views.holder(copy))
        else:
            start = options.with_variables(start, self._redirected_variables)
            start = replace(start, moves=(*start.moves, (copy.project, str(copy.root))))
        return ports.private(start, Path(copy.folder, "ports"))

    def _with_least_sandbox(self, start: Start, copy: Copy) -> Start:
        """With the sandbox off, still keep a kernel from the project and from the other copies."""
        rules = {"/": WRITE, str(copy.base.parent): HIDE, copy.project: READ, str(copy.root): WRITE}
        rules |= dict.fromkeys((*copy.shared, f"{copy.folder}/tmp"), WRITE)
        rules |= dict.fromkeys(map(str, copy.base.parent.glob("objects")), GUARD)
        devices = system_paths.devices()
        confinement = options.confinement(
            rules, devices=devices, network=True, namespaces=abilities().namespaces
        )
        start = replace(start, confinement=confinement)
        if abilities().namespaces or not abilities().supervision:
            return start
        policy = FilePolicy(options.encoded(rules), has_mounts=False)  # Landlock leaves modes and times open
        return replace(start, policies=(Policy.of(_FILE_ENFORCER, policy), *start.policies))

    def _rivals_records(self) -> Iterator[str]:
        """Yield the logs and folders of the agents that this one may not look at, and the log on them all."""
        for agent in self.agent.and_ancestors():
            given = agent.log.fold(InCopy).entry
            for rival in given.rivals if given else ():
                yield str(agent.root.log.path.resolve())
                log = agent.log.path.resolve().with_stem(rival)
                folder_of(log).mkdir(mode=0o700, exist_ok=True)  # only what exists can be hidden
                yield from (str(log), str(folder_of(log)))

    @functools.cached_property
    def _redirected_variables(self) -> dict[str, str]:
        env, copy = self.agent.env, self.agent.copy
        assert copy
        redirected = Redirection(Path(copy.project), copy.root).in_environment(env)
        withheld = self.agent.feature(Sandbox).withheld_variables()
        return {
            name: value
            for name, value in redirected.items()
            if value != env.get(name) and name not in withheld
        }

    @property
    def _staged(self) -> Path:
        """While this folder exists, the changes in it are due to be applied."""
        return self.agent.log.folder / "taking"

    async def _apply(self, copy: Copy, job: Job) -> Taken:
        async def work() -> Taken:
            async with self._applying:
                await self._apply_staged()
                self.agent.log.folder.mkdir(mode=0o700, exist_ok=True)
                await self.agent.write(lambda: staging.stage(copy, job, self._staged))
                return await self._apply_staged() or Taken()

        return await asyncio.shield(work())  # an interruption must not leave half of the changes

    async def _apply_staged(self) -> Taken | None:
        if not self._staged.is_dir():
            return None
        taken = Taken()
        if any(self._staged.glob("*/[0-9]*")) or (self._staged / "git").exists():
            arguments = {"folder": bytes(self._staged)}
            answer = await self.agent.cells.apart_despite_kills(_APPLY, arguments, _TIME_TO_APPLY)
            taken = msgspec.convert(answer, Taken)
        done = self._staged.rename(self._staged.with_name(f".{self._staged.name}"))
        await asyncio.to_thread(shutil.rmtree, done)
        return taken
