"""The sending half of a client's connection."""

import asyncio
import json
from typing import Any

import msgspec

_BACKLOG = 1 << 20


class ClientWriter:
    """Writes JSON lines to a client without waiting, and tells when the client has fallen behind."""

    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self._writer = writer

    @property
    def is_behind(self) -> bool:
        return self._writer.transport.get_write_buffer_size() > _BACKLOG

    async def drained(self) -> None:
        await self._writer.drain()

    def send(self, message: dict[str, Any]) -> None:
        try:
            line = msgspec.json.encode(message)
        except UnicodeEncodeError:  # a path or an error that quotes stray bytes
            line = json.dumps(msgspec.to_builtins(message)).encode()
        self._write(line)

    def send_entry(self, session: str, line: bytes) -> None:
        """Send an entry that is JSON already."""
        self._write(b'{"session":%b,"entry":%b}' % (msgspec.json.encode(session), line.rstrip()))

    def close(self) -> None:
        self._writer.close()

    def _write(self, line: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(line + b"\n")
