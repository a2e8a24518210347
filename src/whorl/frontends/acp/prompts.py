"""From an editor's prompt to a message and its attachments."""

import base64
import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

from acp import schema

from whorl.core.errors import UsageError
from whorl.core.home import Home
from whorl.core.text import scrub


@contextlib.contextmanager
def message(blocks: Sequence[Any], home: Home, cwd: str) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """The text names each resource where the user mentioned it. The copies last as long as the block."""
    pieces, attachments = list[str](), list[dict[str, Any]]()
    with contextlib.ExitStack() as copies:

        def attach(data: bytes, label: str) -> None:
            home.incoming.mkdir(mode=0o700, exist_ok=True)
            file = copies.enter_context(tempfile.NamedTemporaryFile(dir=home.incoming))
            file.write(data)
            file.flush()
            attachments.append({"path": file.name, "label": label, "temporary": True})

        for block in blocks:
            match block:
                case schema.TextContentBlock():
                    pieces.append(block.text)
                case schema.ImageContentBlock():
                    attach(_bytes(block.data), _label(block.uri, cwd) if block.uri else "that I pasted")
                case schema.ResourceContentBlock():
                    pieces.append(label := _label(block.uri, cwd))
                    if os.path.isfile(path := _path(block.uri)):
                        attachments.append({"path": path, "label": label})
                case schema.EmbeddedResourceContentBlock(resource=resource):
                    pieces.append(label := _label(resource.uri, cwd))
                    if isinstance(resource, schema.TextResourceContents):
                        attach(scrub(resource.text).encode(), label)
                    else:
                        attach(_bytes(resource.blob), label)
                case _:
                    raise UsageError(f"Whorl takes text, images and resources, and no {block.type}.")
        yield _joined(pieces), attachments


def _joined(pieces: Sequence[str]) -> str:
    """Some editors send the spaces around a mention, and some do not."""
    text = ""
    for piece in pieces:
        is_apart = (
            not text or text[-1].isspace() or text[-1] in "([" or re.match(r"\s|[.,;:?!)\]]+(\s|$)|$", piece)
        )
        text += piece if is_apart else f" {piece}"
    return text


def _path(uri: str) -> str:
    with contextlib.suppress(ValueError):
        if (parts := urlsplit(uri)).scheme == "file" and parts.netloc in ("", "localhost"):
            return unquote(parts.path)
    return ""


def _label(uri: str, cwd: str) -> str:
    """A file's path, with the lines that were selected."""
    return _path(uri).removeprefix(f"{cwd}/") + "".join(uri.partition("#")[1:]) if _path(uri) else uri


def _bytes(encoded: str) -> bytes:
    try:
        return base64.b64decode(encoded)
    except ValueError:
        raise UsageError("An image or resource of the prompt is not in base64.") from None
