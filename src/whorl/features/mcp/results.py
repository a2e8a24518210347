"""Turning the SDK's results into plain values for a cell."""

import base64
import hashlib
import mimetypes
from pathlib import Path
from typing import Any

from mcp import types

from whorl.core import files
from whorl.core.errors import WhorlError


def value(result: types.CallToolResult, folder: Path) -> Any:
    """Return a tool's result as plain data. Raises `WhorlError` if the tool says that it failed."""
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    if result.is_error:
        raise WhorlError("\n".join(texts) or str(result.structured_content or "It gave no reason."))
    if len(texts) == len(result.content):
        return "\n".join(texts) if result.structured_content is None else result.structured_content
    blocks = [_block(block, folder) for block in result.content]
    structured = result.structured_content
    return blocks if structured is None else [*blocks, {"type": "structured", "value": structured}]


def resource(result: types.ReadResourceResult, folder: Path) -> Any:
    """Return a resource's text, or a list of dicts if it has bytes or several parts."""
    match result.contents:
        case [types.TextResourceContents(text=text)]:
            return text
    return [_block(part, folder) for part in result.contents]


def messages(result: types.GetPromptResult, folder: Path) -> list[dict[str, Any]]:
    """Return a prompt's messages, each as its block with a `role`."""
    return [{"role": message.role, **_block(message.content, folder)} for message in result.messages]


def _block(content: types.ContentBlock | types.ResourceContents, folder: Path) -> dict[str, Any]:
    """Return a block as a dict. Bytes go to a file, or a printed screenshot would fill the context."""
    block = content.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"meta", "annotations"})
    block |= block.pop("resource", {})
    encoded = block.pop("data", None) or block.pop("blob", None)
    if encoded is not None:
        data = base64.b64decode(encoded)
        suffix = mimetypes.guess_extension(block.get("mimeType", "")) or ""
        path = folder / f"{hashlib.sha256(data).hexdigest()[:16]}{suffix}"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        files.replace(path, data, durable=False)
        block["path"] = str(path)
    return block
