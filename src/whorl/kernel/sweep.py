"""Ending a kernel together with everything that it started."""

import contextlib
import os
import signal


def sweep(kernel: int) -> None:
    """Kill the kernel's process session. Only a program that left it with `setsid` survives."""
    killed = {os.getpid()}
    while members := [pid for pid in all_pids() if pid not in killed and session_of(pid) == kernel]:
        for pid in sorted(members, key=lambda each: each != kernel):  # or its cell would run on
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        killed.update(members)


def all_pids() -> list[int]:
    if os.path.isdir("/proc/self"):
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    import psutil

    return psutil.pids()


def session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError:
        return None
