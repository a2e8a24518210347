"""The client of front ends that have an event loop, and many requests in flight."""

import asyncio
import contextlib
import socket

from whorl.client.blocking import BlockingClient
from whorl.client.connection import Client, Disconnected, ShutDown
from whorl.core.errors import UsageError, WhorlError
from whorl.core.home import Home
from whorl.core.stubs import Json
from whorl.core.tasks import TaskSet, stop

_LONGEST_LINE = 1 << 30


class AsyncioClient(Client):
    """It connects on first use, and at once after a crash. After a shutdown it waits to be used.

    `on_message` also hears the daemon's `closing`, and the events `reconnecting` and `reconnected`.
    """

    def __init__(self, home: Home) -> None:
        super().__init__()
        self.is_shut_down = False
        self._dialer = BlockingClient(home)
        self._writer: asyncio.StreamWriter | None = None
        self._waiting: dict[int, asyncio.Future[Json | WhorlError]] = {}
        self._connecting = asyncio.Lock()
        self._tasks = TaskSet()
        self._was_lost = False

    async def connect(self) -> None:
        async with self._connecting:
            await super().connect()
            if self._was_lost:
                self._was_lost = False
                self.on_message({"event": {"type": "reconnected"}})

    async def close(self) -> None:
        await stop(*self._tasks)

    def _is_connected(self) -> bool:
        return self._writer is not None

    async def _open(self) -> None:
        self._dialer.accepts_outdated_daemon = self.accepts_outdated_daemon
        loop = asyncio.get_running_loop()
        self._dialer.on_message = lambda message: loop.call_soon_threadsafe(self.on_message, message)
        await asyncio.to_thread(self._dialer.dial)
        self.daemons_limits = self._dialer.daemons_limits
        connection = socket.socket(fileno=self._dialer.detach())
        reader, self._writer = await asyncio.open_unix_connection(sock=connection, limit=_LONGEST_LINE)
        self.is_shut_down = False
        self._tasks.start(self._listen(reader, self._writer))

    def _write(self, line: bytes) -> None:
        assert self._writer
        self._writer.write(line)

    async def _answer(self, request_id: int) -> Json:
        self._waiting[request_id] = asyncio.get_running_loop().create_future()
        answer = await self._waiting[request_id]
        if isinstance(answer, WhorlError):
            raise answer
        return answer

    def _settle(self, request_id: int, answer: Json | WhorlError) -> None:
        waiting = self._waiting.pop(request_id, None)
        if waiting and not waiting.done():
            waiting.set_result(answer)

    async def _listen(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ending: WhorlError = Disconnected()
        try:
            with contextlib.suppress(OSError):
                async for line in reader:
                    match self._decode(line) if line.endswith(b"\n") else {}:
                        case {"id": None, "error": error}:  # what was sent would end the next connection too
                            ending = UsageError(error["message"])
                        case {"id": request_id} as answer:
                            self._settle(request_id, answer)
        except ShutDown as shut_down:
            ending = shut_down
            self.is_shut_down = True
            self.on_message({"closing": str(shut_down)})
        finally:
            writer.close()
            self._writer = None
            self._was_lost = True
            for request_id in list(self._waiting):
                self._settle(request_id, ending)
        if not self.is_shut_down:
            self.on_message({"event": {"type": "reconnecting"}})
            self._tasks.start(self._reconnect())

    async def _reconnect(self) -> None:
        try:
            await self.connect()
        except WhorlError as error:
            self.on_message({"event": {"type": "status", "text": str(error)}})
