"""Running shell commands as jobs, each in a process group of its own."""

import contextlib
import os
import re
import sys
import threading
import time
from collections.abc import Awaitable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NoReturn, Self

from whorl.core.errors import WhorlError
from whorl.core.text import as_shown, clip, decode_output, duration, encodable
from whorl.kernel import frames, stubs
from whorl.kernel.inside import reached, streams
from whorl.kernel.inside.functions.calling import Ready, checked, ready, wrong
from whorl.kernel.inside.functions.pending import NotAwaited, Pending
from whorl.kernel.inside.functions.waiting import Steps, Wait, awaited_or_not
from whorl.kernel.inside.link import link
from whorl.kernel.inside.shell_commands import failures
from whorl.kernel.inside.shell_commands.job_output import JobOutput
from whorl.kernel.inside.shell_commands.shell_process import ShellProcess, added_variables
from whorl.kernel.inside.shell_commands.stopping import stop
from whorl.kernel.inside.state import state
from whorl.kernel.inside.tool_use import ToolUse

_JOBS_REMEMBERED = 100
_OUTPUT_OF_A_FAILURE = 300
_OUTPUT_FOR_HOOKS = 30_000
_GLANCE = 2.0
"""Seconds that a cell waits for a job that it only shows."""
_METHODS = "tail(), poll(), wait(), wait_for(pattern), send(text) and kill()"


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

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))  # IPython would make a line of each state of a progress bar

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"A bash() result has .exit_code, .output and .timed_out, and no .{name}")


