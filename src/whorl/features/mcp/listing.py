"""Listing all the pages of a server's tools, resources, templates or prompts. Only a bridge imports this."""

from typing import Any

from mcp import Client, types
from mcp.shared.exceptions import MCPError

from whorl.core.errors import WhorlError

_MOST_PAGES = 1000
_KEPT = {
    *("title", "uri", "uriTemplate", "mimeType", "size"),
    *("arguments", "inputSchema", "outputSchema", "annotations"),
}


async def everything(client: Client, kind: str) -> list[dict[str, Any]]:
    """Return each item once, even if the server repeats a page. A server that lacks the kind has none."""
    method, field, identity = {
        "tools": (client.list_tools, "tools", "name"),
        "resources": (client.list_resources, "resources", "uri"),
        "templates": (client.list_resource_templates, "resource_templates", "uriTemplate"),
        "prompts": (client.list_prompts, "prompts", "name"),
    }[kind]
    found: dict[str, dict[str, Any]] = {}
    cursors: list[str | None] = [None]
    for _ in range(_MOST_PAGES):
        try:
            page: Any = await method(cursor=cursors[-1])
        except MCPError as error:
            if error.code == types.METHOD_NOT_FOUND and not found:
                return []
            raise
        for item in map(_described, getattr(page, field)):
            found.setdefault(item[identity], item)
        if not page.next_cursor or page.next_cursor in cursors:
            return list(found.values())
        cursors.append(page.next_cursor)
    raise WhorlError(f"the list goes on past {_MOST_PAGES:,} pages")


def _described(item: Any) -> dict[str, Any]:
    fields = item.model_dump(mode="json", by_alias=True, exclude_none=True)
    kept = {name: value for name, value in fields.items() if name in _KEPT}
    return {"name": item.name, "description": item.description or ""} | kept
