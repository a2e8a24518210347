"""Supervising without the zygote: a program that is not a kernel, or processes that outlive Whorl."""

import contextlib
import os
import select
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from whorl.core.interpreter import python_command
from whorl.kernel.supervision import listener, supervisor
from whorl.kernel.supervision.libc import process_descriptor
from whorl.kernel.supervision.policy import Policy
from whorl.kernel.supervision.supervisor import Supervisor

_PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


def fork(policies: Sequence[Policy]) -> Callable[[], None]:
    """Go on in a child, while this process supervises it and ends as it does.

    The child calls the result once it is confined, to have its calls paused.
    """
    enforcers = supervisor.load_enforcers(policies)
    ours, theirs = socket.socketpair()
    supervisor.adopt_orphans()
    child = os.fork()
    if child:
        theirs.close()
        _supervise(child, ours, policies)
    ours.close()
    return lambda: supervisor.begin(enforcers, theirs.fileno())


def _supervise(child: int, connection: socket.socket, policies: Sequence[Policy]) -> NoReturn:
    for number in _PASSED_ON:
        signal.signal(number, lambda received, _: os.kill(child, received))
    _close_standard_streams()
    taken = listener.take(connection)
    supervisors = [] if taken is None else [Supervisor(*supervisor.descriptors_for(taken, policies))]
    _serve(supervisors, until=process_descriptor(child))
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    leave_behind(supervisors)
    _exit_as(code)


def leave_behind(supervisors: list[Supervisor]) -> None:
    """Start a small process that supervises the programs which have detached themselves.

    With nobody at its listener, such a program could never write a file again.
    """
    descriptors: list[int] = []
    for supervised in supervisors:
        if supervised.recorder:
            supervised.recorder.lose_host()
        hang_up = select.poll()
        hang_up.register(supervised.descriptors[0], 0)
        if not (hang_up.poll(0) or supervised.has_ended):
            descriptors += supervised.descriptors
    if not descriptors or os.fork():
        return
    try:
        os.setsid()
        _close_standard_streams()
        for descriptor in descriptors:
            os.set_inheritable(descriptor, True)
        os.execv(sys.executable, python_command(__name__, *map(str, descriptors), site=False))
    finally:
        os._exit(1)


def main() -> None:
    numbers = list(map(int, sys.argv[1:]))
    _serve([Supervisor(*numbers[first : first + 3]) for first in range(0, len(numbers), 3)])


def _serve(supervisors: list[Supervisor], until: int | None = None) -> None:
    """Supervise until the descriptor `until` is ready, or else until no process is left."""
    while living := [supervised for supervised in supervisors if not supervised.has_ended]:
        ready = supervisor.poll(living, [] if until is None else [until])
        for supervised in living:
            supervised.serve(ready)
        if until in ready:
            return


def _close_standard_streams() -> None:
    """Point them at /dev/null, since a reader of the output waits for every writer to close it."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nothing, stream)


def _exit_as(code: int) -> NoReturn:
    if code < 0:
        with contextlib.suppress(OSError, ValueError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)
