"""The client of `whorl -p` and the subcommands. It blocks, since asyncio would double their start-up."""

from __future__ import annotations

import _socket
import contextlib
import os
import time

from whorl.client import launch, methods
from whorl.client.address import GENERATION, PROTOCOL, Address
from whorl.client.connection import Client, Disconnected, ShutDown
from whorl.client.session_handle import SessionHandle
from whorl.core import process_limits
from whorl.core.errors import UsageError, WhorlError
from whorl.core.home import Home
from whorl.core.stubs import Json, Request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Coroutine, Iterator
    from typing import Any, TypeVar

    from whorl.client.connection import Listener

    R = TypeVar("R")

_PATIENCE = 60.0
_MOST_STARTS = 3
_OUTDATED = "The daemon is from before an upgrade, and hands over once its cells and jobs have ended."


def run(work: Coroutine[Any, Any, R]) -> R:
    """Run a coroutine that awaits only a `BlockingClient`. It never suspends, so it needs no event loop."""
    try:
        work.send(None)
    except StopIteration as end:
        result: R = end.value
        return result
    raise RuntimeError("The coroutine awaited something that needs an event loop.")


def ask(home: Home, request: Request[R]) -> R:
    """Make one request that is safe to repeat, on a connection of its own."""
    with contextlib.closing(BlockingClient(home)) as client:
        return run(client.ask(request))


@contextlib.contextmanager
def session(
    home: Home, on_message: Listener, detailed: bool = False, items: bool = True
) -> Iterator[SessionHandle]:
    """Give a handle to `run`. If its session ends with this client, leaving waits until it has."""
    client = BlockingClient(home)
    handle = SessionHandle(client, on_message, detailed, items)

    async def resume() -> None:
        try:
            await handle.resume()
        except UsageError as error:  # whose exit code would say that no work had begun
            raise WhorlError(f"The daemon restarted, and the session cannot go on. {error}") from None

    client.on_connect = resume
    try:
        yield handle
    finally:
        with contextlib.closing(client), contextlib.suppress(ShutDown):
            if handle.is_one_shot:
                run(_end_session(client, handle))


async def _end_session(client: BlockingClient, handle: SessionHandle) -> None:
    """Return once a one-shot session has ended, even if the daemon restarts. This starts no daemon."""
    request: Request[object] = methods.close()
    while True:
        with contextlib.suppress(Disconnected):
            await client.call(request)
            return
        if not (client.dial(start=False) and os.path.exists(handle.log)):
            return
        request = methods.stop(handle.reopening())


class BlockingClient(Client):
    """A client that reads only while it waits for an answer."""

    def __init__(self, home: Home) -> None:
        super().__init__()
        self.address = Address(home)
        self._home = home
        self._socket: _socket.socket | None = None
        self._received = bytearray()
        self._is_first = True

    def dial(self, start: bool = True, patience: float = _PATIENCE) -> bool:
        """Make a new connection, and start the daemon if need be. Without `start`, return whether it runs."""
        deadline = time.monotonic() + patience
        starts = 0
        while time.monotonic() < deadline:
            self.close()
            self._socket = self.address.connect()
            if self._socket:
                self._socket.settimeout(max(deadline - time.monotonic(), 0.01))
                with contextlib.suppress(Disconnected, ShutDown, FileNotFoundError, TimeoutError):
                    if run(self._greet(self._socket, upgrade=start and self._is_first)):
                        return True
            elif not start and not self.address.is_taken():
                return False
            elif starts == _MOST_STARTS:
                raise WhorlError(f"Whorl's daemon cannot start; see {self._home.trace}.")
            elif start and launch.start(self._home):
                starts += 1
                continue
            time.sleep(0.005)
        self.close()
        raise WhorlError("Whorl's daemon does not answer. `whorl doctor --fix` can restart it.")

    def _receive(self) -> Json:
        searched = 0
        while self._received.find(b"\n", searched) < 0:
            searched = len(self._received)
            with contextlib.suppress(ConnectionError):
                self._received += self._socket.recv(1 << 18) if self._socket else b""
            if len(self._received) == searched:
                self.close()
                raise Disconnected
        end = self._received.index(b"\n", searched)
        line = self._received[:end]
        del self._received[: end + 1]
        try:
            return self._decode(line)
        except ShutDown:
            self.close()
            raise

    def detach(self) -> int:
        """Give up the connection, and return its descriptor."""
        assert self._socket
        descriptor = self._socket.detach()
        self.close()
        return descriptor

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None
        self._received.clear()

    def _is_connected(self) -> bool:
        return self._socket is not None

    async def _open(self) -> None:
        self.dial()

    def _write(self, line: bytes) -> None:
        assert self._socket
        with contextlib.suppress(ConnectionError):  # the reason, if it gave one, is there to be read
            self._socket.sendall(line)

    async def _answer(self, request_id: int) -> Json:
        while True:
            message = self._receive()
            if message.get("id", 0) in (request_id, None):
                return message

    async def _greet(self, connection: _socket.socket, upgrade: bool) -> bool:
        """Say hello, and return whether the daemon stays. With `upgrade`, ask for this build and limits.

        Only a new client asks, or two old ones would hand a daemon to and fro.
        """
        build = (launch.build(), launch.daemon_command()) if upgrade else (None, None)
        try:
            greeting = await self.call(methods.hello(self.address.token(), PROTOCOL, *build))
        except UsageError as error:
            raise WhorlError(f"{error} `whorl doctor --fix` can restart the daemon.") from None
        self._is_first = False
        self.daemons_limits = greeting.get("limits")
        is_outdated = greeting.get("generation", 0) < GENERATION
        if upgrade and is_outdated and not (greeting["ending"] or self.accepts_outdated_daemon):
            self._wait_for_handover()
        connection.settimeout(None)
        if upgrade and not greeting["ending"] and self._would_start_a_better_daemon():
            greeting = await self.call(methods.make_way(process_limits.current()))
        return not greeting["ending"]

    def _wait_for_handover(self) -> None:
        """Raise `Disconnected` when the daemon hangs up, which it does as it hands over."""
        self.on_message({"event": {"type": "status", "text": f"{_OUTDATED} Waiting for that."}})
        try:
            self._receive()
        except TimeoutError:
            self.close()
            advice = "Try again then, or end them with `whorl stop` or `whorl shutdown --force`."
            raise WhorlError(f"{_OUTDATED} {advice}") from None

    def _would_start_a_better_daemon(self) -> bool:
        """Return whether this process has a higher limit or priority than the daemon, and no lower one."""
        own = process_limits.current()
        daemons = self.daemons_limits or {}
        return bool(process_limits.shortfall(daemons, own)) and not process_limits.shortfall(own, daemons)
