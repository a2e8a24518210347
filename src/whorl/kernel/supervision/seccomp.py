"""Seccomp filters: rules on the system calls of a process and of all that it starts.

libseccomp is not used, since many systems lack it.
"""

import ctypes
import errno
import os
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from whorl.kernel.supervision.libc import forbid_new_privileges, libc

ALLOW, NOTIFY, TRAP = 0x7FFF0000, 0x7FC00000, 0x30000

_MACHINES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}
"""The kernel's name for each architecture, and the number of its `seccomp` call."""
_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_SET_FILTER = 1
_KEEP_SPECULATION, _LISTENER, _IGNORE_SIGNALS = 4, 8, 32
_X32_CALL = 0x40000000


class Rule(NamedTuple):
    """What happens to the call `number`.

    With an `argument`, the `verdict` holds only if that has one of the `bits` or is one of the `values`.
    """

    number: int
    verdict: int
    argument: int | None = None
    bits: int = 0
    values: Sequence[int] = ()
    otherwise: int = ALLOW


def number_of(x86_64: int, aarch64: int) -> int:
    """Return the number of a call on this machine."""
    return x86_64 if os.uname().machine == "x86_64" else aarch64


def fail_with(error: int) -> int:
    """Return the verdict that makes a call fail with this `errno`."""
    return 0x50000 | error


def install(rules: Iterable[Rule], default: int = ALLOW, listen: bool = False) -> int:
    """Apply the rules to this thread. With `listen`, return the descriptor that hears of `NOTIFY` calls.

    Calls that have no rule get the verdict `default`. Those of 32-bit programs fail. Raises `OSError`.
    """
    if os.uname().machine not in _MACHINES:
        raise OSError(errno.ENOSYS, "seccomp: this kind of processor is not supported")
    architecture, number = _MACHINES[os.uname().machine]
    steps = _program(architecture, rules, default)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    header = struct.pack("HP", len(steps), ctypes.addressof(code))
    flags = _KEEP_SPECULATION | (_LISTENER | _IGNORE_SIGNALS if listen else 0)
    result = libc.syscall(ctypes.c_long(number), ctypes.c_long(_SET_FILTER), ctypes.c_long(flags), header)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"seccomp: {os.strerror(ctypes.get_errno())}")
    return int(result)


def main() -> None:
    """Test for support. It fails on an older Linux, and in a process that has a supervisor already."""
    forbid_new_privileges()
    install([], listen=True)


def _program(architecture: int, rules: Iterable[Rule], default: int) -> list[tuple[int, int, int, int]]:
    """Compile the rules to classic BPF.

    A step is an operation, the steps to skip if it holds and if it does not, and a value.
    """
    foreign = (_RETURN, 0, 0, fail_with(errno.ENOSYS) if default == ALLOW else default)
    steps = [(_LOAD, 0, 0, _ARCHITECTURE_AT), (_JUMP_IF_EQUAL, 1, 0, architecture), foreign]
    steps += [(_LOAD, 0, 0, _NUMBER_AT), (_JUMP_IF_ANY_BIT, 0, 1, _X32_CALL), foreign]
    for rule in rules:
        verdict = (_RETURN, 0, 0, rule.verdict)
        body = [verdict]
        if rule.argument is not None:
            body = [
                (_LOAD, 0, 0, _ARGUMENTS_AT + 8 * rule.argument),
                (_JUMP_IF_ANY_BIT, 0, 1, rule.bits),
                verdict,
            ]
            for value in rule.values:
                body += [(_JUMP_IF_EQUAL, 0, 1, value), verdict]
            body.append((_RETURN, 0, 0, rule.otherwise))
        steps += [(_JUMP_IF_EQUAL, 0, len(body), rule.number), *body]
    return [*steps, (_RETURN, 0, 0, default)]
