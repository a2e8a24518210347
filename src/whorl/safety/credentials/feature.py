"""Letting cells use the user's credentials without seeing them, and `/allow credential`."""

import os
from typing import TYPE_CHECKING

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.interfaces import SavedVariables
from whorl.agent.roles import KernelRole
from whorl.core.errors import UsageError
from whorl.core.secrets.named_files import is_private_key
from whorl.core.text import scrub
from whorl.kernel.frames import Start
from whorl.kernel.process import Kernel
from whorl.kernel.zygote import StartOver
from whorl.models.network import public
from whorl.safety.credentials.credential import Origin
from whorl.safety.credentials.ssh_agent import SshAgent
from whorl.safety.sandbox.grants import Allowances
from whorl.safety.sandbox.layout import absolute

if TYPE_CHECKING:
    from whorl.safety.credentials.session import SessionCredentials

_MOST_NOTES = 3


class Credentials(Feature, KernelRole):
    """The root's instance holds the credentials for the whole tree."""

    folds = (Allowances,)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._root: Credentials = agent.root.feature(Credentials) if agent.parent else self
        self._session: SessionCredentials | None = None
        self._ssh_agent = SshAgent(agent.log.folder / "credentials")
        self._in_force: tuple[object, tuple[str, ...]] | None = None
        """What the kernel was started with: its variables, and the user's `/allow credential` commands."""
        self._notes: list[str] = []
        self._told: set[str] = set()

    def confine(self, start: Start) -> Start:
        if start.confinement is None:
            return start  # so nothing is hidden
        rules = {os.fsdecode(path): rule for path, rule in start.confinement.options["rules"].items()}
        session = self._root._open_session(rules)
        env = {os.fsdecode(name): os.fsdecode(value) for name, value in start.env.items()}
        env |= self._root._variables(session)
        env |= session.git_variables(env)
        options = start.confinement.options
        if options["namespaces"] and session.replacements:
            options = options | {"binds": options.get("binds", {}) | session.replacements}
        return replace(
            start,
            env={os.fsencode(name): os.fsencode(value) for name, value in env.items()},
            confinement=replace(start.confinement, options=options),
        )

    async def prepare_kernel(self, kernel: Kernel, fresh: bool) -> str | None:
        """A credential that appears later may need variables, and so a new kernel."""
        agent, session = self.agent, self._root._session
        if session is None:
            return None
        await self.prepare_apart(kernel)
        needs = (self._root._variables(session), session.git_config, session.replacements)
        if fresh and agent.parent and agent.cells.is_inherited:
            self._in_force = agent.parent.feature(Credentials)._in_force
        elif fresh or self._in_force is None or self._in_force[0] == needs:
            self._in_force = (needs, self._allowed)
        elif self._in_force[1] != self._allowed or not agent.has_background_work:
            await agent.feature(SavedVariables).persist()
            await agent.cells.close(keep_place=True)
            raise StartOver("The sandbox has changed.")
        return None

    async def prepare_apart(self, kernel: Kernel) -> None:
        root = self._root
        if root._session is None:
            return
        root._session.refresh()
        for key in root._allowed_keys:
            try:
                await root._ssh_agent.add(key, root._session.survey.program_env)
            except UsageError as error:
                root._advise(str(error))

    def remark(self, output: str) -> str | None:
        root = self._root
        if root._session is None:
            return None
        notes, root._notes = root._notes, []
        if not notes and (note := root._session.advice_for(output)):
            notes.append(scrub(note))
        for note in notes:
            if note not in root._told:
                root._told.add(note)
                root.agent.say(note)
        return "\n".join(notes) or None

    async def close(self) -> None:
        if self._session:
            await self._session.close()
        await self._ssh_agent.close()

    async def check(self, target: str) -> str:
        """Return the one spelling of a target of `/allow credential`. Raises `UsageError`."""
        root = self._root
        if Origin.of(target):
            if public(target) != target or not target.isprintable() or "?" in target or "#" in target:
                raise UsageError("Give the address alone, without a user, a password or a query.")
            return target.rstrip("/")
        key = scrub(os.path.realpath(absolute(root.agent, target)))
        if not is_private_key(key):
            raise UsageError(
                f"{public(target)} is neither an https:// address nor an SSH private key. "
                "For another file of credentials, say /allow read PATH."
            )
        env = root._session.survey.program_env if root._session else {"PATH": os.defpath}
        await root._ssh_agent.add(key, env)
        return key

    @property
    def _allowed(self) -> tuple[str, ...]:
        return self.agent.root.log.fold(Allowances).targets("credential")

    @property
    def _allowed_keys(self) -> list[str]:
        return [target for target in self._allowed if os.path.isabs(target)]

    def _open_session(self, rules: dict[str, str]) -> "SessionCredentials":
        # Imported here, so that a session which runs no cell does not wait for it.
        from whorl.safety.credentials.session import SessionCredentials

        if self._session is None:
            self._session = SessionCredentials(self.agent, rules, self._advise)
        self._session.refresh(rules)
        return self._session

    def _variables(self, session: "SessionCredentials") -> dict[str, str]:
        variables = session.variables()
        if self._allowed_keys:
            variables["SSH_AUTH_SOCK"] = self._ssh_agent.socket
        return variables

    def _advise(self, note: str) -> None:
        """Keep a note for the next cell that ends."""
        note = scrub(self.agent.secrets.mask_known(note))
        if note not in self._notes and len(self._notes) < _MOST_NOTES:
            self._notes.append(note)
