"""Pickling in a fork of the kernel. The fork can outlive the kernel and the host, but not its deadline."""

import contextlib
import gc
import mmap
import os
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable

from whorl.core import process_limits
from whorl.kernel import saved
from whorl.kernel.inside import descriptors, memory, sizes
from whorl.kernel.inside.state import state
from whorl.kernel.inside.values.bundles import Abort
from whorl.kernel.inside.values.salvage import explain

STALLED = -signal.SIGALRM
"""The exit code of a fork that made no progress for too long."""
OVERDUE = 3
"""The exit code of a fork that made progress, but did not finish in time."""

_LONGEST_WAIT = 3600
_LONGEST_WORK = 600
_TIME_TO_DETACH = 10
_RECURSION_LIMIT = 15_000


class Watchdog:
    """Ends a fork that makes no progress. It uses SIGALRM, so that a deadlock in C code ends too."""

    def __init__(self, patience: float) -> None:
        scale = 1 + sizes.resident() / (500 << 20)
        self._patience = patience * scale
        self._allowed = _LONGEST_WORK * scale
        self._deadline: float | None = None
        self._blamed = mmap.mmap(-1, 1 << 16)

    def reset(self, *_: object) -> None:
        """Report progress. This ends the fork if the whole work has taken too long."""
        self._deadline = self._deadline or time.monotonic() + self._allowed
        if time.monotonic() > self._deadline:
            os._exit(OVERDUE)
        signal.setitimer(signal.ITIMER_REAL, self._patience)

    def blame(self, *names: str) -> None:
        """Tell the kernel which variables are to blame if the fork ends now."""
        self._blamed.seek(0)
        self._blamed.write("\n".join(names).encode()[: len(self._blamed) - 1] + b"\0")
        self.reset()

    def blamed(self) -> list[str]:
        """Return, in the kernel, the names that the fork last gave to `blame`."""
        return self._blamed[: self._blamed.find(b"\0", 0)].decode("utf-8", "ignore").splitlines()


def start(
    work: Callable[[Watchdog, bytes], None],
    output: int,
    control: int,
    patience: float,
    on_end: Callable[[int, list[str]], None] = lambda code, blamed: None,
) -> None:
    """Fork, and return once the fork has left the kernel's process session and released its descriptors.

    The fork does `work` when the host says so on `control`, with what the host sends next. `on_end` runs
    in the kernel before the host can hear of a failure. The caller still owns both descriptors.
    """
    watchdog = Watchdog(patience)
    detached, detaching = os.pipe()
    with state.uninterrupted(), open(detached, "rb", buffering=0) as report, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python warns of forking with threads
        try:
            pid = os.fork()
            if pid == 0:
                _run_fork(work, watchdog, output, control, detaching)
        finally:
            os.close(detaching)
        own_control = socket.socket(fileno=os.dup(control))
        threading.Thread(
            target=_reap, args=[pid, watchdog, own_control, on_end], name="whorl-fork", daemon=True
        ).start()
        if not descriptors.is_readable_within(report.fileno(), _TIME_TO_DETACH):
            os.kill(pid, signal.SIGKILL)


def _run_fork(
    work: Callable[[Watchdog, bytes], None], watchdog: Watchdog, output: int, control: int, detaching: int
) -> None:
    try:
        gc.disable()  # a finalizer would act on the kernel's files
        os.setsid()
        process_limits.lift_soft_limits()
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGALRM, signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        signal.alarm(2 * _LONGEST_WAIT)
        descriptors.release_all(keep=(output, control, detaching))
        os.write(detaching, b".")
        host = socket.socket(fileno=control)
        memory.raise_oom_score(1000)  # if memory runs out, this goes and the kernel stays
        message = b""
        with contextlib.suppress(OSError):
            if descriptors.is_readable_within(control, _LONGEST_WAIT):
                if host.recv(1) == saved.DROP:
                    return
                message = b"".join(iter(lambda: host.recv(1 << 20), b""))
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
        watchdog.reset()
        try:
            work(watchdog, message)
        except (Abort, Exception) as error:
            host.send((str(error) if isinstance(error, Abort) else explain(error)).encode())
        os.close(output)
        host.shutdown(socket.SHUT_RDWR)
    finally:
        os._exit(0)


def _reap(
    pid: int, watchdog: Watchdog, control: socket.socket, on_end: Callable[[int, list[str]], None]
) -> None:
    with control, contextlib.suppress(OSError):
        with contextlib.suppress(ChildProcessError):  # a cell's own `os.wait()` may have taken it
            _, status = os.waitpid(pid, 0)
            on_end(os.waitstatus_to_exitcode(status), watchdog.blamed())
        control.shutdown(socket.SHUT_RDWR)
