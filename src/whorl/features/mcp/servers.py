"""The servers of one tree of agents: which there are, how each starts, and those that run."""

import asyncio
import os
import shutil
from collections import defaultdict
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.interfaces import NetworkPolicy
from whorl.core import mcp_servers
from whorl.core.errors import UsageError, WhorlError, suggest
from whorl.core.home import project_root
from whorl.core.mcp_servers import Defined, Server
from whorl.core.text import scrub
from whorl.features.mcp import frames
from whorl.features.mcp.connection import Connection
from whorl.kernel import confined
from whorl.kernel.frames import Start


class _Run(Struct, frozen=True):
    connection: Connection
    server: Server
    has_network: bool


class Servers:
    def __init__(self, root: Agent) -> None:
        self._root, self._project = root, project_root(root.cwd)
        self._from_client = [
            Defined(name, mcp_servers.parse(name, each, "The client's MCP servers"), "editor")
            for name, each in root.mcp_servers.items()
        ]
        self._runs: dict[str, _Run] = {}
        self._is_closed = False
        self._starting = defaultdict[str, asyncio.Lock](asyncio.Lock)
        found = self._read(root.log.problems.append)
        self.names = sorted(usable := mcp_servers.usable(found))
        """As the session opened."""
        if waiting := [each.name for each in found if not each.is_trusted and each.is_on]:
            root.log.problems.append(
                f"Ignoring the MCP servers {', '.join(waiting)} in {mcp_servers.project_file(self._project)} "
                "until you trust the project: run `whorl trust` there."
            )
        for each in usable.values():
            self._keep_secrets(each)

    async def ask(self, name: str, tool: str | None, arguments: dict[str, Any], timeout: float | None) -> Any:
        """The files are read each time, so that trust, once lapsed or revoked, stops a server at once."""
        async with self._starting[name]:
            try:
                defined = await asyncio.to_thread(self._find, name)
            except UsageError:
                await self.stop(name)
                raise
            server, secrets = defined.resolve(self._root.env, self._project), self._keep_secrets(defined)
            has_network = self._root.feature(NetworkPolicy).allows_network
            if not has_network and (server.url or not server.sandbox):
                raise UsageError(
                    f"The sandbox has no network, and the MCP server {name} is outside it. "
                    "The user can lift that with `/allow network`."
                )
            run = self._runs.get(name)
            is_same = run and (run.server, run.has_network) == (server, has_network)
            if not (run and is_same and await run.connection.is_healthy()):
                await self.stop(name)
                setup = await self._setup(name, server, secrets)
                if self._is_closed:  # sub-agents and kernels end later
                    raise WhorlError("The session is ending.")
                run = self._runs[name] = _Run(
                    Connection(setup, self._root.take_callers_limits), server, has_network
                )
        return await run.connection.ask(tool, arguments, timeout or server.timeout_seconds)

    async def describe(self) -> str:
        rows = list[str]()
        for each in await asyncio.to_thread(self._read, rows.append):
            run = self._runs.get(each.name)
            is_running = each.is_usable and run and not run.connection.is_over
            rows.append(f"{each.name} ({each.scope}): {'running' if is_running else each.state}")
        return "\n".join(rows) or "There are no MCP servers. `whorl mcp add` defines one."

    async def stop(self, name: str) -> bool:
        """Whether it had been started."""
        if run := self._runs.get(name):
            await run.connection.close()
            if self._runs.get(name) is run:
                del self._runs[name]
        return run is not None

    async def close(self) -> None:
        self._is_closed = True
        await asyncio.gather(*map(self.stop, list(self._runs)))

    def _read(self, warn: mcp_servers.Warn) -> list[Defined]:
        return self._from_client + mcp_servers.defined(self._root.home, self._project, warn)

    def _find(self, name: str) -> Defined:
        problems = list[str]()
        if name in (usable := mcp_servers.usable(found := self._read(problems.append))):
            return usable[name]
        for each in (each for each in found if each.name == name):
            advice = " The user can run `whorl trust`." * each.is_on
            raise UsageError(f"The MCP server {name} is {each.state}.{advice}")
        known = f" There is {', '.join(usable)}." if usable else " The user can add one with `whorl mcp add`."
        raise UsageError(
            " ".join((f"There is no MCP server {name}.{suggest(name, usable) or known}", *problems))
        )

    def _keep_secrets(self, defined: Defined) -> list[str]:
        """From the log, and from the environment of kernels that start from now on."""
        env, models = self._root.env, self._root.models
        variables = [name for name in defined.secret_variables() if env.get(name, "")[:1] not in ("/", "")]
        models.key_variables.update(variables)
        models.secrets.update(secrets := defined.secrets(env, self._project))
        return sorted(secrets)

    async def _setup(self, name: str, server: Server, secrets: list[str]) -> frames.Setup:
        root = self._root
        root.home.mcp.mkdir(mode=0o700, exist_ok=True)
        if server.command:
            server = await asyncio.to_thread(self._launch, name, server, await root.cells.describe())
        env = {scrub(name): scrub(value) for name, value in root.env.items() if server.url}
        return frames.Setup(name, server, env, secrets, str(root.home.mcp), str(root.log.folder / "mcp"))

    def _launch(self, name: str, server: Server, start: Start) -> Server:
        """Confined as a kernel is, since a cell can rewrite the script or the packages that a server runs."""
        env = {os.fsdecode(name): os.fsdecode(value) for name, value in start.env.items()}
        if not server.sandbox:
            env = {name: value for name, value in self._root.env.items() if name in env}
        env = {name: value for name, value in env.items() if scrub(name + value) == name + value} | server.env
        if not (cwd := self._project / server.cwd).is_dir():
            raise UsageError(f"The MCP server {name} is to run in {cwd}, which is not a directory.")
        path = env.get("PATH", os.defpath)
        if not shutil.which(cwd / server.command if "/" in server.command else server.command, path=path):
            hint = " Its arguments belong in `args`." * (" " in server.command)
            raise UsageError(
                f"The MCP server {name} cannot start: there is no program {server.command!r}.{hint}"
            )
        words = [server.command, *server.args]
        if server.sandbox:
            words = confined.command_with_input(start, str(self._root.home.mcp), *words)
        return replace(
            server, command=words[0], args=tuple(words[1:]), env=env | {"PWD": str(cwd)}, cwd=str(cwd)
        )
