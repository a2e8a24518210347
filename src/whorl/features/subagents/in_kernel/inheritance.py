"""Forking a kernel in the middle of a cell, so that a sub-agent starts with all its variables."""

import asyncio
import contextlib
import os
import socket
import struct
import sys
import threading
import traceback
from collections.abc import Callable
from typing import NoReturn, TypeVar

from whorl.core.errors import WhorlError
from whorl.kernel.inside import serve
from whorl.kernel.inside.cells.ipython import Shell
from whorl.kernel.inside.link import link
from whorl.kernel.inside.shell_commands import jobs
from whorl.kernel.inside.state import state
from whorl.kernel.inside.values import snapshot
from whorl.kernel.inside.values.surroundings import baseline

T = TypeVar("T")

_forking = threading.Lock()


def fork(hand_over: Callable[[], T], as_template: bool = False) -> T:
    """Fork this kernel, and return the result of `hand_over`, which tells the host to adopt the fork.

    A template runs no cells. It keeps the state of this moment, and forks or saves it when the host asks.
    """
    sys.stdout.flush()
    with _forking, state.uninterrupted():
        if not _fork_detached(link.copy_side(), as_template):
            raise WhorlError(
                "The kernel could not be forked. Pass what the child needs in variables= instead."
            )
        return hand_over()


def _fork_detached(side: int, as_template: bool) -> bool:
    """Fork, and return whether the fork has sent its connections on `side`, which this closes."""
    report_from, report_to = os.pipe()
    with open(report_from, "rb") as report:
        try:
            middle = os.fork()
            if middle == 0:
                report.close()
                _detach(side, report_to, as_template)
        finally:
            os.close(side)
            os.close(report_to)
        succeeded = report.read(1)
    with contextlib.suppress(ChildProcessError):  # a cell may have set SIGCHLD to be ignored
        os.waitpid(middle, 0)
    return bool(succeeded)


def _detach(side: int, report_to: int, as_template: bool) -> NoReturn:
    """Fork again into a new session, so that the new kernel outlives its parent and leaves no zombie."""
    global _forking
    try:
        if os.fork() == 0:
            os.setsid()
            _forking = threading.Lock()
            host_channel, channel = socket.socketpair()
            host_side, own_side = socket.socketpair()
            host_pipe, pipe = os.pipe()
            with socket.socket(fileno=side) as parents_side, host_channel, host_side:
                socket.send_fds(parents_side, [b"."], [host_channel.fileno(), host_side.fileno(), host_pipe])
            os.close(host_pipe)
            os.write(report_to, b".")
            os.close(report_to)
            if as_template:
                channel.close()
                os.close(pipe)
                _serve_as_template(own_side)
            else:
                _serve_as_kernel(channel.detach(), own_side.detach(), pipe)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _serve_as_template(side: socket.socket) -> None:
    """Save a snapshot or fork a kernel for each request, until the host hangs up."""
    os.register_at_fork(after_in_child=side.close)
    with contextlib.suppress(OSError):
        while True:
            request, descriptors, _, _ = socket.recv_fds(side, 1, 2)
            if descriptors:
                _save(*descriptors)
            elif not (request and _fork_detached(os.dup(side.fileno()), as_template=False)):
                return


def _save(output: int, control: int) -> None:
    """Write a snapshot from which a sub-agent can start if the template is lost. The host checks the file."""
    (patience,) = struct.unpack("d", os.read(control, struct.calcsize("d")))
    state.as_of = 0  # it has the effects of none of the sub-agent's cells
    snapshot.stranded.clear()
    baseline.start_in(os.getcwd())  # or the restore would leave the sub-agent's own directory
    with contextlib.suppress(WhorlError):
        snapshot.take(output, control, patience)


def _serve_as_kernel(channel: int, side: int, pipe: int) -> None:
    """Become a new kernel, on top of the stack of the parent's cell, which never goes on here."""

    asyncio._set_running_loop(None)
    state.reset()
    link.fail_waiting("Your parent started this call, and only it gets the result.")
    jobs.jobs.clear()
    jobs.running.clear()
    snapshot.stranded.clear()
    serve.run(Shell.instance(), channel, side, pipe, is_inherited=True)
