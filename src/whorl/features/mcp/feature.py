"""`mcp.list_tools`, `mcp.call_tool` and `/mcp`."""

from typing import Any

from whorl.agent.agent import Agent
from whorl.agent.commands import command
from whorl.agent.interfaces import FileUndo
from whorl.agent.slow_calls import SlowCalls
from whorl.core.errors import UsageError
from whorl.core.settings import Seconds
from whorl.features.mcp.servers import Servers


class Mcp(SlowCalls):
    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._servers: Servers = agent.root.feature(Mcp)._servers if agent.parent else Servers(agent)

    async def preamble(self) -> list[str]:
        listed = (
            f"MCP servers: {', '.join(self._servers.names)}. `await mcp.list_tools(server)` describes one's "
            "tools, and `await mcp.call_tool(server, tool, arguments)` calls one. Do not import `mcp`."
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
        return await self._ask(server, None, {}, None)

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
        return await self._ask(server, tool, arguments or {}, timeout)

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

    async def _ask(
        self, server: str, tool: str | None, arguments: dict[str, Any], timeout: float | None
    ) -> Any:
        with self.running.this_task():
            self.may_have_failed = True
            if tool:
                await self.agent.feature(FileUndo).before_outside_work()
            return await self._servers.ask(server, tool, arguments, timeout)
