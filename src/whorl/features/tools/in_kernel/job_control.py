"""Looking at a kernel's commands and stopping them, for the host. These run beside any cell."""

import contextlib
import os
import time
from pathlib import Path
from typing import Any

import msgspec

from whorl.core.text import encodable
from whorl.features.tools.job_reports import JobReport
from whorl.kernel.inside.shell_commands import stopping
from whorl.kernel.inside.shell_commands.jobs import Job, running

_TEST_RUNNERS = {"test", "pytest", "unittest", "tox", "nox", "jest", "mocha", "rspec", "phpunit", "ctest"}
"""Words of a command that will end by itself, though it may run a server meanwhile."""
_WATCH_FOR_ONE_EVENT = ("tail", "inotifywait")
_PAUSES = ("nanosleep", "futex", "do_wait")
"""Parts of Linux's names for where a thread waits for a timer, another thread or a child."""


def reports() -> Any:
    """A `JobReport` for each running command."""
    return msgspec.to_builtins([_report(job) for job in list(running.values())])


def last_lines(pid: int, lines: int) -> str:
    job = running.get(pid)
    return "" if job is None else encodable(job._output.excerpt(lines, 200 * lines)[0])


def stop(pids: list[int]) -> None:
    """Stop these commands for the user, and return once they have ended."""
    chosen = [job for pid, job in list(running.items()) if pid in pids]
    for job in chosen:
        job._note_users_stop()
    stopping.stop([job.pid for job in chosen])
    for job in chosen:
        job._future.exception()


def _report(job: Job) -> JobReport:
    import psutil  # not at the top, or every kernel would have it loaded

    cpu_seconds = 0.0
    is_computing = False
    is_serving = False
    is_testing = False
    for pid in stopping.members({job.pid}, [job.pid]):
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            cpu_seconds += sum(process.cpu_times()[:4])
            is_computing |= process.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
            words = [os.path.basename(word) for word in process.cmdline()]
            is_testing |= not _TEST_RUNNERS.isdisjoint(words[:3]) and "--watch" not in " ".join(words)
            is_listening = any(each.status == psutil.CONN_LISTEN for each in process.net_connections("tcp"))
            is_watching = process.name() not in _WATCH_FOR_ONE_EVENT and _watches_files(pid)
            is_serving |= (is_listening or is_watching) and not _only_pauses(pid)
    is_prompting = job._process.terminal is not None and job._output.is_mid_line()
    awaits_others = (is_prompting or (is_serving and not is_testing)) and not is_computing
    seconds = time.monotonic() - job._began
    return JobReport(job.pid, job._command, seconds, job._output.size, cpu_seconds, awaits_others)


def _watches_files(pid: int) -> bool:
    """Tell whether a process has asked Linux to report changes to files."""
    descriptors = Path(f"/proc/{pid}/fd").glob("*")
    return any(os.readlink(descriptor) == "anon_inode:inotify" for descriptor in descriptors)


def _only_pauses(pid: int) -> bool:
    """Tell whether Linux shows that no thread of a process waits for anything from outside."""
    places = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/wchan")]
    return bool(places) and all(any(pause in place for pause in _PAUSES) for place in places)
