"""The hosts that a session may reach unasked: registries, and those in the user's settings and remotes."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Iterable, Mapping

from whorl.agent.agent import Agent
from whorl.core import processes, trust
from whorl.core.errors import UsageError
from whorl.core.hosts import package_settings, patterns, remotes
from whorl.core.hosts.package_settings import Warn
from whorl.core.hosts.registries import REGISTRIES
from whorl.models import network

_PROXY_VARIABLES = ("https_proxy", "http_proxy", "all_proxy")
_SSH_TIMEOUT_SECONDS = 5
_MOST_JUMPS = 3


class DefaultHosts:
    def __init__(self, agent: Agent, own_remotes: list[str], warn: Warn) -> None:
        self._env = env = agent.unconfined_env
        project = agent.project
        own = package_settings.users_own(env, project, warn)
        from_variables = [value for name, value in env.items() if name.lower() in _PROXY_VARIABLES]
        self.proxies = _valid_proxies([*from_variables, *own.proxies])
        """The addresses of the user's own proxies."""
        addresses = remotes.rewritten(own_remotes, env)
        self._remotes = set(filter(None, map(remotes.remote_at, addresses)))
        claims = trust.seen(agent.home, project)
        prefix = package_settings.claim("")
        trusted = {key.removeprefix(prefix) for key in claims if key.startswith(prefix)}
        self.own_hosts = own.hosts | trusted | {remote.host for remote in self._remotes}
        """Those that come from the user's settings and remotes."""
        self._own_name = patterns.canonical(socket.gethostname()) or "localhost"

    @property
    def patterns(self) -> list[str]:
        return [*REGISTRIES, *self.own_hosts, self._own_name]

    async def follow_ssh_aliases(self) -> None:
        """Add the hosts to which the user's SSH config leads the remotes."""
        for alias in {remote.host for remote in self._remotes if remote.is_ssh}:
            self.own_hosts |= await asyncio.to_thread(_reached_by_ssh, alias, self._env)


def _valid_proxies(values: Iterable[str]) -> list[str]:
    proxies = []
    for value in values:
        with contextlib.suppress(UsageError):  # a connection that needs it will say what is wrong
            proxy = network.route("https://any.invalid", {"all_proxy": value}).proxy
            if proxy and value not in ("false", "null"):
                proxies.append(proxy)
    return proxies


def _reached_by_ssh(alias: str, env: Mapping[str, str], jumps: int = _MOST_JUMPS) -> set[str]:
    """Return the host for which an SSH alias stands, and those of its first jumps."""
    config = os.path.join(env.get("HOME", ""), ".ssh", "config")
    command = ["ssh", "-G", *(["-F", config] if os.path.isfile(config) else []), "--", alias]
    try:
        code, output, _ = processes.run_blocking(command, timeout=_SSH_TIMEOUT_SECONDS, env=env, cwd="/")
    except OSError:
        return set()
    if code:
        return set()
    settings = dict(line.partition(" ")[::2] for line in output.decode(errors="replace").splitlines())
    hosts = set(filter(None, [patterns.canonical(settings.get("hostname", ""))]))
    first_jump = settings.get("proxyjump", "").partition(",")[0].removeprefix("ssh://")
    jump = patterns.host_of(f"//{first_jump}")
    if jumps and jump:
        hosts |= _reached_by_ssh(jump, env, jumps - 1)
    return hosts
