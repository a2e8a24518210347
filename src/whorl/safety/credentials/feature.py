"""Letting cells use the user's credentials without seeing them, and `/allow credential`."""

import functools
import os

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.roles import KernelRole
from whorl.core.errors import UsageError
from whorl.core.secrets.named_files import is_private_key
from whorl.core.text import encodable
from whorl.kernel.frames import Start
from whorl.kernel.process import Kernel
from whorl.models.network import public
from whorl.safety.credentials import advice
from whorl.safety.credentials.credential import Origin
from whorl.safety.credentials.session import SessionCredentials
from whorl.safety.credentials.ssh_agent import SshAgent
from whorl.safety.sandbox import options
from whorl.safety.sandbox.feature import restart_kernel
from whorl.safety.sandbox.grants import Allowances
from whorl.safety.sandbox.layout import absolute
from whorl.safety.sandbox.refusals import Advice, Refusal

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
        self._notes: list[Advice] = []
        self.refused: list[Refusal] = []
        """The credentials that the latest cell lacked."""
        self._say_once = functools.cache(agent.root.say)

    def confine(self, start: Start) -> Start:
        if start.confinement is None:
            return start  # so nothing is hidden
        root = self._root
        rules = options.rules_of(start.confinement)
        if root._session is None:
            root._session = SessionCredentials(root.agent, rules, root._advise)
        session = root._session
        session.refresh(rules)
        given = start.confinement.options
        if given["namespaces"] and session.replacements:
            start = options.with_options(start, binds=given.get("binds", {}) | session.replacements)
        start = options.with_variables(start, root._variables(session))
        env = {os.fsdecode(name): os.fsdecode(value) for name, value in start.env.items()}
        return options.with_variables(start, session.git_variables(env))

    async def prepare_kernel(self, kernel: Kernel, fresh: bool) -> str | None:
        """Replace the kernel if a credential that appeared after its start needs other variables."""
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
            await restart_kernel(agent)
        return None

    async def prepare_apart(self, kernel: Kernel) -> None:
        root = self._root
        if root._session is None:
            return
        root._session.refresh()
        await root._ssh_agent.keep_only(root._allowed_keys)
        for key in root._allowed_keys:
            try:
                await root._ssh_agent.add(key, root._session.scan.program_env)
            except UsageError as error:
                root._advise(Advice(str(error)))

    def remark(self, output: str) -> str | None:
        root = self._root
        if root._session is None:
            return None
        notes, root._notes = root._notes, []
        found = None if notes else advice.for_output(output, root._session.scan, root._session.git)
        if found:
            notes.append(found)
        self.refused = [note.refusal for note in notes if note.refusal]
        texts = [encodable(note.text) for note in notes]
        for text in texts:
            root._say_once(text)
        return "\n".join(texts) or None

    async def close(self) -> None:
        if self._session:
            await self._session.close()
        await self._ssh_agent.close()

    async def check(self, target: str) -> str:
        """Return the standard spelling of a target of `/allow credential`. Raises `UsageError`."""
        root = self._root
        if Origin.of(target):
            if public(target) != target or not target.isprintable() or "?" in target or "#" in target:
                raise UsageError("Give the address alone, without a user, a password or a query.")
            return target.rstrip("/")
        key = encodable(os.path.realpath(absolute(root.agent, target)))
        if not is_private_key(key):
            raise UsageError(
                f"{public(target)} is neither an https:// address nor an SSH private key. "
                "For another file of credentials, say /allow read PATH."
            )
        env = root._session.scan.program_env if root._session else {"PATH": os.defpath}
        await root._ssh_agent.add(key, env)
        return key

    @property
    def _allowed(self) -> tuple[str, ...]:
        return self.agent.root.log.fold(Allowances).targets("credential")

    @property
    def _allowed_keys(self) -> list[str]:
        return [target for target in self._allowed if os.path.isabs(target)]

    def _variables(self, session: SessionCredentials) -> dict[str, str]:
        variables = session.variables()
        if self._allowed_keys:
            variables["SSH_AUTH_SOCK"] = self._ssh_agent.socket
        return variables

    def _advise(self, note: Advice) -> None:
        """Keep a note for the next cell that ends."""
        note = Advice(encodable(self.agent.secrets.mask_known(note.text)), note.refusal)
        if note not in self._notes and len(self._notes) < _MOST_NOTES:
            self._notes.append(note)
