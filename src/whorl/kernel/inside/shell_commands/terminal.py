"""A terminal for one job, so that a cell can type into it."""

import os
import sys
import termios
import threading
import time

from whorl.core import processes
from whorl.core.errors import WhorlError
from whorl.core.interpreter import python_command

_SIZE = (50, 200)
_LONGEST_LINE = 4095 if sys.platform == "linux" else 1023
_TIME_TO_READ = 5.0
_LOCAL_MODES = 3
"""Where `termios.tcgetattr` has the flags for echo and line editing."""
_LEADER = python_command("whorl.kernel.terminal_leader", site=False)
"""Made on import, before a cell or the overlay changes the import path."""


class Terminal:
    def __init__(self) -> None:
        self.descriptor, self._programs_end = os.openpty()
        self._lock = threading.Lock()
        self._is_closed = False
        os.set_blocking(self.descriptor, False)
        termios.tcsetwinsize(self._programs_end, _SIZE)
        modes = termios.tcgetattr(self._programs_end)
        modes[_LOCAL_MODES] &= ~termios.ECHO  # or `wait_for` would match what was typed
        termios.tcsetattr(self._programs_end, termios.TCSANOW, modes)

    def start(self, arguments: list[str], options: processes.Options) -> processes.BlockingProcess:
        """Start a program on this terminal, and return once Ctrl+C would reach it."""
        end = self._programs_end
        started, starting = os.pipe()
        options = options | {"stdin": end, "stdout": end, "stderr": end, "pass_fds": [starting]}
        with open(started, "rb") as word:
            try:
                leader = [*_LEADER, str(os.getpid()), str(starting), *arguments]
                process = processes.start_blocking(leader, **options)
            except BaseException:
                self.close()
                raise
            finally:
                os.close(end)
                os.close(starting)
            word.read(1)
        return process

    def type(self, text: str) -> None:
        """Type text, with the CR that the Enter key sends for each line end."""
        keys = text.replace("\r\n", "\n").replace("\n", "\r").encode()
        with self._lock:
            if self._is_closed:
                raise WhorlError("Nothing was sent, as the job has just ended.")
            reads_lines = termios.tcgetattr(self.descriptor)[_LOCAL_MODES] & termios.ICANON
            if reads_lines and max(map(len, keys.split(b"\r"))) > _LONGEST_LINE:
                raise WhorlError(
                    f"Nothing was sent, as a terminal drops what a line has beyond {_LONGEST_LINE:,} bytes. "
                    "Put the text in a file, and run the command with < FILE."
                )
            self._write(keys)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            os.close(self.descriptor)

    def _write(self, keys: bytes) -> None:
        sent = 0
        give_up = time.monotonic() + _TIME_TO_READ
        while sent < len(keys):
            try:
                sent += os.write(self.descriptor, keys[sent : sent + 1024])
                give_up = time.monotonic() + _TIME_TO_READ
            except BlockingIOError:
                if time.monotonic() > give_up:
                    raise WhorlError(
                        f"The job stopped reading after {sent:,} of {len(keys):,} bytes."
                    ) from None
                time.sleep(0.01)
