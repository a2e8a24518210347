"""The client's end. It imports only the standard library, because every command pays for its start."""

from __future__ import annotations

import _socket
import contextlib
import json
import time

from whorl.client import launch
from whorl.client.address import PROTOCOL, Address
from whorl.core import process_limits
from whorl.core.errors import ERROR_CAUSES, UsageError, WhorlError
from whorl.core.home import Home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Listener = Callable[[dict[str, Any]], None]

_PATIENCE = 60.0
_MOST_STARTS = 3


class Disconnected(WhorlError):
    """The daemon died or handed over. The request may or may not have been carried out."""

    def __init__(self, message: str = "The connection to Whorl's daemon was lost.") -> None:
        super().__init__(message)


class ShutDown(WhorlError):
    """Somebody ended the daemon on purpose."""


def error_of(error: dict[str, str]) -> WhorlError:
    general = UsageError if error["kind"] == "usage" else WhorlError
    return ERROR_CAUSES.get(error.get("cause", ""), general)(error["message"])


class Client:
    def __init__(self, home: Home, on_event: Listener = lambda _: None) -> None:
        self.address = Address(home)
        self._home, self._on_event = home, on_event
        self._socket: _socket.socket | None = None
        self._last_id = 0
        self._received = bytearray()
        self._is_first = True
        self._daemons_limits: dict[str, list[int]] | None = None

    def connect(self, start: bool = True, patience: float = _PATIENCE) -> bool:
        """Starts the daemon if need be. Without `start`, returns whether there is one."""
        deadline, starts = time.monotonic() + patience, 0
        while time.monotonic() < deadline:
            self.close()
            self._socket = self.address.connect()
            if self._socket:
                with contextlib.suppress(Disconnected, ShutDown, FileNotFoundError, TimeoutError):
                    if self._greet(upgrade=start and self._is_first, timeout=deadline - time.monotonic()):
                        self._is_first = False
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

    def call(self, method: str, **params: Any) -> Any:
        """Once. Events that arrive before the answer go to `on_event`."""
        self.tell(method, **params)
        while (message := self.receive()).get("id", 0) not in (self._last_id, None):
            pass
        if error := message.get("error"):
            raise error_of(error)
        return message["result"]

    def tell(self, method: str, **params: Any) -> None:
        """Send a request, and ignore its answer."""
        self._last_id += 1
        request = self.encode(self._last_id, method, params)
        with contextlib.suppress(ConnectionError):  # the reason, if it gave one, is there to be read
            self._connected().sendall(request)

    def encode(self, number: int, method: str, params: dict[str, Any]) -> bytes:
        """Return a request's line. An older daemon that has yet to hand over is sent no `limits`."""
        if "opening" in params and self._daemons_limits is None:
            opening = {name: value for name, value in params["opening"].items() if name != "limits"}
            params = params | {"opening": opening}
        return json.dumps({"id": number, "method": method, "params": params}).encode() + b"\n"

    def ask(self, method: str, **params: Any) -> Any:
        """For a request that does no harm if it is carried out twice: it is repeated after a crash."""
        while True:
            if self._socket is None:
                self.connect()
            with contextlib.suppress(Disconnected):
                return self.call(method, **params)

    def receive(self) -> dict[str, Any]:
        """The next message. An event goes to `on_event` too."""
        connection, searched = self._connected(), 0
        while (end := self._received.find(b"\n", searched)) < 0:
            searched, data = len(self._received), b""
            with contextlib.suppress(ConnectionError):
                data = connection.recv(1 << 18)
            if not data:
                self.close()
                raise Disconnected
            self._received += data
        message: dict[str, Any] = json.loads(self._received[:end].decode(errors="replace"))
        del self._received[: end + 1]
        if "closing" in message:
            self.close()
            raise ShutDown(message["closing"])
        if "id" not in message:
            self._on_event(message)
        return message

    def detach(self) -> int:
        """The greeted connection's descriptor, for a caller that will speak on it itself."""
        descriptor, self._socket = self._connected().detach(), None
        return descriptor

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None
        self._received.clear()

    def _connected(self) -> _socket.socket:
        if self._socket is None:
            raise Disconnected
        return self._socket

    def _greet(self, upgrade: bool, timeout: float) -> bool:
        """Only a new client asks for its own build, or two old ones would hand a daemon to and fro."""
        build = {"build": launch.build(), "command": launch.daemon_command()} if upgrade else {}
        self._connected().settimeout(max(timeout, 0.01))
        token = self.address.token()
        try:
            greeting = self.call("hello", token=token, protocol=PROTOCOL, **build)
        except UsageError as error:
            raise WhorlError(f"{error} `whorl doctor --fix` can restart the daemon.") from None
        self._connected().settimeout(None)
        self._daemons_limits = greeting.get("limits")
        is_ending = greeting["ending"]
        if upgrade and not is_ending and self._would_start_a_better_daemon():
            self._is_first = False  # since the daemon may hang up before it answers
            is_ending = self.call("make_way", limits=process_limits.current())["ending"]
        if is_ending:
            self._is_first = False
        return not is_ending

    def _would_start_a_better_daemon(self) -> bool:
        """Return whether this process has a higher limit or priority than the daemon, and no lower one."""
        own, daemons = process_limits.current(), self._daemons_limits or {}
        return bool(process_limits.shortfall(daemons, own)) and not process_limits.shortfall(own, daemons)
