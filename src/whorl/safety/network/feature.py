"""Holding a session's programs to the allow-list, and saying what they were refused."""

import asyncio
import contextlib
import functools
from collections.abc import Callable

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.interfaces import NetworkPolicy, Rewinding
from whorl.agent.roles import AccessRole, KernelRole
from whorl.core.hosts import patterns, remotes
from whorl.core.tasks import stop
from whorl.core.text import count
from whorl.kernel.frames import Start
from whorl.kernel.process import Kernel
from whorl.safety.network import variables
from whorl.safety.network.access import Access, Target, describe
from whorl.safety.network.default_hosts import DefaultHosts
from whorl.safety.network.gateway import Gateway
from whorl.safety.network.proxy import Interceptor
from whorl.safety.network.routing import Routing
from whorl.safety.sandbox.confinement.abilities import abilities
from whorl.safety.sandbox.grants import Allowances
from whorl.safety.sandbox.options import with_variables
from whorl.safety.sandbox.refusals import Refusal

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
        self._defaults: DefaultHosts | None = None
        self._gateway: Gateway | None = None
        self._following_aliases: asyncio.Task[None] | None = None
        self.access: Access = self._root.access if agent.parent else Access(self._patterns, self._connected)
        self._refusals_seen = self.access.count
        self.refused: list[Refusal] = []
        """What the tree's programs were refused between this agent's last two cells' ends."""
        self._say_once: Callable[[str], None] = functools.cache(agent.root.say)

    @property
    def is_in_force(self) -> bool:
        """Whether programs go through the gateway. Otherwise they have the whole network, or none."""
        root = self.agent.root
        if root.settings.sandbox == "off" or root.settings.network != "allow-list":
            return False
        is_opened = root.log.fold(Allowances).targets("network")
        return self.allows_network and not is_opened and abilities().confines

    @property
    def allows_network(self) -> bool:
        root = self.agent.root
        if any(feature.forbids_network() for feature in root.with_role(AccessRole)):
            return False
        return bool(root.settings.network or root.log.fold(Allowances).targets("network"))

    @property
    def sees_connections(self) -> bool:
        if self.is_in_force:
            return abilities().supervision
        return not self.allows_network and self.agent.settings.sandbox != "off" and abilities().confines

    def confine(self, start: Start) -> Start:
        self._root.own_remotes()  # whatever this session may reach, for the sake of later ones
        if not (self.is_in_force and start.confinement):
            return start
        gateway = self._root._open_gateway()
        added = variables.for_proxy(gateway.url, self.agent.env)
        if start.policies:
            start = replace(start, policies=start.policies + gateway.policies)
            added |= variables.for_name_server(self.agent.env)
        else:
            added |= variables.without_supervision(self.agent.env)
        return with_variables(start, added)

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
        self.refused = []
        if access.count == self._refusals_seen:
            return None
        new = [refusal for refusal, last in access.refusals.items() if last > self._refusals_seen]
        self._refusals_seen = access.count
        self.refused = [
            refusal for refusal in new if refusal.right != "host" or not access.allows(refusal.target)
        ]
        notes = list(dict.fromkeys(map(self._describe, self.refused)))
        if len(notes) > _MOST_SHOWN:
            notes[_MOST_SHOWN:] = [f"It refused {count(len(notes) - _MOST_SHOWN, 'other host')} too."]
        for note in notes:
            self._root._say_once(note)
        return "\n".join(notes) or None

    async def close(self) -> None:
        await stop(self._following_aliases)
        if self._gateway:
            await self._gateway.close()
        if self._own_remotes is not None:
            with contextlib.suppress(OSError):  # the next session finishes the watch, as after a crash
                remotes.end(self.agent.home, self.agent.log.header.id)

    def describe(self) -> str:
        """Tell the user what programs may reach."""
        if not self.is_in_force:
            return "on" if self.allows_network else "off"
        root = self._root
        root._open_gateway()
        assert root._defaults
        listed = sorted({*root._allowed_by_user(), *root._defaults.own_hosts})
        return ", ".join(["localhost", "package registries", *listed])

    def own_remotes(self) -> list[str]:
        """Return the user's own remotes, as they were before any program of the session's started."""
        agent = self.agent
        if self._own_remotes is None:
            self._own_remotes = remotes.begin(agent.home, agent.project, agent.log.header.id)
        return self._own_remotes

    def _open_gateway(self) -> Gateway:
        agent = self.agent
        if self._defaults is None:
            self._defaults = DefaultHosts(agent, self.own_remotes(), self._say_once)
            self._following_aliases = asyncio.create_task(self._defaults.follow_ssh_aliases())
        if self._gateway is None:
            routing = Routing(self.access, agent.env)
            self._gateway = Gateway(routing, self._defaults.proxies, self.interceptors)
        return self._gateway

    def _allowed_by_user(self) -> list[str]:
        return [*self._from_settings, *self.agent.log.fold(Allowances).targets("host")]

    def _patterns(self) -> list[str]:
        return self._allowed_by_user() + (self._defaults.patterns if self._defaults else [])

    def _connected(self, target: Target) -> None:
        kind = "Connections on this machine" if patterns.is_local(target.host) else "Requests to other hosts"
        name = "a host whose name holds a secret" if self._spells_secret(target.host) else str(target)
        self.agent.feature(Rewinding).note_lasting_effect(kind, name.removesuffix(":443"))

    def _spells_secret(self, host: str) -> bool:
        """The redactor misses a secret in lower case."""
        return any(secret.lower() in host for secret in self.agent.secrets.known)

    def _describe(self, refusal: Refusal) -> str:
        if self._spells_secret(refusal.target):
            return "The sandbox refused a host whose name holds a secret."
        return describe(refusal)
