"""The resource limits and priorities that a process hands down to the programs that it starts.

A client reads its own, and the daemon gives them to all that it starts for that client's session.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import sys

from whorl.core.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    Limits = Mapping[str, Sequence[int]]
    """Each `RLIMIT_*` has its soft and hard value, `cpus` the processors' numbers, and the rest one value."""

_RESOURCES = {name: number for name, number in vars(resource).items() if name.startswith("RLIMIT_")}
_RESOURCES.pop("RLIMIT_OFILE", None)  # another name for RLIMIT_NOFILE
_LIFTED = ("RLIMIT_AS", "RLIMIT_CPU", "RLIMIT_DATA", "RLIMIT_FSIZE", "RLIMIT_NPROC")
_USUAL_STACK = 8 << 20

# Python has no call for the priority that `ionice` sets. These are Linux's, to set it and to get it.
_DISK_CALLS = {"x86_64": (251, 252), "aarch64": (30, 31)}
_disk_calls = _DISK_CALLS.get(os.uname().machine) if sys.platform == "linux" else None
_system_call = ctypes.CDLL(None).syscall
_ONE_PROCESS = 1


def current() -> dict[str, list[int]]:
    """Return this process's limits and priorities."""
    limits = {name: list(resource.getrlimit(number)) for name, number in _RESOURCES.items()}
    limits["nice"] = [os.getpriority(os.PRIO_PROCESS, 0)]
    if sys.platform == "linux":
        limits["cpus"] = sorted(os.sched_getaffinity(0))
        limits["policy"] = [os.sched_getscheduler(0)]
    if _disk_calls:
        limits["ionice"] = [_system_call(_disk_calls[1], _ONE_PROCESS, 0)]
    return limits


def apply(limits: Limits) -> None:
    """Give this process these limits and priorities, as nearly as the system allows.

    It imports nothing and takes no lock, so it can run between a fork and an exec.
    """
    for name, values in limits.items():
        with contextlib.suppress(OSError, ValueError, OverflowError, ctypes.ArgumentError):
            if name in _RESOURCES:
                _set_resource(_RESOURCES[name], *values)
            elif name == "nice":
                os.setpriority(os.PRIO_PROCESS, 0, values[0])
            elif name == "ionice" and _disk_calls:
                _system_call(_disk_calls[0], _ONE_PROCESS, 0, values[0])
            elif name == "cpus" and sys.platform == "linux":
                os.sched_setaffinity(0, values)
            elif name == "policy" and sys.platform == "linux":
                os.sched_setscheduler(0, values[0], os.sched_param(0))


def lift_soft_limits() -> None:
    """Raise the soft limits that could stop Whorl's own work, such as writing a log or a snapshot."""
    own = current()
    lifted = {name: [own[name][1], own[name][1]] for name in _LIFTED}
    most_files = 10_240 if own["RLIMIT_NOFILE"][1] == resource.RLIM_INFINITY else 65_536
    for name, least in (("RLIMIT_NOFILE", most_files), ("RLIMIT_STACK", _USUAL_STACK)):
        soft, hard = own[name]
        lifted[name] = [max(soft, min(least, hard, key=_size), key=_size), hard]
    apply(lifted)


def reset_priorities() -> None:
    """Take the usual priorities and every processor, where the system allows that."""
    nice = min(0, os.getpriority(os.PRIO_PROCESS, 0))
    apply({"nice": [nice], "policy": [0], "ionice": [0], "cpus": range(os.cpu_count() or 1)})


def shortfall(own: Limits, wanted: Limits) -> list[str]:
    """Return the names of what a process that has `own` would need privileges to change to `wanted`."""
    shared = [name for name in wanted if name in own]
    short = [name for name in shared if name in _RESOURCES and _size(own[name][1]) < _size(wanted[name][1])]
    if "nice" in shared and own["nice"][0] > wanted["nice"][0]:
        short.append("nice")
    if sys.platform == "linux" and "policy" in shared:
        is_idle, wants_idle = (limits["policy"][0] == os.SCHED_IDLE for limits in (own, wanted))
        if is_idle and not wants_idle:
            short.append("policy")
    return short


def make_room(wanted: Limits) -> list[str]:
    """Try to become able to hand down `wanted`. Return the names of what is still out of reach."""
    own = current()
    for name in shortfall(own, wanted):
        apply({name: [own[name][0], wanted[name][1]] if name in _RESOURCES else wanted[name]})
    return shortfall(current(), wanted)


def check(limits: Limits) -> None:
    """Raise `UsageError` unless each of a client's limits has the right number of values, all in range."""
    for name, values in limits.items():
        expected = 2 if name.startswith("RLIMIT_") else 1
        if name != "cpus" and len(values) != expected:
            raise UsageError(f"The limit {name!a} has {len(values)} values, and must have {expected}.")
        if not all(-(2**63) <= value < 2**63 for value in values):
            raise UsageError(f"The limit {name!a} is out of range.")


def _set_resource(number: int, soft: int, hard: int) -> None:
    try:
        resource.setrlimit(number, (soft, hard))
    except ValueError:  # the hard limit may not be raised
        most = resource.getrlimit(number)[1]
        resource.setrlimit(number, (min(soft, most, key=_size), most))


def _size(limit: int) -> float:
    return float("inf") if limit == resource.RLIM_INFINITY else limit
