"""Running shell commands as jobs, each in a process group of its own."""

import contextlib
import os
import selectors
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Self

from whorl.core import processes
from whorl.core.text import as_shown, clip, encodable
from whorl.kernel import frames, stubs
from whorl.kernel.inside import reached, streams
from whorl.kernel.inside.functions.calling import Ready, checked, ready
from whorl.kernel.inside.functions.pending import Pending
from whorl.kernel.inside.link import link
from whorl.kernel.inside.shell_commands import failures
from whorl.kernel.inside.shell_commands.stopping import stop
from whorl.kernel.inside.state import state
from whorl.kernel.spool import Spool, drain

_LONGEST_ARGUMENT = 30_000
_JOBS_REMEMBERED = 100
_TIMED_OUT = 124
_OUTPUT_OF_A_FAILURE = 300


@dataclass(frozen=True, repr=False)
class BashResult(Ready):
    """A finished command. `output` holds stdout and stderr together."""

    exit_code: int
    output: str
    timed_out: bool = False

    def __getattribute__(self, name: str) -> Any:
        """Note what code reads of a failure, so that the model is told only the rest."""
        value = super().__getattribute__(name)
        failure = vars(self).get("_failure") if name in ("exit_code", "timed_out", "output") else None
        if failure:
            if name == "output":
                failure.last_output = ""
            elif value:
                failures.unread.pop(failure, None)
        return value

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_failure"}

    def __repr__(self) -> str:
        if sys._getframe(1).f_globals.get("__name__") == "reprlib":
            return "<bash() result>"  # `asyncio.run` describes its task's result, and shows that to nobody
        if self.exit_code == 0 and self.output.strip():
            return self.output.rstrip()
        reason = "timed out; " if self.timed_out else ""
        return f"{self.output.rstrip()}\n[{reason}exit code {self.exit_code}]".lstrip("\n")

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"A bash() result has .exit_code, .output and .timed_out, and no .{name}")


