"""Making this system look like one that offers less to a sandbox."""

import ctypes
import errno
import os
import platform
import struct
from collections.abc import Callable


def without(*calls: str) -> Callable[[], None]:
    """For `preexec_fn`: a system that refuses these calls, as a container's does."""
    numbers = {"unshare": {"x86_64": 272, "aarch64": 97}[platform.machine()], "landlock": 444}
    steps = [(0x20, 0, 0, 0)]
    for name in calls:
        steps += [(0x15, 0, 1, numbers[name]), (0x06, 0, 0, 0x50000 | errno.EPERM)]
    steps.append((0x06, 0, 0, 0x7FFF0000))
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl = ctypes.CDLL(None).prctl

    def install() -> None:
        if prctl(38, 1, 0, 0, 0) or prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(program))):
            os._exit(99)

    return install
