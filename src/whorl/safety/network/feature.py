"""Holding a session's programs to the allow-list, and saying what they were refused."""

import asyncio
import contextlib
import os
from typing import TYPE_CHECKING

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.interfaces import NetworkPolicy
from whorl.agent.roles import KernelRole
from whorl.core.home import project_root
from whorl.core.hosts import patterns, remotes
from whorl.core.tasks import stop
from whorl.core.text import count
from whorl.kernel.frames import Start
from whorl.kernel.process import Kernel
from whorl.safety.network import variables
from whorl.safety.network.access import Access, describe
from whorl.safety.sandbox.confinement.abilities import abilities
from whorl.safety.sandbox.grants import Allowances
from whorl.safety.sandbox.refusals import Refusal

if TYPE_CHECKING:
    from whorl.safety.network.gateway import Gateway
    from whorl.safety.network.listing import Listing
    from whorl.safety.network.proxy import Interceptor

_MOST_SHOWN = 5


class Network(Feature, KernelRole, NetworkPolicy):
    """The root's instance holds the gateway for the whole tree."""

    folds = (Allowances,)
    kernel_code = {"whorl.safety.network.enforcer": ()}

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self.interceptors: list[Interceptor] = []
        """Another feature adds to the root's, to take part in connections."""
        self._root: Network = agent.root.feature(Network) if agent.parent else self
        self._from_settings = [patterns.parse(pattern) for pattern in agent.settings.allow_hosts]
        self._own_remotes: list[str] | None = None
        self._listing: Listing | None = None
        self._gateway: Gateway | None = None
        self._following_aliases: asyncio.Task[None] | None = None
        self.access: Access = self._root.access if agent.parent else Access(self._patterns)
        self._refusals_seen = self.access.count
        self._told: set[str] = set()

    @property
    def is_in_force(self) -> bool:
        """Whether programs go through the gateway. Otherwise they have the whole network, or none."""
        root = self.agent.root
        if root.settings.sandbox == "off" or root.settings.network != "allow-list":
            return False
        is_opened = root.log.fold(Allowances).targets("network")
        return not is_opened and abilities().confines

    @property
    def allows_network(self) -> bool:
        root = self.agent.root
        return bool(root.settings.network or root.log.fold(Allowances).targets("network"))

    def confine(self, start: Start) -> Start:
        self._root._watch_remotes()  # whatever this session may reach, for the sake of later ones
        if not (self.is_in_force and start.confinement):
            return start
        gateway = self._root._open_gateway()
        added = variables.for_proxy(gateway.url, self.agent.env, bool(start.policies))
        if start.policies:
            start = replace(start, policies=start.policies + gateway.policies)
            added |= variables.for_name_server(self.agent.env)
        env = start.env | {os.fsencode(name): os.fsencode(value) for name, value in added.items()}
        return replace(start, env=env)

    def web_proxy(self) -> str | None:
        return self._root._open_gateway().web_url if self.is_in_force else None

    async def prepare_kernel(self, kernel: Kernel, fresh: bool) -> str | None:
        await self.prepare_apart(kernel)
        return None

    async def prepare_apart(self, kernel: Kernel) -> None:
        if self._root._following_aliases:
            await asyncio.shield(self._root._following_aliases)

    def remark(self, output: str) -> str | None:
        access = self.access
        if access.count == self._refusals_seen:
            return None
        new = [refusal for refusal, last in access.refusals.items() if last > self._refusals_seen]
        self._refusals_seen = access.count
        standing = [each for each in new if each.right != "host" or not access.allows(each.target)]
        notes = list(dict.fromkeys(map(self._describe, standing)))
        if len(notes) > _MOST_SHOWN:
            notes[_MOST_SHOWN:] = [f"It refused {count(len(notes) - _MOST_SHOWN, 'other host')} too."]
        for note in notes:
            self._tell_user(note)
        return "\n".join(notes) or None

    async def close(self) -> None:
        await stop(self._following_aliases)
        if self._gateway:
            await self._gateway.close()
        if self._own_remotes is not None:
            with contextlib.suppress(OSError):  # the next session finishes the watch, as after a crash
                remotes.end(self.agent.home, self.agent.log.header.id)

    def describe(self) -> str:
        """What is on the list, for the user."""
        listed = sorted({*self._root._allowed_by_user(), *self._root._found()})
        return ", ".join(["localhost", "package registries", *listed])

    def _found(self) -> set[str]:
        self._open_gateway()
        return self._listing.own_hosts if self._listing else set()

    def _watch_remotes(self) -> list[str]:
        """The user's own remotes, as they were before any program of the session's started."""
        agent = self.agent
        if self._own_remotes is None:
            self._own_remotes = remotes.begin(agent.home, project_root(agent.cwd), agent.log.header.id)
        return self._own_remotes

    def _open_gateway(self) -> "Gateway":
        # Imported here, so that a session which runs no cell does not wait for them.
        from whorl.safety.network.gateway import Gateway
        from whorl.safety.network.listing import Listing

        agent = self.agent
        if self._listing is None:
            project = project_root(agent.cwd)
            self._listing = Listing(agent.home, project, self._watch_remotes(), agent.env, self._tell_user)
            self._following_aliases = asyncio.create_task(self._listing.follow_ssh_aliases())
        if self._gateway is None:
            self._gateway = Gateway(self.access, agent.env, self._listing.proxies, self.interceptors)
        return self._gateway

    def _allowed_by_user(self) -> list[str]:
        return [*self._from_settings, *self.agent.log.fold(Allowances).targets("host")]

    def _patterns(self) -> list[str]:
        return self._allowed_by_user() + (self._listing.patterns if self._listing else [])

    def _describe(self, refusal: Refusal) -> str:
        """A name may spell a secret, and the redactor would not know it in lower case."""
        if any(secret.lower() in refusal.target for secret in self.agent.secrets.known):
            return "The sandbox refused a host whose name holds a secret."
        return describe(refusal)

    def _tell_user(self, text: str) -> None:
        if text not in self._root._told:
            self._root._told.add(text)
            self.agent.root.say(text)
