"""The servers of one tree of agents: which there are, how each starts, and those that run."""

import asyncio
import contextlib
import functools
import os
import shutil
from collections import defaultdict
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.interfaces import NetworkPolicy, Questions
from whorl.core import mcp_servers
from whorl.core.errors import UsageError, WhorlError, suggest
from whorl.core.home import project_root
from whorl.core.mcp_servers import Defined, Server
from whorl.core.text import encodable
from whorl.features.mcp import elicitation, frames
from whorl.features.mcp.connection import Connection
from whorl.kernel import confined
from whorl.kernel.frames import Start


class _Run(Struct, frozen=True):
    connection: Connection
    server: Server
    has_network: bool
    is_read_only: bool


class Servers:
    """Starts a session's MCP servers when they are first called, and again when their settings change."""

    def __init__(self, root: Agent) -> None:
        self._root = root
        self._project = project_root(root.cwd)
        self._from_client = [
            Defined(name, mcp_servers.parse(name, fields, "The client's MCP servers"), "editor")
            for name, fields in root.mcp_servers.items()
        ]
        self._runs: dict[str, _Run] = {}
        self._is_closed = False
        self._starting = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._callers = defaultdict[str, list[Agent]](list)
        """By server, the agents that have a call under way."""
        self._asking_user = asyncio.Lock()
        found = self._read(root.log.problems.append)
        usable = mcp_servers.usable(found)
        self.names = sorted(usable)
        """As the session opened."""
        if waiting := [defined.name for defined in found if not defined.is_trusted and defined.is_on]:
            root.log.problems.append(
                f"Ignoring the MCP servers {', '.join(waiting)} in {mcp_servers.project_file(root.project)} "
                "until you trust the project: run `whorl trust` there."
            )
        for defined in usable.values():
            self._hide_secrets(defined)

    async def ask(
        self, caller: Agent, name: str, request: frames.Request, timeout: float | None = None
    ) -> Any:
        """Call a server. Its settings are read each time, so that revoked trust stops it at once."""
        async with self._starting[name]:
            try:
                defined = await asyncio.to_thread(self._find, name)
            except UsageError:
                await self.stop(name)
                raise
            server = defined.resolve(self._root.env, self._project)
            secrets = self._hide_secrets(defined)
            has_network = self._root.feature(NetworkPolicy).allows_network
            if not has_network and (server.url or not server.sandbox):
                raise UsageError(
                    f"The sandbox has no network, and the MCP server {name} is outside it. "
                    "The user can lift that with `/allow network`."
                )
            run = self._runs.get(name)
            is_read_only = server.sandbox and not server.url and self._root.is_kept_from_writing
            wanted = (server, has_network, is_read_only)
            is_same = run and (run.server, run.has_network, run.is_read_only) == wanted
            if not (run and is_same and await run.connection.is_healthy()):
                await self.stop(name)
                setup = await self._setup(name, server, secrets)
                if self._is_closed:  # sub-agents and kernels end later
                    raise WhorlError("The session is ending.")
                connection = Connection(
                    setup, self._root.take_callers_limits, functools.partial(self._elicit, name)
                )
                run = self._runs[name] = _Run(connection, *wanted)
        self._callers[name].append(caller)
        try:
            return await run.connection.ask(request, timeout or server.timeout_seconds)
        finally:
            self._callers[name].remove(caller)

    async def describe(self) -> str:
        rows = list[str]()
        for defined in await asyncio.to_thread(self._read, rows.append):
            run = self._runs.get(defined.name)
            is_running = defined.is_usable and run and not run.connection.is_over
            rows.append(f"{defined.name} ({defined.scope}): {'running' if is_running else defined.state}")
        return "\n".join(rows) or "There are no MCP servers. `whorl mcp add` defines one."

    async def stop(self, name: str) -> bool:
        """Stop a server, and return whether it had been started."""
        if run := self._runs.get(name):
            await run.connection.close()
            if self._runs.get(name) is run:
                del self._runs[name]
        return run is not None

    async def close(self) -> None:
        self._is_closed = True
        await asyncio.gather(*map(self.stop, list(self._runs)))

    async def _elicit(self, name: str, params: dict[str, Any]) -> dict[str, Any]:
        """Put servers' requests to the user one at a time, with the deadlines of the calling cells paused."""
        with contextlib.ExitStack() as pauses:
            for caller in self._callers[name]:
                if caller.cells.kernel:
                    pauses.enter_context(caller.cells.kernel.deadline_paused())
            async with self._asking_user:
                return await elicitation.answer(self._root.feature(Questions), name, params)

    def _read(self, warn: mcp_servers.Warn) -> list[Defined]:
        return self._from_client + mcp_servers.defined(self._root.home, self._root.project, warn)

    def _find(self, name: str) -> Defined:
        problems = list[str]()
        found = self._read(problems.append)
        usable = mcp_servers.usable(found)
        if name in usable:
            return usable[name]
        for defined in found:
            if defined.name == name:
                advice = " The user can run `whorl trust`." if defined.is_on else ""
                raise UsageError(f"The MCP server {name} is {defined.state}.{advice}")
        known = f" There is {', '.join(usable)}." if usable else " The user can add one with `whorl mcp add`."
        hint = suggest(name, usable) or known
        raise UsageError(" ".join((f"There is no MCP server {name}.{hint}", *problems)))

    def _hide_secrets(self, defined: Defined) -> list[str]:
        """Keep a server's secrets from the log and from new kernels' environment, and return them."""
        env = self._root.env
        models = self._root.models
        variables = [name for name in defined.secret_variables() if env.get(name, "")[:1] not in ("/", "")]
        models.key_variables.update(variables)
        secrets = defined.secrets(env, self._project)
        models.secrets.update(secrets)
        return sorted(secrets)

    async def _setup(self, name: str, server: Server, secrets: list[str]) -> frames.Setup:
        root = self._root
        root.home.mcp.mkdir(mode=0o700, exist_ok=True)
        if server.command:
            server = await asyncio.to_thread(self._confined, name, server, await root.cells.describe())
        env = {encodable(name): encodable(value) for name, value in root.env.items() if server.url}
        return frames.Setup(name, server, env, secrets, str(root.home.mcp), str(root.log.folder / "mcp"))

    def _confined(self, name: str, server: Server, start: Start) -> Server:
        """Return how to start a server in the sandbox, since a cell can rewrite the code that it runs."""
        env = {os.fsdecode(name): os.fsdecode(value) for name, value in start.env.items()}
        if not server.sandbox:
            env = {name: value for name, value in self._root.unconfined_env.items() if name in env}
        env = {
            name: value for name, value in env.items() if encodable(name + value) == name + value
        } | server.env
        cwd = self._project / server.cwd
        if not cwd.is_dir():
            raise UsageError(f"The MCP server {name} is to run in {cwd}, which is not a directory.")
        path = env.get("PATH", os.defpath)
        if not shutil.which(cwd / server.command if "/" in server.command else server.command, path=path):
            hint = " Its arguments belong in `args`." if " " in server.command else ""
            if not (server.sandbox or hint):
                hint = " Outside the sandbox, the project's folders are left out of PATH."
            raise UsageError(
                f"The MCP server {name} cannot start: there is no program {server.command!r}.{hint}"
            )
        words = [server.command, *server.args]
        if server.sandbox:
            words = confined.command_with_input(start, str(self._root.home.mcp), *words)
        return replace(
            server, command=words[0], args=tuple(words[1:]), env=env | {"PWD": str(cwd)}, cwd=str(cwd)
        )
