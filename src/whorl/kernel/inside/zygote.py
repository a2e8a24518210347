"""The zygote: builds a shell once, forks a kernel for each request, supervises them and cleans up.

It has no threads, which is what makes forking it safe.
"""

import contextlib
import gc
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable

from whorl.core import processes
from whorl.core.interpreter import python_command
from whorl.kernel import frames
from whorl.kernel.frames import ZYGOTE_RECORD
from whorl.kernel.supervision import standalone, supervisor
from whorl.kernel.supervision.supervisor import Supervisor

RunKernel = Callable[[list[int]], None]
"""Turns a fork of the zygote into a kernel, given its three descriptors."""


class Server:
    def __init__(self, host: socket.socket, run_kernel: RunKernel) -> None:
        self._host, self._run_kernel = host, run_kernel
        self._kernels: set[int] = set()
        self._supervised: dict[Supervisor, int] = {}
        """The pid of each supervisor's kernel."""
        self._woken, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def run(self) -> None:
        with contextlib.suppress(OSError, EOFError):
            while True:
                self._step()
        # The host is gone. A kernel that is stuck in C code cannot notice that by itself.
        for pid in self._kernels:
            processes.kill_session(pid)
        standalone.leave_behind(list(self._supervised))

    def _step(self) -> None:
        ready = supervisor.poll(self._supervised, [self._host.fileno(), self._woken])
        if self._host.fileno() in ready:  # first, so that a kernel's first write finds its recorder
            self._serve_host()
            return
        if self._woken in ready:
            os.read(self._woken, 4096)
            self._reap()
        for supervising, pid in list(self._supervised.items()):
            supervising.serve(ready)
            if supervising.has_ended:
                del self._supervised[supervising]
                if pid not in self._supervised.values():
                    self._host.sendall(ZYGOTE_RECORD.pack(frames.ALL_ENDED, pid, 0))

    def _serve_host(self) -> None:
        record, descriptors, _, _ = socket.recv_fds(self._host, ZYGOTE_RECORD.size, 3)
        if not record:
            raise EOFError
        kind, pid, _ = ZYGOTE_RECORD.unpack(record)
        if kind == frames.FORK:
            pid = self._fork(descriptors)
            if pid:
                self._kernels.add(pid)
            self._host.sendall(ZYGOTE_RECORD.pack(frames.FORKED, pid, 0))
        elif kind == frames.WATCH:
            self._kernels.add(pid)
        elif kind == frames.FORGET:
            self._kernels.discard(pid)
        elif kind == frames.SUPERVISE:
            supervisor.adopt_orphans()
            self._supervised[Supervisor(*descriptors)] = pid
        elif kind == frames.RECORD:
            self._record(pid, descriptors)

    def _record(self, pid: int, descriptors: list[int]) -> None:
        for supervising, kernel in reversed(self._supervised.items()):
            if kernel == pid:
                supervising.start_recorder(*descriptors)
                return
        for descriptor in descriptors:  # its processes have ended already
            os.close(descriptor)

    def _fork(self, descriptors: list[int]) -> int:
        """Fork a kernel, and return its pid, or 0 if the system refuses."""
        try:
            pid = os.fork()
        except OSError:
            pid = -1
        if pid == 0:
            try:
                os.setsid()
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for descriptor in (self._host.fileno(), self._woken, self._wake):
                    os.close(descriptor)
                while self._supervised:
                    self._supervised.popitem()[0].close()
                self._run_kernel(descriptors)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        for descriptor in descriptors:
            os.close(descriptor)
        return max(pid, 0)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return
                if pid in self._kernels:  # and not a command's orphan
                    self._kernels.remove(pid)
                    processes.kill_session(pid)
                    code = os.waitstatus_to_exitcode(status)
                    self._host.sendall(ZYGOTE_RECORD.pack(frames.EXITED, pid, code))


def main() -> None:
    mode, host = sys.argv[1], socket.socket(fileno=int(sys.argv[2]))
    host.set_inheritable(False)
    Server(host, _prepare_for_forks(sys.argv[3:]) if mode == "fork" else _exec_kernel).run()
    os._exit(0)


def _prepare_for_forks(preloads: list[str]) -> RunKernel:
    """Import and build all that kernels share, and return what runs a kernel in a fork."""
    gc.disable()
    from whorl.kernel.inside import serve

    shell = serve.prepare(preloads)
    # With no collection first, which would take a tenth of the start to free a few hundred objects.
    gc.freeze()  # or the collector's bookkeeping would unshare these pages in every kernel
    return lambda descriptors: serve.run(shell, descriptors[0], descriptors[1], descriptors[2])


def _exec_kernel(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.set_inheritable(descriptor, True)
    command = python_command("whorl.kernel.inside.serve", *map(str, descriptors))
    os.execv(command[0], command)
