"""The `mcp` functions of a cell, `/mcp`, and the slash commands for servers' prompts."""

from functools import cached_property
from typing import Any

import msgspec

from whorl.agent.agent import Agent
from whorl.agent.commands import SlashAlias, Started, command
from whorl.agent.inbox import queued
from whorl.agent.interfaces import FileUndo, Rewinding, ToolHooks
from whorl.agent.roles import AliasRole
from whorl.agent.slow_calls import SlowCalls
from whorl.core.errors import UsageError, suggest
from whorl.core.home import project_root
from whorl.core.settings import Seconds
from whorl.features.mcp import prompts, stubs
from whorl.features.mcp.frames import Request
from whorl.features.mcp.prompts import Prompt, RememberedPrompts, slash_name
from whorl.features.mcp.servers import Servers


class Mcp(SlowCalls, AliasRole):
    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._servers: Servers = agent.root.feature(Mcp)._servers if agent.parent else Servers(agent)

    @cached_property
    def _remembered(self) -> RememberedPrompts:
        return RememberedPrompts(self.agent.home.cache, project_root(self.agent.root.cwd))

    def slash_aliases(self) -> dict[str, SlashAlias]:
        aliases = {}
        for server in self._servers.names:
            doc = f"List the prompts of the MCP server {server}."
            aliases[slash_name(server)] = SlashAlias(stubs.run_prompt.name, doc, is_family=True)
            for prompt in self._remembered.of(server):
                alias = SlashAlias(stubs.run_prompt.name, prompt.summary, prompt.hint)
                aliases[slash_name(server, prompt.name)] = alias
        return aliases

    async def preamble(self) -> list[str]:
        listed = (
            f"MCP servers: {', '.join(self._servers.names)}. `await mcp.list_tools(server)` describes one's "
            "tools, and `await mcp.call_tool(server, tool, arguments)` calls one. `help(mcp)` has resources "
            "and prompts. Do not import `mcp`."
        )
        return [listed] if self._servers.names else []

    async def close(self) -> None:
        await self.running.cancel()
        if self.agent.parent is None:
            await self._servers.close()

    @command("mcp.list_tools", kernel=True, slow=True)
    async def list_tools(self, server: str) -> Any:
        """`await mcp.list_tools(server)`: dicts of name, description, inputSchema and any outputSchema.

        Example:
            print([tool["name"] for tool in await mcp.list_tools("shop")])
        """
        return await self._ask(server, Request("tools"))

    @command("mcp.call_tool", kernel=True, slow=True)
    async def call_tool(
        self, server: str, tool: str, arguments: dict[str, Any] | None = None, timeout: Seconds | None = None
    ) -> Any:
        """`await mcp.call_tool(server, tool, {...})`: the structured result if there is one, else the text.

        A result with images or resources is a list of dicts, and bytes are in the file at a dict's "path".
        A tool's failure raises. A server that is silent for `timeout` seconds, by default 120, is restarted.

        Example:
            price = await mcp.call_tool("shop", "price", {"item": "tea"})
        """

        async def call(given: dict[str, Any]) -> Any:
            await self.agent.feature(FileUndo).before_outside_work()
            only_reads = self.agent.is_kept_from_writing or self.agent.is_in_attempt
            self.agent.feature(Rewinding).note_lasting_effect("MCP calls", f"{server}.{tool}")
            request = Request("call", tool, given, only_reads=only_reads)
            return await self._servers.ask(self.agent, server, request, timeout)

        with self.running.this_task():
            self.may_have_failed = True
            return await self.agent.feature(ToolHooks).use_tool(
                f"mcp__{server}__{tool}", arguments or {}, call
            )

    @command("mcp.list_resources", kernel=True, slow=True)
    async def list_resources(self, server: str) -> Any:
        """`await mcp.list_resources(server)`: dicts of name, description, uri and any mimeType.

        Example:
            print([resource["uri"] for resource in await mcp.list_resources("shop")])
        """
        return await self._ask(server, Request("resources"))

    @command("mcp.list_resource_templates", kernel=True, slow=True)
    async def list_resource_templates(self, server: str) -> Any:
        """`await mcp.list_resource_templates(server)`: dicts with a uriTemplate to fill in and read.

        Example:
            print(await mcp.list_resource_templates("shop"))
        """
        return await self._ask(server, Request("templates"))

    @command("mcp.read_resource", kernel=True, slow=True)
    async def read_resource(self, server: str, uri: str, timeout: Seconds | None = None) -> Any:
        """`await mcp.read_resource(server, uri)`: the resource's text.

        One with bytes or several parts is a list of dicts, and bytes are in the file at a dict's "path".

        Example:
            print(await mcp.read_resource("shop", "shop://hours"))
        """
        return await self._ask(server, Request("read", uri), timeout)

    @command("mcp.list_prompts", kernel=True, slow=True)
    async def list_prompts(self, server: str) -> Any:
        """`await mcp.list_prompts(server)`: dicts of name, description and any arguments.

        Example:
            print(await mcp.list_prompts("shop"))
        """
        listed = await self._ask(server, Request("prompts"))
        self._remembered.keep(server, msgspec.convert(listed, list[Prompt]))
        return listed

    @command("mcp.get_prompt", kernel=True, slow=True)
    async def get_prompt(self, server: str, prompt: str, arguments: dict[str, Any] | None = None) -> Any:
        """`await mcp.get_prompt(server, prompt, {...})`: its messages, as dicts of role, type and text.

        Example:
            messages = await mcp.get_prompt("shop", "review", {"item": "tea"})
        """
        texts = {
            name: value if isinstance(value, str) else msgspec.json.encode(value).decode()
            for name, value in (arguments or {}).items()
            if value is not None
        }
        return await self._ask(server, Request("prompt", prompt, texts))

    @command(stubs.run_prompt, any_agent=True)
    async def run_prompt(self, name: str, words: str = "") -> Started | str:
        """Send the prompt of the slash command `name`. If that names only a server, list its prompts."""
        server = self._server_of(name)
        listed = msgspec.convert(await self.list_prompts(server), list[Prompt])
        offered = {slash_name(server, prompt.name): prompt for prompt in listed}
        if name == slash_name(server):
            rows = [
                f"/{slash} {prompt.hint}".strip() + f"  {prompt.summary}" for slash, prompt in offered.items()
            ]
            return "\n".join(rows) or f"The MCP server {server} has no prompts."
        if name not in offered:
            hint = suggest(f"/{name}", (f"/{slash}" for slash in offered))
            raise UsageError(f"There is no command /{name}.{hint} /{slash_name(server)} lists the prompts.")
        prompt = offered[name]
        text = prompts.as_text(await self.get_prompt(server, prompt.name, prompt.arguments_from(words, name)))
        if not text:
            raise UsageError(f"The prompt of /{name} is empty.")
        message = queued(text)
        self.agent.append(message)
        self.agent.start()
        return Started(message.key, f"Using the prompt /{name}.")

    @command("mcp.names", hidden=True)
    async def names(self) -> list[str]:
        return self._servers.names

    @command("mcp.servers", slash="mcp")
    async def servers(self, restart: str = "") -> str:
        """List the MCP servers, or name one to have its next call start it afresh."""
        if not restart:
            return await self._servers.describe()
        if not await self._servers.stop(restart):
            raise UsageError(f"No MCP server named {restart} is running. /mcp lists them.")
        return f"Stopped {restart}. Its next call starts it again."

    def _server_of(self, slash: str) -> str:
        for server in sorted(self._servers.names, key=len, reverse=True):
            if f"{slash}__".startswith(f"{slash_name(server)}__"):
                return server
        raise UsageError(f"There is no MCP server for /{slash}. /mcp lists them.")

    async def _ask(self, server: str, request: Request, timeout: float | None = None) -> Any:
        with self.running.this_task():
            self.may_have_failed = True
            return await self._servers.ask(self.agent, server, request, timeout)
