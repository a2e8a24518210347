"""Finding the processes that a kernel has started, and measuring the memory that they hold."""

import contextlib
import functools
import os
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from whorl.core.processes import all_pids, session_of

MEGABYTE = 1 << 20

_HELD = (b"RssAnon:", b"RssShmem:", b"VmSwap:")
_SHARE_HELD = (b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:")
_CONTROL_GROUPS = {
    "": ("/sys/fs/cgroup", "memory.max"),
    "memory": ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
}

_parents: dict[int, int] = {}
"""The parent of every process at the last look, since reading them all each time would be slow."""


def members(kernel: int) -> set[int]:
    """Return the kernel's process session and all its descendants, except forks that have left it.

    Those forks write snapshots or are other agents' kernels.
    """
    global _parents
    _parents = parents = {pid: _parents.get(pid) or _parent(pid) for pid in all_pids()}
    children = defaultdict(list)
    for pid, parent in parents.items():
        children[parent].append(pid)
    found = {pid for pid in parents if session_of(pid) == kernel}
    unvisited = list(found)
    while unvisited:
        parent = unvisited.pop()
        for child in children[parent]:
            if child not in found and _parent(child) == parent and _command(child) != _command(kernel):
                found.add(child)
                unvisited.append(child)
    return found


def size(pid: int) -> int:
    """Return the bytes that a process holds, without mapped files and untouched address space."""
    if sys.platform == "linux":
        return _total(f"/proc/{pid}/status", _HELD) or 0
    memory = _ask_psutil(pid, "memory_info")
    return memory.rss if memory else 0


def share(pid: int) -> int:
    """Return a process's `size`, with each page divided among those that share it. This is slower."""
    return _total(f"/proc/{pid}/smaps_rollup", _SHARE_HELD) or size(pid)


def age(pid: int) -> float:
    """Return the seconds since the process started, rounded down."""
    if sys.platform == "linux":
        status = _status(pid)
        started = (int(status[19]) + 1) / os.sysconf("SC_CLK_TCK") if status else 0
        return time.clock_gettime(time.CLOCK_BOOTTIME) - started
    created = _ask_psutil(pid, "create_time")
    return time.time() - created if created else 0


@functools.cache
def machine_memory() -> int:
    """Return the bytes of memory that the machine has, or that a container or service may use."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for line in os.fsdecode(_read("/proc/self/cgroup")).splitlines():
        _, controller, group = line.split(":", 2)
        if controller in _CONTROL_GROUPS:
            root, name = _CONTROL_GROUPS[controller]
            values = (_read(f"{root}{folder}/{name}").strip() for folder in (group, *Path(group).parents))
            limits += [int(value) for value in values if value.isdigit()]
    return min(limits)


def _parent(pid: int) -> int:
    if sys.platform == "linux":
        status = _status(pid)
        return int(status[1]) if status else 0
    return _ask_psutil(pid, "ppid") or 0


def _command(pid: int) -> list[str]:
    return _ask_psutil(pid, "cmdline") or []


def _ask_psutil(pid: int, method: str) -> Any:
    """Return what a method of `psutil.Process` gives, or None if the process is gone or hidden."""
    import psutil  # not at the top, or every kernel would have it loaded

    with contextlib.suppress(psutil.Error):
        return getattr(psutil.Process(pid), method)()
    return None


def _status(pid: int) -> list[bytes]:
    """Return the fields that follow the process's name in its `stat`."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _total(path: str, names: tuple[bytes, ...]) -> int | None:
    kilobytes = [int(line.split()[1]) for line in _read(path).split(b"\n") if line.startswith(names)]
    return sum(kilobytes) << 10 if len(kilobytes) == len(names) else None


def _read(path: str) -> bytes:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read()
    return b""
