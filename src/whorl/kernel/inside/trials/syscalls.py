"""A seccomp filter that stops every system call not known to be harmless, and reports it.

The call is trapped rather than refused, so no code can catch the refusal and go on. The filter lasts as long
as the process, so it is only for a fork.
"""

import contextlib
import ctypes
import errno
import os
import signal
import socket
import struct
import sys
from collections.abc import Callable
from typing import Any

from whorl.kernel.inside.trials import effects
from whorl.kernel.inside.trials.syscall_numbers import CONDITIONAL, HARMLESS
from whorl.kernel.supervision import seccomp
from whorl.kernel.supervision.libc import call, forbid_new_privileges
from whorl.kernel.supervision.seccomp import ALLOW, TRAP, Rule
from whorl.kernel.supervision.write_calls import WRITING_FLAGS

_CLONE_THREAD = 0x10000
_WITH_INFORMATION = 4
_NUMBER_IN_INFORMATION = 24
_CURRENT_FOLDER = -100
# TCGETS, TCGETS2, TIOCGWINSZ, FIONREAD, FIONBIO, FIONCLEX, FIOCLEX
_HARMLESS_IOCTLS = (0x5401, 0x802C542A, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451)
_ARGUMENTS_IN_CONTEXT = {"x86_64": (104, 112, 136), "aarch64": (184, 192, 200)}
_RESULT_IN_CONTEXT = {"x86_64": 144, "aarch64": 184}
"""Where a signal handler's context has a call's first arguments and its result, in bytes."""
_MACHINE = os.uname().machine
_COLUMN = seccomp.number_of(0, 1)
"""This machine's, in the tables of numbers."""

_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
_handlers: list[Any] = []


def forbid_effects(on_effect: Callable[[str], None], writable: list[int]) -> None:
    """From now on, call `on_effect` in place of each effect. It must end the process.

    Only the descriptors in `writable` can be written to. Where there is no seccomp, this does nothing.
    """
    if sys.platform != "linux" or _MACHINE not in _RESULT_IN_CONTEXT or sys.maxsize < 1 << 32:
        return
    _handle_traps(on_effect)
    with contextlib.suppress(OSError):
        forbid_new_privileges()
        seccomp.install(_rules(writable), default=TRAP)


def _rules(writable: list[int]) -> list[Rule]:
    rules = {name: Rule(0, ALLOW) for name in HARMLESS}
    rules["openat"] = Rule(0, TRAP, argument=2, bits=WRITING_FLAGS)
    rules["write"] = rules["writev"] = Rule(0, ALLOW, argument=0, values=writable, otherwise=TRAP)
    rules["ioctl"] = Rule(0, ALLOW, argument=1, values=_HARMLESS_IOCTLS, otherwise=TRAP)
    # Numerical libraries start threads to compute, and those get the filter too.
    rules["clone"] = Rule(0, ALLOW, argument=0, bits=_CLONE_THREAD, otherwise=TRAP)
    # A filter cannot read its flags. The C library falls back on `clone`.
    rules["clone3"] = Rule(0, seccomp.fail_with(errno.ENOSYS))
    numbers = {name: (HARMLESS | CONDITIONAL)[name][_COLUMN] for name in rules}
    return [rules[name]._replace(number=number) for name, number in numbers.items() if number is not None]


def _handle_traps(on_effect: Callable[[str], None]) -> None:
    """Install a C-level handler for SIGSYS. One from `signal.signal` would run after C code went on."""
    names = {numbers[_COLUMN]: name for name, numbers in CONDITIONAL.items()}
    offsets = _ARGUMENTS_IN_CONTEXT[_MACHINE]
    null = os.open(os.devnull, os.O_RDWR)

    def on_trap(_: int, information: int, context: int) -> None:
        outcome: int | str = "change something outside the kernel"
        try:
            number = ctypes.c_int.from_address(information + _NUMBER_IN_INFORMATION).value
            arguments = [ctypes.c_long.from_address(context + offset).value for offset in offsets]
            outcome = _outcome(names.get(number), arguments, null) or outcome
        finally:
            if isinstance(outcome, str):
                on_effect(outcome)
        ctypes.c_long.from_address(context + _RESULT_IN_CONTEXT[_MACHINE]).value = int(outcome)

    _handlers.append(_Handler(on_trap))
    address = ctypes.cast(_handlers[-1], ctypes.c_void_p).value
    call("sigaction", signal.SIGSYS, struct.pack("P128xiP", address, _WITH_INFORMATION, 0), None)


def _outcome(name: str | None, arguments: list[int], null: int) -> int | str | None:
    """Return a trapped call's result if it would change nothing, and otherwise what it would do, if known."""
    match name:
        case "mkdir" | "mkdirat":
            path = ctypes.string_at(arguments[0]) if name == "mkdir" else _path_at(*arguments[:2])
            return -errno.EEXIST if os.path.lexists(path) else f"create {effects.shown(path)}"
        case "openat":
            path = _path_at(*arguments[:2])
            if effects.is_harmless_open(path, arguments[2]):
                return os.dup(null)  # writing to it is trapped
            if path.startswith(b"/dev/nvidia"):  # a fork cannot use a GPU, so the kernel has to try
                return -errno.EACCES
            return f"write to {effects.shown(path)}"
        case "connect":
            family = ctypes.c_ushort.from_address(arguments[1]).value
            path = ctypes.string_at(arguments[1] + 2) if family == socket.AF_UNIX else b""
            # Looking a user up tries the socket of a cache, which seldom exists.
            return -errno.ENOENT if path and not os.path.lexists(path) else "use the network"
        case "write" | "writev":
            return "write to a file"
        case "clone":
            return "start a process"
    return None


def _path_at(folder: int, address: int) -> bytes:
    path, descriptor = ctypes.string_at(address), ctypes.c_int(folder).value
    return path if descriptor == _CURRENT_FOLDER else os.path.join(b"/proc/self/fd/%d" % descriptor, path)
