"""A connection to the daemon for front ends that have an event loop, and many requests in flight."""

import asyncio
import contextlib
import itertools
import json
import socket
from collections.abc import Awaitable, Callable
from typing import Any

from whorl.client.connection import Client, Disconnected, ShutDown, error_of
from whorl.core.errors import UsageError, WhorlError
from whorl.core.home import Home
from whorl.core.tasks import stop

Message = dict[str, Any]

_LONGEST_LINE = 1 << 30


class Link:
    """It connects on first use, and again after a crash. After a shutdown it waits to be used."""

    def __init__(
        self,
        home: Home,
        on_message: Callable[[Message], None] = lambda _: None,
        on_return: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`on_return` may `call`. Other requests wait until it has put things back."""
        self.is_shut_down = False
        self._client, self._on_message, self._on_return = Client(home), on_message, on_return
        self._writer: asyncio.StreamWriter | None = None
        self._ids, self._waiting = itertools.count(2), dict[int, asyncio.Future[Message | WhorlError]]()
        self._connecting = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    async def connect(self) -> None:
        async with self._connecting:
            while self._writer is None:
                await asyncio.to_thread(self._client.connect)
                connection = socket.socket(fileno=self._client.detach())
                reader, self._writer = await asyncio.open_unix_connection(
                    sock=connection, limit=_LONGEST_LINE
                )
                self.is_shut_down = False
                self._run(self._listen(reader, self._writer))
                with contextlib.suppress(Disconnected):
                    await (self._on_return() if self._on_return else asyncio.sleep(0))

    async def call(self, method: str, **params: Any) -> Any:
        """Once, on the connection as it is."""
        if self._writer is None:
            raise Disconnected
        self._waiting[number := next(self._ids)] = answer = asyncio.get_running_loop().create_future()
        self._writer.write(self._client.encode(number, method, params))
        if isinstance(message := await answer, WhorlError):
            raise message
        if error := message.get("error"):
            raise error_of(error)
        return message["result"]

    async def ask(self, method: str, **params: Any) -> Any:
        """For a request that does no harm if it is carried out twice: it is repeated after a crash."""
        while True:
            await self.connect()
            with contextlib.suppress(Disconnected):
                return await self.call(method, **params)

    async def close(self) -> None:
        await stop(*self._tasks)

    def _run(self, work: Any) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _listen(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ending: WhorlError = Disconnected()
        try:
            with contextlib.suppress(OSError):
                while (line := await reader.readline()).endswith(b"\n"):
                    message = json.loads(line.decode(errors="replace"))
                    if "closing" in message:
                        self.is_shut_down, ending = True, ShutDown(message["closing"])
                        self._on_message(message)
                        break
                    if "id" not in message:
                        self._on_message(message)
                    elif message["id"] is None:  # what was sent would end the next connection too
                        ending = UsageError(message["error"]["message"])
                    elif (answer := self._waiting.pop(message["id"], None)) and not answer.done():
                        answer.set_result(message)
        finally:
            writer.close()
            self._writer, waiting, self._waiting = None, self._waiting, {}
            for answer in (each for each in waiting.values() if not each.done()):
                answer.set_result(ending)
        if not self.is_shut_down:
            self._on_message({"event": {"type": "reconnecting"}})
            self._run(self._come_back())

    async def _come_back(self) -> None:
        try:
            await self.connect()
        except WhorlError as error:
            self._on_message({"event": {"type": "status", "text": str(error)}})
