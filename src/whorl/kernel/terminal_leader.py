"""The first process on a job's terminal. It runs the command, and ends all of it when the kernel ends.

A terminal needs a process session of its own, which killing the kernel's session does not reach.
"""

import contextlib
import fcntl
import os
import signal
import sys
import termios
import threading
import time

from whorl.core import processes

_SECONDS_BETWEEN_LOOKS = 0.1
_TIME_TO_TIDY_UP = 0.5


def main() -> None:
    """Take the kernel's pid, a descriptor to close once the command has started, and the command."""
    kernel, starting, *command = sys.argv[1:]
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # not ignored, which the command would inherit
    process = processes.start_blocking(command, stdin=None, leads="nothing")
    with contextlib.suppress(OSError):
        os.write(int(starting), b".")
    threading.Thread(target=_end_with, args=[int(kernel)], daemon=True).start()
    code = process.wait()
    _hang_up()
    os._exit(128 - code if code < 0 else code)


def _end_with(kernel: int) -> None:
    while os.getppid() == kernel:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    processes.kill_session(os.getpid())


def _hang_up() -> None:
    """End what the command left running, after a moment in which it can tidy up."""
    give_up = time.monotonic() + _TIME_TO_TIDY_UP
    while len(processes.session_members([os.getpid()])) > 1 and time.monotonic() < give_up:
        time.sleep(0.01)
    processes.kill_session(os.getpid())
