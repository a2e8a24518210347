"""The zygote: builds a shell once, forks a kernel for each request, and cleans up after them.

It has no threads, which is what makes forking it safe.
"""

import contextlib
import gc
import os
import select
import signal
import socket
import sys
import traceback
from collections.abc import Callable

from whorl.interpreter import python_command
from whorl.kernel.frames import EXITED, FORGET, FORK, FORKED, ZYGOTE_RECORD
from whorl.kernel.sweep import sweep

Become = Callable[[list[int]], None]


def main() -> None:
    mode, host = sys.argv[1], socket.socket(fileno=int(sys.argv[2]))
    host.set_inheritable(False)
    become = _prebuilt() if mode == "fork" else _fresh_process
    kernels: set[int] = set()
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    with contextlib.suppress(OSError):
        while True:
            ready = select.select([host.fileno(), woken], [], [])[0]
            if woken in ready:
                os.read(woken, 4096)
                _reap(host, kernels)
            if host.fileno() not in ready:
                continue
            record, descriptors, _, _ = socket.recv_fds(host, ZYGOTE_RECORD.size, 3)
            if not record:
                break
            kind, pid, _ = ZYGOTE_RECORD.unpack(record)
            if kind == FORK:
                pid = _fork(become, descriptors, ours=(host.fileno(), woken, wake))
            if kind == FORGET:
                kernels.discard(pid)
            elif pid:
                kernels.add(pid)
            if kind == FORK:
                host.sendall(ZYGOTE_RECORD.pack(FORKED, pid, 0))
    # The host is gone. A kernel that is stuck in C code cannot notice that by itself.
    for pid in kernels:
        sweep(pid)
    os._exit(0)


def _prebuilt() -> Become:
    gc.disable()
    from whorl.kernel.inside import serve

    shell = serve.prepare()
    # With no collection first, which would take a tenth of the start to free a few hundred objects.
    gc.freeze()  # or the collector's bookkeeping would unshare these pages in every kernel
    return lambda descriptors: serve.run(shell, descriptors[0], descriptors[1], descriptors[2])


def _fresh_process(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.set_inheritable(descriptor, True)
    command = python_command("whorl.kernel.inside.serve", *map(str, descriptors))
    os.execv(command[0], command)


def _fork(become: Become, descriptors: list[int], ours: tuple[int, ...]) -> int:
    """The kernel's pid, or 0 if the system refuses."""
    try:
        pid = os.fork()
    except OSError:
        pid = -1
    if pid == 0:
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for descriptor in ours:
                os.close(descriptor)
            become(descriptors)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    for descriptor in descriptors:
        os.close(descriptor)
    return max(pid, 0)


def _reap(host: socket.socket, kernels: set[int]) -> None:
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            pid, status = ended
            kernels.discard(pid)
            sweep(pid)
            host.sendall(ZYGOTE_RECORD.pack(EXITED, pid, os.waitstatus_to_exitcode(status)))
