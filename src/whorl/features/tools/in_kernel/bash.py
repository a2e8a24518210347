"""`bash()`: starting a shell command from a cell."""

import os
from collections.abc import Mapping

from whorl.kernel.inside.functions.calling import checked, wrong
from whorl.kernel.inside.shell_commands.jobs import Job, jobs


@checked
def bash(
    command: str,
    timeout: float | None = None,
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
) -> Job:
    """Start a shell command, with no stdin, in the kernel's directory and environment.

    r = await bash("pytest -q")   r.exit_code, r.output (stdout and stderr), r.timed_out
    job = bash("make build")      runs on across cells, and you are told when it ends
    job.poll()                    the result, or None while it runs
    job.tail(lines=20)            its latest output
    job.kill()                    ends it and all that it started
    bash.jobs                     background jobs by job.pid

    A failing command does not raise: look at exit_code, or you are told of it when the cell ends.
    After `timeout` seconds it is killed, with exit code 124.
    Each call is a new shell, so use %cd and os.environ for lasting changes. `env` adds variables.
    A command that its own cell awaits is also bound by that cell's timeout.
    """
    if not isinstance(command, str):
        raise wrong(bash, f"the command must be one string, not {type(command).__name__}")
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise wrong(bash, f"timeout must be a positive number of seconds, not {timeout!r}")
    return Job(command, timeout, cwd, env, echo=False)


bash.jobs = jobs  # type: ignore[attr-defined]
