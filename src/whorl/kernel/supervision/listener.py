"""The descriptor on which a supervisor hears of paused calls, and answers them."""

import contextlib
import fcntl
import os
import socket
import struct
import threading
from collections.abc import Iterable
from queue import SimpleQueue
from typing import NamedTuple

from whorl.kernel.supervision import seccomp

_SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0182101, 0x40182103, 0x40082104
_CONTINUE = _WAKE_ON_SAME_CORE = 1
_AT_THIS_NUMBER, _AS_RESULT = 1, 2


class Paused(NamedTuple):
    """A system call that waits for its supervisor."""

    id: int
    pid: int
    """Of the thread that made the call."""
    number: int
    arguments: tuple[int, ...]


def install(rules: Iterable[seccomp.Rule], connection: int) -> None:
    """Apply the rules to a process that has one thread, and send the listener on `connection`.

    A thread from before the filter sends it, since sending may be one of the paused calls. Raises `OSError`.
    """
    listeners: SimpleQueue[int | None] = SimpleQueue()

    def send() -> None:
        listener = listeners.get()
        if listener is not None:
            with socket.socket(fileno=os.dup(connection)) as supervisor:
                socket.send_fds(supervisor, [b"."], [listener])
            os.close(listener)

    listener = None
    sender = threading.Thread(target=send)
    sender.start()
    try:
        listener = seccomp.install(rules, listen=True)
        with contextlib.suppress(OSError):  # from Linux 6.6
            fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_SAME_CORE)
    finally:
        listeners.put(listener)
        sender.join()


def take(connection: socket.socket) -> int | None:
    """Return the listener that `install` has sent, or None if the process ended first."""
    try:
        descriptors = socket.recv_fds(connection, 1, 1)[1]
    except OSError:
        return None
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return descriptors[0] if descriptors else None


def release(listener: int, call_id: int) -> None:
    """Let a paused call go on, if its process still lives."""
    with contextlib.suppress(OSError):
        fcntl.ioctl(listener, _SEND, struct.pack("QqiI", call_id, 0, 0, _CONTINUE))


def finish(listener: int, call_id: int, result: int = 0, error: int = 0) -> None:
    """End a paused call without running it: with a result, or with an `errno`."""
    with contextlib.suppress(OSError):
        fcntl.ioctl(listener, _SEND, struct.pack("QqiI", call_id, result, -error, 0))


def finish_with_descriptor(listener: int, call_id: int, descriptor: int, flags: int) -> None:
    """End a paused `open` with a copy of this descriptor. `flags` may hold `O_CLOEXEC`."""
    request = struct.pack("QIIII", call_id, _AS_RESULT, descriptor, 0, flags & os.O_CLOEXEC)
    try:
        fcntl.ioctl(listener, _ADD_DESCRIPTOR, request)
    except OSError as error:
        finish(listener, call_id, error=error.errno or 0)


def replace_descriptor(listener: int, call_id: int, theirs: int, ours: int, flags: int) -> None:
    """Make a paused process's descriptor `theirs` a copy of `ours`. Raises `OSError`."""
    request = struct.pack("QIIII", call_id, _AT_THIS_NUMBER, ours, theirs, flags & os.O_CLOEXEC)
    fcntl.ioctl(listener, _ADD_DESCRIPTOR, request)
