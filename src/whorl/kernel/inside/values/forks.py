"""Pickling in a fork of the kernel, which outlives the kernel and the host but never its own deadline."""

import contextlib
import gc
import mmap
import os
import select
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable

from whorl.core import process_limits
from whorl.kernel import saved
from whorl.kernel.inside import descriptors, sizes
from whorl.kernel.inside.state import state
from whorl.kernel.inside.values.bundles import Abort
from whorl.kernel.inside.values.salvage import explain

STALLED = -signal.SIGALRM
OVERDUE = 3
"""Exit codes: it made no progress for too long; it made progress, but for too long."""

_LONGEST_WAIT = 3600
_LONGEST_WORK = 600
_TIME_TO_DETACH = 10
_DEEPEST = 15_000


class Pulse:
    """A fork's sign of life. Without one in time, SIGALRM ends it, even if it is deadlocked in C."""

    def __init__(self, patience: float) -> None:
        scale = 1 + sizes.resident() / (500 << 20)
        self._patience, self._allowed = patience * scale, _LONGEST_WORK * scale
        self._deadline: float | None = None
        self._shared = mmap.mmap(-1, 1 << 16)

    def beat(self, *_: object) -> None:
        self._deadline = self._deadline or time.monotonic() + self._allowed
        if time.monotonic() > self._deadline:
            os._exit(OVERDUE)
        signal.setitimer(signal.ITIMER_REAL, self._patience)

    def at(self, *names: str) -> None:
        """Tell the kernel which variables are to blame if the fork ends now."""
        self._shared.seek(0)
        self._shared.write("\n".join(names).encode()[: len(self._shared) - 1] + b"\0")
        self.beat()

    def blamed(self) -> list[str]:
        return self._shared[: self._shared.find(b"\0", 0)].decode("utf-8", "ignore").splitlines()


def start(
    work: Callable[[Pulse], None],
    output: int,
    line: int,
    patience: float,
    on_end: Callable[[int, list[str]], None] = lambda code, blamed: None,
) -> None:
    """Fork, and return once the fork is out of the kernel's process session and holds nothing of its.

    The fork does `work` when the host says so on `line`. `on_end` runs in the kernel before the host can
    hear of a failure. The caller still owns both descriptors.
    """
    pulse = Pulse(patience)
    detached, tell = os.pipe()
    with state.uninterrupted(), open(detached, "rb", buffering=0) as news, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python warns of forking with threads
        try:
            if (pid := os.fork()) == 0:
                _live(work, pulse, output, line, tell)
        finally:
            os.close(tell)
        held = socket.socket(fileno=os.dup(line))
        threading.Thread(
            target=_reap, args=[pid, pulse, held, on_end], name="whorl-fork", daemon=True
        ).start()
        if not _readable(news.fileno(), _TIME_TO_DETACH):
            os.kill(pid, signal.SIGKILL)


def _live(work: Callable[[Pulse], None], pulse: Pulse, output: int, line: int, tell: int) -> None:
    try:
        gc.disable()  # a finalizer would act on the kernel's files
        os.setsid()
        process_limits.lift_soft_limits()
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGALRM, signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        signal.alarm(2 * _LONGEST_WAIT)
        descriptors.release_all(keep=(output, line, tell))
        os.write(tell, b".")
        host = socket.socket(fileno=line)
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")  # if memory runs out, this goes and the kernel stays
        with contextlib.suppress(OSError):
            if _readable(line, _LONGEST_WAIT) and host.recv(1) == saved.DROP:
                return
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _DEEPEST))
        pulse.beat()
        try:
            work(pulse)
        except (Abort, Exception) as error:
            host.send((str(error) if isinstance(error, Abort) else explain(error)).encode())
        os.close(output)
        host.shutdown(socket.SHUT_RDWR)
    finally:
        os._exit(0)


def _reap(pid: int, pulse: Pulse, line: socket.socket, on_end: Callable[[int, list[str]], None]) -> None:
    with line, contextlib.suppress(OSError):
        with contextlib.suppress(ChildProcessError):  # a cell's own `os.wait()` may have taken it
            on_end(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), pulse.blamed())
        line.shutdown(socket.SHUT_RDWR)


def _readable(descriptor: int, seconds: float) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(seconds * 1000))
