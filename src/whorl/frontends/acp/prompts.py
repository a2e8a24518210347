"""Turning an editor's prompt into a message and its attachments."""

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
from whorl.core.stubs import Json
from whorl.core.text import encodable


@contextlib.contextmanager
def message(blocks: Sequence[Any], home: Home, cwd: str) -> Iterator[tuple[str, list[Json]]]:
    """Yield the text, which names each resource, and the attachments. Their files last until the exit."""
    pieces: list[str] = []
    attachments: list[Json] = []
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
                    label = _label(block.uri, cwd)
                    pieces.append(label)
                    if os.path.isfile(_path(block.uri)):
                        attachments.append({"path": _path(block.uri), "label": label})
                case schema.EmbeddedResourceContentBlock(resource=resource):
                    label = _label(resource.uri, cwd)
                    pieces.append(label)
                    if isinstance(resource, schema.TextResourceContents):
                        attach(encodable(resource.text).encode(), label)
                    else:
                        attach(_bytes(resource.blob), label)
                case _:
                    raise UsageError(f"Whorl takes text, images and resources, and no {block.type}.")
        yield _joined(pieces), attachments


def _joined(pieces: Sequence[str]) -> str:
    """Join texts and mentions, adding the spaces between them that some editors leave out."""
    text = ""
    for piece in pieces:
        needs_no_space = not text or text[-1].isspace() or text[-1] in "(["
        text += piece if needs_no_space or re.match(r"\s|[.,;:?!)\]]+(\s|$)|$", piece) else f" {piece}"
    return text


def _path(uri: str) -> str:
    with contextlib.suppress(ValueError):
        parts = urlsplit(uri)
        if parts.scheme == "file" and parts.netloc in ("", "localhost"):
            return unquote(parts.path)
    return ""


def _label(uri: str, cwd: str) -> str:
    """Return a file's path with the lines that were selected, or any other URI as it is."""
    return _path(uri).removeprefix(f"{cwd}/") + "".join(uri.partition("#")[1:]) if _path(uri) else uri


def _bytes(encoded: str) -> bytes:
    try:
        return base64.b64decode(encoded)
    except ValueError:
        raise UsageError("An image or resource of the prompt is not in base64.") from None
