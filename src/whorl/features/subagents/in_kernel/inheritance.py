"""Forking a kernel in the middle of a cell, to be a sub-agent's."""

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
from whorl.kernel.inside.shell_commands import jobs as commands
from whorl.kernel.inside.state import state
from whorl.kernel.inside.values import snapshot
from whorl.kernel.inside.values.surroundings import baseline

T = TypeVar("T")

_one_at_a_time = threading.Lock()


def fork(hand_over: Callable[[], T], as_mould: bool = False) -> T:
    """`hand_over` tells the host to take the lines that the fork has sent it.

    A mould is no kernel. It keeps the state of this moment, and forks or saves it when the host asks.
    """
    sys.stdout.flush()
    with _one_at_a_time, state.uninterrupted():
        if not _split(link.copy_side(), as_mould):
            raise WhorlError(
                "The kernel could not be forked. Pass what the child needs in variables= instead."
            )
        return hand_over()


def _split(side: int, as_mould: bool) -> bool:
    """Whether a fork has sent its lines on `side`, which this closes."""
    done, doing = os.pipe()
    with open(done, "rb") as report:
        try:
            if (middle := os.fork()) == 0:
                report.close()
                _detach(side, doing, as_mould)
        finally:
            os.close(side)
            os.close(doing)
        succeeded = report.read(1)
    with contextlib.suppress(ChildProcessError):  # a cell may have set SIGCHLD to be ignored
        os.waitpid(middle, 0)
    return bool(succeeded)


def _detach(side: int, doing: int, as_mould: bool) -> NoReturn:
    """Twice removed and in a session of its own, it neither dies with its parent nor waits to be reaped."""
    global _one_at_a_time
    try:
        if os.fork() == 0:
            os.setsid()
            _one_at_a_time = threading.Lock()
            (host_channel, channel), (host_side, own_side) = socket.socketpair(), socket.socketpair()
            host_pipe, pipe = os.pipe()
            with socket.socket(fileno=side) as parents_side, host_channel, host_side:
                socket.send_fds(parents_side, [b"."], [host_channel.fileno(), host_side.fileno(), host_pipe])
            os.close(host_pipe)
            os.write(doing, b".")
            os.close(doing)
            if as_mould:
                channel.close()
                os.close(pipe)
                _mould(own_side)
            else:
                _serve(channel.detach(), own_side.detach(), pipe)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _mould(side: socket.socket) -> None:
    os.register_at_fork(after_in_child=side.close)
    with contextlib.suppress(OSError):
        while True:
            request, descriptors, _, _ = socket.recv_fds(side, 1, 2)
            if descriptors:
                _save(*descriptors)
            elif not (request and _split(os.dup(side.fileno()), as_mould=False)):
                return


def _save(output: int, line: int) -> None:
    """Write a snapshot from which a sub-agent can start if the mould is lost. The host checks the file."""
    (patience,) = struct.unpack("d", os.read(line, struct.calcsize("d")))
    state.as_of = 0  # it has the effects of none of the sub-agent's cells
    snapshot.stranded.clear()
    baseline.start_in(os.getcwd())  # or the restore would leave the sub-agent's own directory
    with contextlib.suppress(WhorlError):
        snapshot.take(output, line, patience)


def _serve(channel: int, side: int, pipe: int) -> None:
    """On top of the parent's cell, which never goes on here."""

    asyncio._set_running_loop(None)
    state.reset()
    link.fail_waiting("Your parent started this call, and only it gets the result.")
    commands.jobs.clear()
    snapshot.stranded.clear()
    serve.run(Shell.instance(), channel, side, pipe, is_inherited=True)
