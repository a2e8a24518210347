"""The seccomp filter that pauses a kernel's calls that change files, and the listener that hears of them."""

import contextlib
import errno
import fcntl
import os
import select
import socket
import struct
import sys
from typing import NamedTuple

from whorl.kernel.sandbox import seccomp
from whorl.kernel.sandbox.system import call
from whorl.kernel.writes import calls

_IO_URING_SETUP = 425
_GET_NO_NEW_PRIVILEGES = 39
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE = _WAKE_ON_SAME_CORE = 1
_NOTIFICATION = struct.Struct("QIIiIQ6Q")


class Paused(NamedTuple):
    id: int
    pid: int
    number: int
    arguments: tuple[int, ...]


def install(line: int) -> bool:
    """Start pausing this process's calls, and send the listener on the socket `line`. False if it cannot.

    Only a confined process does so, since a filter would take `sudo` from any other.
    """
    with socket.socket(fileno=line) as host:
        if sys.platform != "linux" or not calls.BY_NUMBER:
            return False
        try:
            if not call("prctl", _GET_NO_NEW_PRIVILEGES, 0, 0, 0, 0):
                return False
            listener = seccomp.install(_rules(), listen=True)
        except OSError:
            return False
        with contextlib.suppress(OSError):  # from Linux 6.6
            fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_SAME_CORE)
        socket.send_fds(host, [b"."], [listener])
        os.close(listener)
    return True


def receive(listener: int) -> Paused | None:
    """The next paused call. None if a signal has ended it meanwhile."""
    buffer = bytearray(_NOTIFICATION.size)
    try:
        fcntl.ioctl(listener, _RECEIVE, buffer)
    except OSError:
        return None
    identity, pid, _, number, _, _, *arguments = _NOTIFICATION.unpack(buffer)
    return Paused(identity, pid, number, tuple(arguments))


def release(listener: int, identity: int) -> None:
    """Let a paused call go on, if its process still lives."""
    with contextlib.suppress(OSError):
        fcntl.ioctl(listener, _SEND, struct.pack("QqiI", identity, 0, 0, _CONTINUE))


def main() -> None:
    """Let every call at the given listeners go on, until the last of their processes has ended."""
    listeners = set(map(int, sys.argv[1:]))
    poll = select.poll()
    for listener in listeners:
        poll.register(listener, select.POLLIN)
    while listeners:
        for listener, events in poll.poll():
            if not events & select.POLLIN:
                listeners.remove(listener)
                poll.unregister(listener)
            elif paused := receive(listener):
                release(listener, paused.id)


def _rules() -> list[seccomp.Rule]:
    rules = [
        seccomp.Rule(number, seccomp.NOTIFY, described.flags, calls.WRITING_FLAGS)
        for number, described in calls.BY_NUMBER.items()
    ]
    # Its calls would pass unseen. Programs use ordinary ones where it is missing, as it is in Docker.
    return [*rules, seccomp.Rule(_IO_URING_SETUP, seccomp.fail_with(errno.ENOSYS))]
