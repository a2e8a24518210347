"""The slash commands that a session offers, with its skills among them."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from whorl.core.stubs import Request
from whorl.features.conversation.stubs import list_commands, run_template
from whorl.features.learning.stubs import skill_names
from whorl.features.mcp.stubs import run_prompt


class Offered(NamedTuple):
    name: str
    doc: str
    source: str
    """`skill`, `prompt` for a template or an MCP server's prompt, or else `extension`."""
    hint: str = ""
    """How its arguments are written."""


async def available_commands(ask: Callable[[Request[Any]], Awaitable[Any]]) -> list[Offered]:
    offered = []
    for row in await ask(list_commands()):
        source = "prompt" if row["command"] in (run_template.name, run_prompt.name) else "extension"
        offered.append(Offered(row["name"], row["doc"], source, row["usage"].partition(" ")[2]))
    skills = await ask(skill_names())
    return offered + [Offered(f"skill:{name}", doc, "skill") for name, doc in skills.items()]
