"""The process of one shell command. Every command of a cell or a gate starts here."""

import contextlib
import os
import re
import selectors
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from whorl.core import processes
from whorl.kernel.inside.shell_commands.stopping import stop
from whorl.kernel.inside.shell_commands.terminal import Terminal
from whorl.kernel.spool import drain

_LONGEST_ARGUMENT = 30_000
_TIMED_OUT = 124
_FIRST_CD = re.compile(r"""\s*cd +(["']?)([^\n;&|"']+?)\1 *(?:&&|;|\n)""")

variables_for_folder: list[Callable[[str], Mapping[str, str]]] = []
"""Features' hooks, which get the folder that a command works in and return environment variables for it."""


def shell_path() -> str:
    """Return the shell that runs commands: bash, unless the system has none."""
    return shutil.which("bash") or shutil.which("bash", path=os.defpath) or "/bin/sh"


class ShellProcess:
    """A shell that leads a process group, and writes to a pipe or to a terminal of its own."""

    def __init__(
        self, command: str, timeout: float | None, cwd: Any, env: Mapping[str, str], tty: bool
    ) -> None:
        self.timed_out = False
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._script = None
        arguments = [shell_path(), "-c", command]
        if len(command) > _LONGEST_ARGUMENT:
            self._script = tempfile.NamedTemporaryFile(suffix=".sh")  # noqa: SIM115 (`exit_code` closes it)
            self._script.write(os.fsencode(command))
            self._script.flush()
            arguments[1:] = [self._script.name]
        options = processes.Options(
            cwd=None if cwd is None else os.path.expanduser(cwd),
            env={**os.environ, **env},
        )
        self.terminal = Terminal() if tty else None
        if self.terminal:
            self._process = self.terminal.start(arguments, options)
            self._output = self.terminal.descriptor
        else:
            options |= {"stdout": processes.PIPE, "stderr": processes.STDOUT, "leads": "group"}
            # Only for reading, or the supervisor would pause the opening.
            with open(os.devnull, "rb", buffering=0) as nothing:
                options["stdin"] = nothing
                self._process = processes.start_blocking(arguments, **options)
            assert self._process.stdout
            self._output = self._process.stdout.fileno()
        self.pid = self._process.pid

    def collect(self, record: Callable[[bytes], None]) -> None:
        """Record output until the shell exits, which may be long before its pipe closes."""
        exited = _exit_descriptor(self._process)
        with selectors.DefaultSelector() if self.terminal else selectors.PollSelector() as selector:
            selector.register(self._output, selectors.EVENT_READ)
            selector.register(exited, selectors.EVENT_READ)
            while exited not in (ready := [key.fd for key, _ in selector.select(self._time_left())]):
                if not ready:
                    continue
                if data := self._read():
                    record(data)
                elif data is not None:
                    selector.unregister(self._output)
        os.close(exited)
        # A terminal does not tell how much it holds, but nothing is left to write to it.
        for data in iter(lambda: self._read() or b"", b"") if self.terminal else drain(self._output):
            record(data)

    def exit_code(self) -> int:
        """Wait for the shell, and return its exit code as a shell would report it."""
        code = self._process.wait()
        if self._script:
            self._script.close()
        if self.timed_out:
            return _TIMED_OUT
        return 128 - code if code < 0 else code

    def later_output(self) -> Iterator[bytes]:
        """Yield the output of what the shell left running, and then close the pipe or the terminal."""
        if self.terminal:
            self.terminal.close()
        elif self._process.stdout:
            with self._process.stdout:
                yield from iter(lambda: self._read() or b"", b"")

    def _read(self) -> bytes | None:
        """Return some output, which is empty at its end. Return None if there is none just now."""
        try:
            return os.read(self._output, 1 << 16)
        except BlockingIOError:
            return None
        except OSError:  # how a terminal reports its end
            return b""

    def _time_left(self) -> float | None:
        """Return how long to wait for output. Once the time is up, start to stop the command."""
        if self._deadline is not None and time.monotonic() >= self._deadline:
            self._deadline = None
            self.timed_out = True
            threading.Thread(target=stop, args=[[self.pid]], daemon=True).start()
        return None if self._deadline is None else min(self._deadline - time.monotonic(), 3600)


def added_variables(command: str, cwd: Any, given: Mapping[str, str]) -> dict[str, str]:
    """Return the `given` variables, and those that features add for the folder that a command works in."""
    entered = _FIRST_CD.match(command)
    places = [os.fsdecode(cwd or ""), entered[2] if entered else ""]
    variables: dict[str, str] = {}
    if folder := os.path.join(*map(os.path.expanduser, places)):
        for hook in variables_for_folder:
            variables |= hook(folder)
    return variables | {name: str(value) for name, value in given.items()}


def _exit_descriptor(process: processes.BlockingProcess) -> int:
    """Return a descriptor that becomes readable when the process exits."""
    with contextlib.suppress(AttributeError, OSError):
        return os.pidfd_open(process.pid)  # noqa: TID251
    readable, writable = os.pipe()

    def watch() -> None:
        process.wait()
        os.write(writable, b".")
        os.close(writable)

    threading.Thread(target=watch, daemon=True).start()
    return readable
