"""What Linux tells a supervisor about the thread that made a paused call. Each function raises `OSError`."""

import os

from whorl.kernel.supervision.listener import Paused


def memory(paused: Paused, start: int, size: int) -> bytes:
    """Read some of the process's memory."""
    descriptor = os.open(f"/proc/{paused.pid}/mem", os.O_RDONLY)
    try:
        return os.pread(descriptor, size, start & (1 << 56) - 1)  # on Arm, the top byte of a pointer is a tag
    finally:
        os.close(descriptor)


def write_memory(paused: Paused, start: int, data: bytes) -> None:
    """Write to the process's memory, as its call would have."""
    descriptor = os.open(f"/proc/{paused.pid}/mem", os.O_WRONLY)
    try:
        os.pwrite(descriptor, data, start & (1 << 56) - 1)
    finally:
        os.close(descriptor)


def process_id(paused: Paused) -> int:
    """Return the id of the process to which the thread belongs."""
    return int(_fields(paused, "status")[b"Tgid"])


def descriptor_flags(paused: Paused, descriptor: int) -> int:
    """Return the flags of one of its descriptors, such as `O_NONBLOCK`."""
    return int(_fields(paused, f"fdinfo/{descriptor}")[b"flags"], 8)


def has_a_signal(paused: Paused) -> bool:
    """Return whether a signal is waiting for the thread."""
    status = _fields(paused, "status")
    waiting = int(status[b"SigPnd"], 16)
    if int(status[b"Tgid"]) == paused.pid:  # a signal for the whole process goes to its first thread
        waiting |= int(status[b"ShdPnd"], 16)
    return bool(waiting & ~int(status[b"SigBlk"], 16))


def hides_itself(paused: Paused) -> bool:
    """Return whether it is the user's and cannot be looked into, as when its program is unreadable."""
    is_the_users = int(_fields(paused, "status")[b"Uid"].split()[-1]) == os.geteuid()
    try:
        os.readlink(f"/proc/{paused.pid}/cwd")
    except PermissionError:
        return is_the_users
    return False


def _fields(paused: Paused, name: str) -> dict[bytes, bytes]:
    with open(f"/proc/{paused.pid}/{name}", "rb") as file:
        rows = [line.partition(b":") for line in file]
    return {key: value.strip() for key, _, value in rows}
