"""Making connections for a paused process, without holding up its supervisor."""

import contextlib
import errno
import os
import select
import socket
from collections.abc import Callable, Collection
from typing import NamedTuple

from whorl.kernel.supervision import processes
from whorl.kernel.supervision.enforcer import Enforcer
from whorl.kernel.supervision.libc import repeating_timer
from whorl.kernel.supervision.listener import Paused, finish, release
from whorl.kernel.supervision.seccomp import number_of
from whorl.safety.network import sockets
from whorl.safety.network.questions import REFUSED

CONNECT = number_of(42, 203)
INTERNET = (socket.AF_INET, socket.AF_INET6)

_INTERRUPTED = 512
"""Linux's `ERESTARTSYS`: the signal is handled, and then the call starts again or fails with `EINTR`."""
_SIGNAL_CHECK_SECONDS = 0.1
"""Seconds between looks at a process that waits for a connection. Linux holds its signals back meanwhile."""


class Call(NamedTuple):
    listener: int
    paused: Paused

    def allow(self) -> None:
        release(self.listener, self.paused.id)

    def end(self, error: int = 0) -> None:
        finish(self.listener, self.paused.id, error=error)

    def attempt(self, step: Callable[[], None]) -> None:
        """Take a step towards the answer. If it fails, so does the call."""
        try:
            step()
        except OSError as error:
            self.end(error.errno or REFUSED)


class Wait(NamedTuple):
    sock: socket.socket
    events: int
    call: Call
    then: Callable[[], None]


class Connector(Enforcer):
    """The base of an enforcer that connects sockets itself."""

    def __init__(self) -> None:
        self._waits: dict[int, Wait] = {}
        self._timer: int | None = None

    def waits_for(self) -> dict[int, int]:
        wanted = {descriptor: wait.events for descriptor, wait in self._waits.items()}
        if wanted and self._timer is not None:
            wanted[self._timer] = select.POLLIN
        return wanted

    def serve(self, ready: Collection[int]) -> None:
        for wait in [self._waits.pop(descriptor) for descriptor in ready if descriptor != self._timer]:
            with wait.sock:
                wait.call.attempt(wait.then)
        if self._timer is not None and self._timer in ready:
            os.read(self._timer, 8)
            self._pass_on_signals()

    def close(self) -> None:
        while self._waits:
            self._waits.popitem()[1].sock.close()
        if self._timer is not None:
            os.close(self._timer)
            self._timer = None

    def _pass_on_signals(self) -> None:
        """Interrupt each wait for a connection whose thread has been sent a signal."""
        for descriptor, wait in list(self._waits.items()):
            with contextlib.suppress(OSError):  # the process has gone
                if wait.events == select.POLLOUT and processes.has_a_signal(wait.call.paused):
                    self._waits.pop(descriptor).sock.close()
                    wait.call.end(_INTERRUPTED)

    def connect(
        self, call: Call, protocol: str, address: bytes, loopback_port: int = 0, is_as_asked: bool = False
    ) -> None:
        """Connect the call's socket to `address`, or else to a port on loopback, and end the call."""
        sock = sockets.borrow(call.paused)
        if sock is None and is_as_asked:
            call.allow()
            return
        with sock or sockets.substitute(call.listener, call.paused, protocol) as sock:
            is_same_kind = (sock.type == socket.SOCK_STREAM) == protocol.startswith("TCP")
            if sock.family not in INTERNET or not is_same_kind:
                raise OSError(errno.EBADF, "The socket was replaced meanwhile")
            if loopback_port:
                address = sockets.loopback_address(sock, loopback_port)
            if sockets.start_connecting(sock, address):
                self._await_connection(call, socket.socket(fileno=os.dup(sock.fileno())), address)
            else:
                call.end()

    def _await_connection(self, call: Call, sock: socket.socket, address: bytes) -> None:
        def finish_connecting() -> None:
            sockets.start_connecting(sock, address)  # a second call reports how the first has ended
            call.end()

        if self._timer is None:
            self._timer = repeating_timer(_SIGNAL_CHECK_SECONDS)
        self._waits[sock.fileno()] = Wait(sock, select.POLLOUT, call, finish_connecting)
