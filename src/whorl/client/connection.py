"""One client of the daemon: it makes requests, and connects again after a crash or a handover.

`Client` does no I/O, which is left to `BlockingClient` and `AsyncioClient`. Its methods are coroutines so
that both can share them, but only the second needs an event loop.
"""

from __future__ import annotations

import contextlib
import json
from abc import ABC, abstractmethod

from whorl.core.errors import ERROR_CAUSES, UsageError, WhorlError
from whorl.core.stubs import Json, Request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable
    from typing import TypeVar

    R = TypeVar("R")
    Listener = Callable[[Json], object]


class Disconnected(WhorlError):
    """The daemon died or handed over. The request may or may not have been carried out."""

    def __init__(self, message: str = "The connection to Whorl's daemon was lost.") -> None:
        super().__init__(message)


class ShutDown(WhorlError):
    """Somebody ended the daemon on purpose."""


class Client(ABC):
    def __init__(self) -> None:
        self.on_message: Listener = lambda _: None
        """Called with each message that is not an answer."""
        self.on_connect: Callable[[], Awaitable[None]] | None = None
        """Restores what the last connection had. It may `call`, and other requests wait for it."""
        self.accepts_outdated_daemon = True
        """If false, connecting waits until a daemon of an earlier `GENERATION` has handed over."""
        self.daemons_limits: dict[str, list[int]] | None = None
        self._last_id = 0

    async def connect(self) -> None:
        """Make sure that there is a connection, and start the daemon if need be."""
        while not self._is_connected():
            await self._open()
            with contextlib.suppress(Disconnected):
                if self.on_connect:
                    await self.on_connect()

    def tell(self, request: Request[object]) -> int:
        """Send a request without waiting for its answer, and return its id."""
        if not self._is_connected():
            raise Disconnected
        params = request.arguments
        if "opening" in params and self.daemons_limits is None:  # an older daemon would refuse `limits`
            opening = {name: value for name, value in params["opening"].items() if name != "limits"}
            params = params | {"opening": opening}
        self._last_id += 1
        line = json.dumps({"id": self._last_id, "method": request.name, "params": params})
        self._write(line.encode() + b"\n")
        return self._last_id

    async def call(self, request: Request[R]) -> R:
        """Make a request once, on the connection as it is, and return its result."""
        answer = await self._answer(self.tell(request))
        match answer.get("error"):
            case {"cause": cause, "message": message} if cause in ERROR_CAUSES:
                raise ERROR_CAUSES[cause](message)
            case {"kind": "usage", "message": message}:
                raise UsageError(message)
            case {"message": message}:
                raise WhorlError(message)
        result: R = answer["result"]
        return result

    async def ask(self, request: Request[R]) -> R:
        """Make a request, and repeat it after a crash. It must do no harm if it is carried out twice."""
        while True:
            await self.connect()
            with contextlib.suppress(Disconnected):
                return await self.call(request)

    async def listen(self) -> None:
        """Pass messages to `on_message` until the daemon is shut down, and then raise `ShutDown`."""
        while True:
            await self.connect()
            with contextlib.suppress(Disconnected):
                await self._answer(-1)  # which no request has

    def _decode(self, line: bytes | bytearray) -> Json:
        """Return the message in a line from the daemon. An event also goes to `on_message`."""
        message: Json = json.loads(line.decode(errors="replace"))
        if "closing" in message:
            raise ShutDown(message["closing"])
        if "id" not in message:
            self.on_message(message)
        return message

    @abstractmethod
    def _is_connected(self) -> bool: ...

    @abstractmethod
    async def _open(self) -> None:
        """Connect to the daemon and greet it."""

    @abstractmethod
    def _write(self, line: bytes) -> None: ...

    @abstractmethod
    async def _answer(self, request_id: int) -> Json:
        """Wait for the answer to a request, or raise what ended the connection."""
