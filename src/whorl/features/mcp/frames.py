"""What the host and a bridge say to each other, a line of JSON at a time."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, Literal

from msgspec import Struct

from whorl.core.mcp_servers import Server

LONGEST = 1 << 28


class Setup(Struct, frozen=True):
    """The first line. A program's command, environment and directory are exactly those to start it with."""

    name: str
    server: Server
    env: dict[str, str]
    """The session's, for its proxies and certificates."""
    secrets: list[str]
    tokens: str
    """The folder of the OAuth store."""
    files: str
    """The folder for the images and files that tools return."""

    def __repr__(self) -> str:
        return f"Plan({self.name!r}, ...)"


class Request(Struct, frozen=True):
    """Something to ask of a server."""

    action: Literal["tools", "resources", "templates", "prompts", "call", "read", "prompt"]
    """The first four list things. The others take the `name` of a tool, a resource or a prompt."""
    name: str = ""
    arguments: dict[str, Any] = {}
    only_reads: bool = False
    """Refuse to call a tool unless the server marks it as read-only."""


class Ask(Struct, frozen=True, tag=True):
    id: int
    request: Request


class Elicit(Struct, frozen=True, tag=True):
    """The server asks the user something. The host sends an `Answer` with this id."""

    id: int
    params: dict[str, Any]


class Cancel(Struct, frozen=True, tag=True):
    """From the host, it gives up an `Ask`. From a bridge, it gives up an `Elicit`."""

    id: int


class Answer(Struct, frozen=True, tag=True):
    """The id 0 answers the plan."""

    id: int
    value: Any = None
    error: str | None = None


class Running(Struct, frozen=True, tag=True):
    pid: int
    """Of the server, which leads a process session."""


class Lost(Struct, frozen=True, tag=True):
    """The last line."""

    reason: str


FromBridge = Answer | Elicit | Cancel | Running | Lost


async def whole_lines(reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    """Yield lines until the input ends, without a last one that was cut short."""
    async for line in reader:
        if line.endswith(b"\n"):
            yield line
