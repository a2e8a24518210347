"""The kernel's end of its channel to the host."""

import contextlib
import itertools
import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from whorl.core import processes
from whorl.core.errors import WhorlError
from whorl.core.stubs import Request
from whorl.kernel import frames
from whorl.kernel.inside.state import state

R = TypeVar("R")


class Answer(Future[R]):
    number: int
    """The number of the call that this answers."""


class Link:
    def __init__(self) -> None:
        self._channel: socket.socket | None = None
        self._ids = itertools.count(1)

    @property
    def connected(self) -> bool:
        """False in a process that a cell has forked."""
        return self._channel is not None

    def connect(self, channel: int, side: int) -> frames.Start:
        """Take over the two sockets, and wait for the host's `Start`. `side` carries only descriptors."""
        self._channel, self._side = socket.socket(fileno=channel), socket.socket(fileno=side)
        self._channel.set_inheritable(False)
        self._side.set_inheritable(False)
        self._sending = threading.RLock()
        self._waiting: dict[int, Future[Any]] = {}
        start = self._receive()
        if not isinstance(start, frames.Start):
            os._exit(0)
        return start

    def listen(self, on_request: Callable[[frames.Execute | frames.Invoke], None]) -> None:
        """Read the host's frames in a thread, so that answers arrive whatever the cell is doing."""
        threading.Thread(target=self._listen, args=[on_request], name="whorl-link", daemon=True).start()

    def send(self, frame: frames.ToHost) -> None:
        if self._channel is None:
            raise WhorlError("Only the kernel's own process can reach the host, and this is a fork of it.")
        data = frames.encode(frame)
        with state.uninterrupted(), self._sending, contextlib.suppress(OSError):
            self._channel.sendall(data)

    def call(self, request: Request[R], blocking: bool = True) -> Answer[R]:
        """Start a host command, and return its future result."""
        answer = Answer[R]()
        answer.number = number = next(self._ids)
        self._waiting[number] = answer
        is_awaited = blocking and not state.in_background()
        try:
            self.send(frames.Call(number, request.name, request.arguments, is_awaited))
        except Exception:
            del self._waiting[number]
            raise
        return answer

    def tell(self, request: Request[object]) -> None:
        """Run a host command without waiting. The host starts commands in the order that they are sent."""
        if self.connected:
            self.send(frames.Call(0, request.name, request.arguments))

    def descriptors(self, count: int) -> list[int]:
        """Receive the descriptors that the host sent beside a request."""
        received = socket.recv_fds(self._side, 1, count)[1] if count else []
        for descriptor in received:
            os.set_inheritable(descriptor, False)
        return received

    def copy_side(self) -> int:
        """Return a copy of the side socket for a fork, which closes the original."""
        return os.dup(self._side.fileno())

    def fail_waiting(self, reason: str) -> None:
        """Fail all unanswered calls. This is for a fork, where no answer will ever come."""
        while self._waiting:
            self._waiting.popitem()[1].set_exception(WhorlError(reason))

    def disconnect(self) -> None:
        if self._channel:
            self._channel.close()
            self._side.close()
        self._channel = None

    def _listen(self, on_request: Callable[[frames.Execute | frames.Invoke], None]) -> None:
        while frame := self._receive():
            if isinstance(frame, frames.Execute | frames.Invoke):
                on_request(frame)
            elif isinstance(frame, frames.Answer) and frame.id in self._waiting:
                answer = self._waiting.pop(frame.id)
                if frame.error is None:
                    answer.set_result(frame.value)
                else:
                    answer.set_exception(WhorlError(frame.error))
        processes.kill_session(os.getpid())
        os._exit(0)

    def _receive(self) -> frames.ToKernel | None:
        """Return the next frame, or None once the host is gone."""
        try:
            (length,) = frames.LENGTH.unpack(self._read_exactly(frames.LENGTH.size))
            return frames.to_kernel.decode(self._read_exactly(length))
        except (OSError, EOFError):
            return None

    def _read_exactly(self, length: int) -> bytearray:
        assert self._channel
        data = bytearray()
        while len(data) < length:
            chunk = self._channel.recv(min(length - len(data), 1 << 20))
            if not chunk:
                raise EOFError
            data += chunk
        return data


link = Link()
os.register_at_fork(after_in_child=link.disconnect)