class Job(Pending[BashResult]):
    """A running command. `await job` gives its result."""

    def __init__(
        self,
        command: str,
        timeout: float | None,
        cwd: Any,
        env: Mapping[str, str] | None,
        echo: bool,
        label: str = "",
    ) -> None:
        """`label` is the command as the model wrote it, where that differs."""
        self._command = encodable(clip(" ".join((label or command).split()), 100))
        self._was_stopped = False
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._echo = echo
        self._timed_out = self._is_background = False
        self._spool = Spool(state.job_folder / f"job-{os.urandom(4).hex()}.txt")
        with state.uninterrupted():
            self._process, self._script = _launch(command, cwd, env)
            self.pid = self._process.pid
            super().__init__(f"bash({self._command!r})", Future())
            if state.cell is None:
                self._outlive_cell()
            threading.Thread(target=self._run_to_end, name=f"whorl-job-{self.pid}", daemon=True).start()
        reached.note_command(command, os.path.expanduser(os.fsdecode(cwd or os.curdir)))

    @checked
    def poll(self) -> BashResult | None:
        """The result, or None while the command runs."""
        return self._take() if self._future.done() else None

    @checked
    def tail(self, lines: int = 20) -> str:
        """The last lines of output so far."""
        return ready("\n".join(as_shown(self._spool.tail()).rstrip().split("\n")[-lines:]))

    @checked
    def kill(self) -> BashResult:
        """End the command and all that it started."""
        with self._waiting():
            self._was_stopped = self._was_stopped or not self._future.done()
            stop([self.pid])
            return self._take()

    def _take(self) -> BashResult:
        is_first = not self._taken
        result = super()._take()
        if is_first and not self._was_stopped and result.exit_code:
            last_output = encodable(self.tail(3)[-_OUTPUT_OF_A_FAILURE:])
            failure = failures.FailedCommand(self._command, result.exit_code, result.timed_out, last_output)
            vars(result)["_failure"] = failure
            failures.unread[failure] = None
        return result

    @classmethod
    def _abandon(cls, calls: Sequence[Self]) -> None:
        for job in calls:
            job._was_stopped = True
        # All at once, or the host would take the sum of their delays for a kernel that ignores it.
        stop([job.pid for job in calls])
        for job in calls:
            job._take()
            last = f" Its last output:\n{job.tail()[-2000:]}" if job._spool.size and not job._echo else ""
            state.notes.append(f"`{job._command}` was stopped.{last}")

    def _outlive_cell(self) -> None:
        self._is_background = True
        jobs[self.pid] = self
        ended = [pid for pid, job in jobs.items() if job._future.done()]
        for pid in ended[:-_JOBS_REMEMBERED]:
            del jobs[pid]
        link.tell(stubs.job_started(self.pid, self._command))
        if state.cell is not None:
            note = f"`{self._command}` runs on as bash.jobs[{self.pid}]; you will hear when it ends."
            state.notes.append(note)

    def _notice(self) -> str:
        result = self._future.result()
        how = "timed out" if result.timed_out else f"ended with exit code {result.exit_code}"
        last = f" Its last output:\n{self.tail()[-2000:]}" if self._spool.size else ""
        return f"The job `{self._command}` {how}.{last}"

    def _after_notice(self) -> None:
        if self._is_background:
            link.tell(stubs.job_ended(self.pid))

    def _run_to_end(self) -> None:
        """In the job's thread, read the output until the shell exits, and then set the result."""
        assert self._process.stdout
        with self._process.stdout as pipe:
            try:
                self._collect(pipe.fileno())
            finally:
                code = self._process.wait()
                self._spool.close()
                if self._script:
                    self._script.close()
                if self._timed_out:
                    code = _TIMED_OUT
                elif code < 0:  # as a shell reports a signal
                    code = 128 - code
                self._future.set_result(BashResult(code, self._spool.whole(), self._timed_out))
            # What the shell left running may print on, and must not die of a closed pipe.
            while data := os.read(pipe.fileno(), 1 << 16):
                if not link.connected:
                    break
                streams.write_background(data)

    def _collect(self, pipe: int) -> None:
        """Record output until the shell exits, which may be long before its pipe closes."""
        exited = _exit_descriptor(self._process)
        with selectors.PollSelector() as selector:
            selector.register(pipe, selectors.EVENT_READ)
            selector.register(exited, selectors.EVENT_READ)
            while True:
                left = None if self._deadline is None else min(self._deadline - time.monotonic(), 3600)
                if left is not None and left <= 0:
                    self._deadline = None
                    self._timed_out = True
                    threading.Thread(target=stop, args=[[self.pid]], daemon=True).start()
                    continue
                ready_now = [key.fd for key, _ in selector.select(left)]
                if exited in ready_now:
                    break
                if ready_now and not self._record(os.read(pipe, 1 << 16)):
                    selector.unregister(pipe)
        os.close(exited)
        for data in drain(pipe):
            self._record(data)

    def _record(self, data: bytes) -> bytes:
        if self._echo:
            streams.write(data)
            return data
        self._spool.write(data)
        if data and state.cell is not None and (self._waiters or self._cell == state.cell) and link.connected:
            link.send(frames.Live(data[-8192:]))
        return data


jobs: dict[int, Job] = {}
"""The commands that have outlived their cells, by pid."""


def shell_path() -> str:
    """Return the shell that runs commands: bash, unless the system has none."""
    return shutil.which("bash") or shutil.which("bash", path=os.defpath) or "/bin/sh"


def _launch(command: str, cwd: Any, env: Mapping[str, str] | None) -> tuple[processes.BlockingProcess, Any]:
    """Start a command. Return its process, and the file that holds it if it is too long for an argument."""
    shell = shell_path()
    script = None
    arguments = [shell, "-c", command]
    if len(command) > _LONGEST_ARGUMENT:
        script = tempfile.NamedTemporaryFile(suffix=".sh")  # noqa: SIM115 (the job closes it)
        script.write(os.fsencode(command))
        script.flush()
        arguments = [shell, script.name]
    process = processes.start_blocking(
        arguments,
        stdout=processes.PIPE,
        stderr=processes.STDOUT,
        cwd=None if cwd is None else os.path.expanduser(cwd),
        env=None if env is None else {**os.environ, **env},
        leads="group",
    )
    return process, script


def _exit_descriptor(process: processes.BlockingProcess) -> int:
    """Return a descriptor that becomes readable when the process exits."""
    with contextlib.suppress(AttributeError, OSError):
        return os.pidfd_open(process.pid)
    readable, writable = os.pipe()

    def watch() -> None:
        process.wait()
        os.write(writable, b".")
        os.close(writable)

    threading.Thread(target=watch, daemon=True).start()
    return readable


def run_attached(
    command: str,
    echo: bool,
    timeout: float | None = None,
    env: Mapping[str, str] | None = None,
    label: str = "",
) -> BashResult:
    """Run a command to its end without an event loop. With `echo`, it prints to the cell's output."""
    sys.stdout.flush()
    job = Job(command, timeout, None, env, echo, label)
    with job._waiting():
        return job._take()
