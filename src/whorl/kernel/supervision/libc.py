"""The system calls that Python lacks."""

import ctypes
import os
import struct
import time

libc = ctypes.CDLL(None, use_errno=True)

# These numbers are the same on every architecture. Older C libraries have no function for them.
_NUMBERS = {
    "open_tree": 428,
    "move_mount": 429,
    "pidfd_open": 434,
    "pidfd_getfd": 438,
    "mount_setattr": 442,
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
}

_NO_NEW_PRIVILEGES = 38
_CLOSE_ON_EXEC = 1

_Argument = int | str | bytes | ctypes.Array[ctypes.c_char] | None


def call(name: str, *arguments: _Argument) -> int:
    """Make a system call, and return its result. Raises `OSError`."""
    words = map(_as_word, arguments)
    if name in _NUMBERS:
        result = libc.syscall(ctypes.c_long(_NUMBERS[name]), *words)
    else:
        result = getattr(libc, name)(*words)
    if result < 0:
        number = ctypes.get_errno()
        paths = (argument for argument in arguments if argument and isinstance(argument, str))
        raise OSError(number, f"{name}: {os.strerror(number)}", next(paths, None))
    return int(result)


def forbid_new_privileges() -> None:
    """Keep this process and its descendants from gaining rights, as seccomp and Landlock require."""
    call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)


def memory_file(name: str) -> int:
    """Return the descriptor of a new file in memory. Python from conda has no `os.memfd_create`."""
    return call("memfd_create", name, _CLOSE_ON_EXEC)


def process_descriptor(pid: int) -> int:
    """Return a descriptor that stands for a process. Python from conda has no `os.pidfd_open`."""
    return call("pidfd_open", pid, 0)


def repeating_timer(seconds: float) -> int:
    """Return a descriptor from which eight bytes can be read each time that this many seconds have passed."""
    timer = call("timerfd_create", time.CLOCK_MONOTONIC, os.O_CLOEXEC)
    period = struct.pack("2q", *divmod(round(seconds * 10**9), 10**9))
    call("timerfd_settime", timer, 0, period + period, None)
    return timer


def _as_word(argument: _Argument) -> object:
    if isinstance(argument, int):
        return ctypes.c_long(argument)
    return os.fsencode(argument) if isinstance(argument, str) else argument
