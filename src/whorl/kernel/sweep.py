"""Ending a kernel together with everything that it started."""

import contextlib
import os
import signal
from collections.abc import Collection


def sweep(kernel: int) -> None:
    """Kill the kernel's process session. Only a program that left it with `setsid` survives."""
    killed = {os.getpid()}
    while alive := members([kernel]).keys() - killed:
        for pid in sorted(alive, key=lambda each: each != kernel):  # or its cell would run on
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        killed.update(alive)


def members(sessions: Collection[int]) -> dict[int, int]:
    """The processes of these process sessions, each with its session."""
    found = {pid: session_of(pid) for pid in all_pids()}
    return {pid: session for pid, session in found.items() if session is not None and session in sessions}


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