class Job(Pending[BashResult]):
    """A running command. `await job` gives its result, and `help(bash)` shows what else it can do."""

    def __init__(
        self,
        command: str,
        timeout: float | None,
        cwd: Any,
        env: Mapping[str, str] | None,
        echo: bool,
        label: str = "",
        tty: bool = False,
        use: ToolUse | None = None,
    ) -> None:
        """`label` is the command as the model wrote it, where that differs. `use` is for its hooks."""
        self._use = use if use and use.is_followed else None
        self._end_of_output = b""
        self._command = encodable(clip(" ".join((label or command).split()), 100))
        self._ends_with_ampersand = command.rstrip().endswith("&")
        self._was_stopped = self._was_stopped_by_user = self._is_background = self._lacks_enter = False
        self._began = time.monotonic()
        self._watchers = 0
        self._echo = echo
        self._output = JobOutput(state.job_folder / f"job-{os.urandom(4).hex()}.txt")
        variables = added_variables(label or command, cwd, env or {})
        with state.uninterrupted():
            self._process = ShellProcess(command, timeout, cwd, variables, tty)
            self.pid = self._process.pid
            super().__init__(f"bash({self._command!r})", Future())
            running[self.pid] = self
            if state.cell is None:
                self._outlive_cell()
            threading.Thread(target=self._run_to_end, name=f"whorl-job-{self.pid}", daemon=True).start()
        reached.note_command(command, os.path.expanduser(os.fsdecode(cwd or os.curdir)))

    @checked
    def poll(self) -> BashResult | None:
        """The result, or None while the command runs."""
        return self._take() if self._future.done() else None

    @checked
    def tail(self, lines: int | None = 20) -> str:
        """The last lines of output so far, or with None all of them."""
        if lines is not None and not (isinstance(lines, int) and lines > 0):
            raise wrong(self.tail, f"lines must be a positive whole number, not {lines!r}")
        return ready(self._output.last_lines(lines))

    @checked
    def wait(self, timeout: float | None = None) -> "Wait[BashResult] | BashResult":
        """`r = await job.wait(60)` gives the result. At the timeout it raises, and the job runs on."""
        check_timeout(self.wait, timeout)
        return awaited_or_not("job.wait(...)", self._watching(self._until_ended(timeout)))

    @checked
    def wait_for(
        self, pattern: str | re.Pattern[str], timeout: float | None = 60
    ) -> "Wait[re.Match[str]] | re.Match[str]":
        """`m = await job.wait_for(r"port (\\d+)")` gives the first match in the output after the last match.

        The pattern is a regular expression, or else plain text such as "(Pdb) ". `m.string[: m.start()]` is
        the output since the last match. It raises if the job ends, or after `timeout` seconds.
        """
        if not isinstance(getattr(pattern, "pattern", pattern), str):
            raise wrong(self.wait_for, "the pattern must be one string; join alternatives with |")
        check_timeout(self.wait_for, timeout)
        return awaited_or_not("job.wait_for(...)", self._watching(self._until_matched(pattern, timeout)))

    @checked
    def send(self, text: str | None) -> Any:
        """Type into a job that has `tty=True`: "\\n" is Enter, "\\x03" Ctrl+C and "\\x04" Ctrl+D."""
        if text is None:  # asyncio's way to run a coroutine
            return super().send(None)
        if not isinstance(text, str):
            raise wrong(self.send, f"the text must be a string, not {type(text).__name__}")
        if self._future.done():
            raise WhorlError(f"Nothing was sent, as the job {self._ending()}.{self._last_output()}")
        if self._process.terminal is None:
            advice = f"Call {self._name()}.kill(), and start it again with bash(command, tty=True)."
            raise WhorlError(f"`{self._command}` has no terminal to type into. {advice}")
        self._process.terminal.type(text)
        self._lacks_enter = text[-1:].isprintable()
        return ready(None)

    @checked
    def kill(self) -> BashResult:
        """End the command and all that it started."""
        with self._waiting():
            self._was_stopped = self._was_stopped or not self._future.done()
            stop([self.pid])
            return self._take()

    def __repr__(self) -> str:
        return f"<job {self.pid}, `{self._command}`: {self._ending() if self._future.done() else 'running'}>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("exit_code", "output", "timed_out"):
            self._not_a_value()
        raise NotAwaited(f"A job has {_METHODS}, and no .{name}. For its result, add await before it.")

    def _not_a_value(self, *_: object) -> NoReturn:
        advice = f"add await before it, or see its output so far with print({self._name()}.tail())"
        raise NotAwaited(f"{self._label} is a job, and not its result: {advice}")

    __str__ = __format__ = __iter__ = __len__ = __getitem__ = __contains__ = _not_a_value

    def _as_last_value(self, is_named: bool) -> Awaitable[Any]:
        """A server or a prompt never ends, so a cell that only shows its job must not wait long."""
        if is_named or self._is_background or self._process.terminal:
            return Wait(self._label, self._watching(self._glance()))
        return self

    def _glance(self) -> Steps[Any]:
        give_up = time.monotonic() + _GLANCE
        while not self._future.done():
            if time.monotonic() > give_up:
                return self
            yield
        return self._take()

    def _watching(self, steps: Steps[Any]) -> Steps[Any]:
        """Show the user the job's output while these steps are taken."""
        self._watchers += 1
        try:
            return (yield from steps)
        finally:
            self._watchers -= 1

    def _until_ended(self, timeout: float | None) -> Steps[BashResult]:
        began = time.monotonic()
        while not self._future.done():
            if timeout is not None and time.monotonic() - began > timeout:
                raise self._still_running(f"It did not end in {duration(timeout)}")
            yield
        return self._take()

    def _until_matched(self, pattern: str | re.Pattern[str], timeout: float | None) -> Steps[re.Match[str]]:
        began = time.monotonic()
        search = self._output.searcher(pattern)
        while True:
            has_ended = self._future.done()
            is_late = timeout is not None and time.monotonic() - began > timeout
            if match := search(has_ended or is_late):
                return match
            if has_ended:
                raise self._ended_early(pattern)
            if timeout is not None and is_late:
                raise self._still_running(f"No new output matched {pattern!r} in {duration(timeout)}")
            yield

    def _still_running(self, problem: str) -> TimeoutError:
        name = self._name()
        advice = f"The job runs on: wait again, or call {name}.kill()."
        if self._lacks_enter:
            advice += f' The text that you sent had no Enter; {name}.send("\\n") presses it.'
        return TimeoutError(f"{problem}. {advice}{self._last_output() or ' It has printed nothing.'}")

    def _ended_early(self, pattern: str | re.Pattern[str]) -> WhorlError:
        super()._take()  # this error is all that the model needs to hear of the end
        advice = ""
        if self._ends_with_ampersand:
            advice = " A job ends with its shell, so leave out the & to follow the program."
        elif self._future.result().exit_code and not self._process.terminal:
            advice = " If it wanted input, start it with bash(command, tty=True)."
        problem = f"No new output matched {pattern!r}, and the job {self._ending()}."
        return WhorlError(f"{problem}{advice}{self._last_output()}")

    def _note_users_stop(self) -> None:
        """Note that the user is about to stop the job, so that the model does not take it for a crash."""
        self._was_stopped = self._was_stopped_by_user = True
        if self._waiters and state.cell is not None:  # no notice will be sent
            state.notes.append(f"`{self._command}` was stopped by the user.")

    def _name(self) -> str:
        """Return code that stands for this job in any later cell."""
        if jobs.get(self.pid) is not self:
            jobs[self.pid] = self
            ended = [pid for pid, job in list(jobs.items()) if job._future.done()]
            for pid in ended[:-_JOBS_REMEMBERED]:
                jobs.pop(pid, None)
        return f"bash.jobs[{self.pid}]"

    @property
    def _has_failed(self) -> bool:
        return self._future.done() and not self._was_stopped and vars(self._future.result())["exit_code"] != 0

    def _ending(self) -> str:
        result = vars(self._future.result())  # not through its attributes, which would count as reading them
        if self._was_stopped_by_user:
            return "was stopped by the user"
        return "timed out" if result["timed_out"] else f"ended with exit code {result['exit_code']}"

    def _last_output(self) -> str:
        excerpt = self._excerpt()
        return f" Its last output:\n{excerpt}" if excerpt else ""

    def _excerpt(self, lines: int = 20, length: int = 2000) -> str:
        """Return the end of the output, after a line that says how to see the rest."""
        text, missing = self._output.excerpt(lines, length)
        if missing:
            text = f"[... {missing} left out; print({self._name()}.tail(None)) shows all ...]\n{text}"
        return encodable(text)

    def _take(self) -> BashResult:
        is_first = not self._taken
        result = super()._take()
        if is_first and not self._was_stopped and result.exit_code:
            last_output = self._excerpt(3, _OUTPUT_OF_A_FAILURE)
            failure = failures.FailedCommand(self._command, result.exit_code, result.timed_out, last_output)
            vars(result)["_failure"] = failure
            failures.unread[failure] = None
            failures.latest_cell = state.cell
        return result

    @classmethod
    def _abandon(cls, calls: Sequence[Self]) -> None:
        for job in calls:
            job._was_stopped = True
        # All at once, or the host would take the sum of their delays for a kernel that ignores it.
        stop([job.pid for job in calls])
        for job in calls:
            job._take()
            state.notes.append(f"`{job._command}` was stopped.{job._last_output()}")

    def _outlive_cell(self) -> None:
        self._is_background = True
        name = self._name()
        link.tell(stubs.job_started(self.pid, self._command))
        if state.cell is not None:
            note = f"`{self._command}` runs on as {name}; you will hear when it ends."
            state.notes.append(note)

    def _notice(self) -> str:
        return f"The job `{self._command}` {self._ending()}.{self._last_output()}"

    def _after_notice(self) -> None:
        if self._is_background:
            link.tell(stubs.job_ended(self.pid))

    def _run_to_end(self) -> None:
        """In the job's thread, read the output until the shell exits, and then set the result."""
        try:
            self._process.collect(self._record)
        finally:
            code = self._process.exit_code()
            running.pop(self.pid, None)
            output = self._output.finish(as_shown=self._process.terminal is not None)
            self._tell_hooks(code)
            self._future.set_result(BashResult(code, output, self._process.timed_out))
        # What the shell left running may print on, and must not die of a closed pipe.
        for data in self._process.later_output():
            if link.connected:
                streams.write_background(data)

    def _tell_hooks(self, code: int) -> None:
        if self._use:
            output = as_shown(decode_output(self._end_of_output))
            response = {"stdout": output, "stderr": "", "interrupted": False}
            error = f"Exit code {code}\n{output}" if code else ""
            with contextlib.suppress(WhorlError):  # the job must get its result
                self._use.finish(response, error, gives_up=lambda: self._was_stopped)

    def _record(self, data: bytes) -> None:
        if self._use:
            self._end_of_output = (self._end_of_output + data)[-_OUTPUT_FOR_HOOKS:]
        if self._echo:
            streams.write(data)
            return
        self._output.write(data)
        is_watched = self._waiters or self._watchers or self._cell == state.cell
        if state.cell is not None and is_watched and link.connected:
            link.send(frames.Live(data[-8192:]))


class _Jobs(dict[int, Job]):
    """A dict of the background jobs, by pid.

    Example:
        print(list(bash.jobs.values()))
    """

    def __missing__(self, pid: object) -> NoReturn:
        known = ", ".join(map(repr, self.values())) or "none"
        raise KeyError(f"There is no job {pid!r}. Jobs go by pid, and end with their kernel. Known: {known}")


jobs = _Jobs()
"""The commands that have outlived their cells, or that a message has named, by pid."""
running: dict[int, Job] = {}
"""All commands that have not ended, by pid."""


def check_timeout(function: Any, timeout: object) -> None:
    if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
        raise wrong(function, f"timeout must be a number of seconds, not {timeout!r}")


def run_attached(
    command: str,
    echo: bool,
    timeout: float | None = None,
    env: Mapping[str, str] | None = None,
    label: str = "",
    use: ToolUse | None = None,
) -> BashResult:
    """Run a command to its end without an event loop. With `echo`, it prints to the cell's output."""
    sys.stdout.flush()
    job = Job(command, timeout, None, env, echo, label, use=use)
    with job._waiting():
        return job._take()
