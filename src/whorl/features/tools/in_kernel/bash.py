"""`bash()`: starting a shell command from a cell."""

import os
from collections.abc import Mapping

from whorl.kernel.inside import tool_use
from whorl.kernel.inside.functions.calling import checked, wrong
from whorl.kernel.inside.shell_commands.jobs import Job, jobs


@checked
def bash(
    command: str,
    timeout: float | None = None,
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    tty: bool = False,
) -> Job:
    """Start a shell command, in the kernel's directory and environment.

    r = await bash("pytest -q")             r.exit_code, r.output (stdout and stderr), r.timed_out
    job = bash("npm run dev")               runs on across cells, and you are told when it ends
    m = await job.wait_for(r"port (\\d+)")   the next match in its output; raises after timeout=60
    r = await job.wait(timeout=None)        the result; a timeout raises, and the job runs on
    job.poll(), job.tail(20), job.kill()    the result or None; its latest lines; end it and its children
    job = bash("python -m pdb x.py", tty=True); job.send("next\\n")    only a terminal takes input
    bash.jobs                               background jobs by job.pid

    A failing command does not raise: look at exit_code, or you are told of it when the cell ends.
    After `timeout` seconds it is killed, with exit code 124.
    Each call is a new shell, so use %cd and os.environ for lasting changes. `env` adds variables.
    A command that its own cell awaits is also bound by that cell's timeout.

    Example:
        r = await bash("ls *.py", timeout=10)
        print(r.exit_code, r.output)
    """
    if not isinstance(command, str):
        raise wrong(bash, f"the command must be one string, not {type(command).__name__}")
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise wrong(bash, f"timeout must be a positive number of seconds, not {timeout!r}")
    command, use = tool_use.shell_command(command)
    return Job(command, timeout, cwd, env, echo=False, tty=tty, use=use)


bash.jobs = jobs  # type: ignore[attr-defined]
