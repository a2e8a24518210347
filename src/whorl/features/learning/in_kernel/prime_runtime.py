"""What a skill that was written for Prime Agent gets from `import rlm`.

Such a skill asks its host for things by name. Each request becomes one of Whorl's commands, and the answer
is put in the outer shape that Prime Agent documents.
"""

import asyncio
import builtins
from collections.abc import Awaitable, Callable
from typing import Any

from whorl.core.errors import WhorlError
from whorl.core.stubs import Request
from whorl.core.text import clip
from whorl.features.learning import stubs
from whorl.kernel.inside.functions.commands import portable
from whorl.kernel.inside.functions.slow_calls import SlowCall
from whorl.kernel.inside.link import link


class McpToolError(RuntimeError):
    """An MCP server or its tool has failed."""


class NotEnabled(RuntimeError):
    """The user has not defined the MCP server."""


class McpIntegration:
    """The tools of the MCP server that is named `server`, as async methods. Whorl holds its sign-in."""

    server = ""
    url: str | None = None

    async def list_tools(self) -> Any:
        return await self._ask("mcp.list_tools")

    async def call_tool(self, tool: str, arguments: dict[str, Any] | None = None) -> Any:
        return await self._ask("mcp.call_tool", tool=tool, arguments=arguments)

    def __getattr__(self, tool: str) -> Callable[..., Awaitable[Any]]:
        if tool.startswith("_"):
            raise AttributeError(tool)
        return lambda **arguments: self.call_tool(tool, arguments)

    async def _ask(self, command: str, **arguments: Any) -> Any:
        if self.server not in await _call("mcp.names"):
            raise NotEnabled(
                f"There is no MCP server {self.server}. The user can run `whorl mcp add {self.server} "
                f"{self.url or 'URL'}`, and then `whorl mcp login {self.server}`."
            )
        request = Request[Any](command, {"server": self.server, **arguments})
        try:
            return await SlowCall(f"{command}(...)", request.converted(portable))
        except WhorlError as error:
            raise McpToolError(str(error)) from None


async def host_request(request_type: str, payload: dict[str, Any] | None = None) -> dict[str, Any]:
    """Carry out one of the requests that Prime Agent's skills make. Raises `RuntimeError`, as there."""
    try:
        return await _answer(request_type, dict(payload or {}))
    except WhorlError as error:
        raise RuntimeError(str(error)) from None


def module() -> Any:
    """Return the `rlm` of cells, with the names that skills import from it."""
    rlm = vars(builtins)["rlm"]
    for value in (host_request, McpIntegration, McpToolError, NotEnabled):
        setattr(rlm, value.__name__, value)
    rlm.rlm = rlm
    return rlm


async def _answer(name: str, given: dict[str, Any]) -> dict[str, Any]:
    match name:
        case "model.info":
            return dict(await _call(stubs.model_facts.name))
        case "compact.status" | "refine.status":
            return dict(await _call(name))
        case "compact.run" | "refine.run":
            if "global" in given:
                given["global_"] = given.pop("global")
            return {"scheduled": True, "note": await _call(name, **given)}
        case "goal.get" | "goal.create" | "goal.complete":
            return await _goal(name, given)
        case "rlm_heartbeat.list":
            return {"heartbeats": await _call(name)}
        case "rlm_heartbeat.create" | "rlm_heartbeat.update" | "rlm_heartbeat.delete":
            return {"heartbeat": await _call(name, **given)}
        case "agent_observe.list":
            return dict(await _call("agent_observe.list_agents"))
        case "agent_message.list_agents":
            family = await _call("agent_observe.list_agents")
            return {"current": family["current"], "entries": family["agents"]}
        case "agent_message.send":
            return await _send(given)
        case "agent_observe.get":
            return {"agent": await _call("agent_observe.get_agent", **given)}
        case "agent_observe.recent":
            longest = given.pop("max_chars", 800)
            messages = await _call("agent_observe.recent_messages", **given)
            return {"messages": [message | {"text": clip(message["text"], longest)} for message in messages]}
    raise WhorlError(f"Whorl does not answer the host request {name!r}.")


async def _goal(name: str, given: dict[str, Any]) -> dict[str, Any]:
    if name != "goal.get":
        await _call(name, **given)
    goal = await _call("goal.get")
    budget = goal and goal["token_budget"]
    return {"goal": goal, "remaining_tokens": max(0, budget - goal["tokens_used"]) if budget else None}


async def _send(given: dict[str, Any]) -> dict[str, Any]:
    text = given.pop("message", "")
    if given.pop("target", None) != "all":
        await _call("agent_message.send", text=text, **given)
        return {"deliveryStatus": "queued"}  # it is in the receiver's log, and not yet read
    relatives = await _call("agent_message.list_agents")
    await _call("agent_message.send", text=text, receiver_role="all")
    return {"receipts": [{"target": relative["id"], "deliveryStatus": "queued"} for relative in relatives]}


async def _call(command: str, /, **arguments: Any) -> Any:
    return await asyncio.wrap_future(link.call(Request[Any](command, arguments).converted(portable)))
