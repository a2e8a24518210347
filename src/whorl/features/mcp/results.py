"""From the SDK's results to plain values for a cell."""

import base64
import hashlib
import mimetypes
from pathlib import Path
from typing import Any

from mcp import types

from whorl.core import files
from whorl.core.errors import WhorlError


def tool(found: types.Tool) -> dict[str, Any]:
    described = {
        "name": found.name,
        "description": found.description or "",
        "inputSchema": found.input_schema,
    }
    return described | ({"outputSchema": found.output_schema} if found.output_schema else {})


def value(result: types.CallToolResult, folder: Path) -> Any:
    """Raises `WhorlError` if the tool says that it failed."""
    texts = [each.text for each in result.content if isinstance(each, types.TextContent)]
    if result.is_error:
        raise WhorlError("\n".join(texts) or str(result.structured_content or "It gave no reason."))
    if len(texts) == len(result.content):
        return "\n".join(texts) if result.structured_content is None else result.structured_content
    blocks = [_block(each, folder) for each in result.content]
    structured = result.structured_content
    return blocks if structured is None else [*blocks, {"type": "structured", "value": structured}]


def _block(content: types.ContentBlock, folder: Path) -> dict[str, Any]:
    """Bytes go to a file, or printing a screenshot would fill the context with base64."""
    block = content.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"meta", "annotations"})
    block |= block.pop("resource", {})
    if (encoded := block.pop("data", None) or block.pop("blob", None)) is not None:
        data, suffix = base64.b64decode(encoded), mimetypes.guess_extension(block.get("mimeType", "")) or ""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        files.replace(
            path := folder / f"{hashlib.sha256(data).hexdigest()[:16]}{suffix}", data, durable=False
        )
        block["path"] = str(path)
    return block
