"""The daemon's end of its channel to the keeper. If the keeper dies, the daemon starts another."""

import asyncio
import contextlib
import json
import os
import socket
from typing import Any

import msgspec

from whorl.client import launch
from whorl.core import processes
from whorl.server.host.open_request import OpenRequest

_RESTART_PAUSE = 0.2


class KeeperChannel:
    """Has the keeper hold the request that loads each live session, with its environment and keys."""

    def __init__(self, listener: int, lock: int) -> None:
        self._descriptors = (listener, lock)
        self._kept: dict[str, Any] = {}

    async def connect(self, channel: socket.socket) -> None:
        self._reader, self._writer = await asyncio.open_connection(sock=channel, limit=1 << 30)
        with contextlib.suppress(ValueError, OSError):
            self._kept = json.loads(await self._reader.readline())
        self._send(pid=os.getpid())

    def kept(self, session: str) -> OpenRequest | None:
        try:
            # Field by field, since another version may have written it, and the environment may not be UTF-8.
            kept = self._kept[session]
            return OpenRequest(**{name: kept[name] for name in OpenRequest.__struct_fields__ if name in kept})
        except (KeyError, TypeError):
            return None

    def keep(self, session: str, request: OpenRequest) -> None:
        self._kept[session] = msgspec.structs.asdict(request)
        self._send(id=session, value=self._kept[session])

    def forget(self, session: str) -> None:
        if self._kept.pop(session, None):
            self._send(id=session, value=None)

    async def announce_exit(self, successor: list[str] | None) -> None:
        """Tell the keeper which daemon to start next, or that it is to start none."""
        if successor:
            self._send(command=successor)
        else:
            self._send(done=True)
        with contextlib.suppress(OSError):
            self._writer.transport.set_write_buffer_limits(0)
            await self._writer.drain()

    async def watch(self) -> None:
        """Start a new keeper whenever the present one dies."""
        while True:
            with contextlib.suppress(OSError):
                await self._reader.read()
            self._writer.close()
            ours, theirs = socket.socketpair()
            with theirs:
                self._process = processes.start_blocking(
                    launch.keeper_command(*self._descriptors, theirs.fileno()),
                    pass_fds=[*self._descriptors, theirs.fileno()],
                )
            self._reader, self._writer = await asyncio.open_connection(sock=ours)
            self._send(pid=os.getpid())
            for session, value in self._kept.items():
                self._send(id=session, value=value)
            await asyncio.sleep(_RESTART_PAUSE)  # in case a keeper cannot start

    def _send(self, **message: Any) -> None:
        if not self._writer.is_closing():
            self._writer.write(json.dumps(message).encode() + b"\n")
