"""Reading a paused process's addresses, and connecting its sockets for it."""

import contextlib
import errno
import os
import socket
import struct
from typing import NamedTuple

from whorl.kernel.supervision import processes
from whorl.kernel.supervision.libc import call, libc
from whorl.kernel.supervision.listener import Paused, replace_descriptor
from whorl.safety.sandbox.confinement import landlock

_GET_DESCRIPTOR = 438
_NETWORK_COOKIE = 71
_LANDLOCK_WITH_TCP, _LANDLOCK_CONNECT, _LANDLOCK_MOVE, _LANDLOCK_PATH_RULE = 4, 2, 1 << 13, 1
_LONGEST_ADDRESS = 128
_MESSAGE = struct.Struct("QI4xQQ")
"""The start of a `msghdr`: its address and its parts, each with a length."""
_MESSAGE_STRIDE, _MOST_MESSAGES = 64, 1024
_LONGEST_PACKET = 1024
_MAPPED = bytes(10) + b"\xff\xff"


class Destination(NamedTuple):
    packed: bytes
    """Four bytes, or sixteen."""
    port: int

    @property
    def address(self) -> str:
        return socket.inet_ntop(socket.AF_INET if len(self.packed) == 4 else socket.AF_INET6, self.packed)

    @property
    def is_local(self) -> bool:
        if len(self.packed) == 4:
            return self.packed[0] == 127 or not any(self.packed)
        return int.from_bytes(self.packed) <= 1


def family_of(address: bytes) -> int:
    return int.from_bytes(address[:2], "little")


def destination_of(address: bytes) -> Destination:
    """Read a `sockaddr`. As in Linux's UDP, one of no family counts as IPv4. Raises `OSError`."""
    is_long = family_of(address) == socket.AF_INET6
    if len(address) < (24 if is_long else 8):
        raise OSError(errno.EINVAL, "The address is too short")
    packed = address[8:24].removeprefix(_MAPPED) if is_long else address[4:8]
    return Destination(packed, int.from_bytes(address[2:4]))


def protocol_of(paused: Paused) -> str:
    """Linux's name for the protocol of the call's socket, such as `TCPv6` or `UNIX`. Raises `OSError`."""
    try:
        name = os.getxattr(f"/proc/{paused.pid}/fd/{_descriptor(paused)}", "system.sockprotoname")
    except OSError as error:
        raise OSError(errno.EBADF if error.errno == errno.ENOENT else errno.ENOTSOCK, "No socket") from None
    return name.rstrip(b"\0").decode()


def read_address(paused: Paused, start: int, size: int) -> bytes:
    return processes.memory(paused, start, min(size & 0xFFFFFFFF, _LONGEST_ADDRESS)) if start else b""


def read_packet(paused: Paused, start: int, size: int) -> bytes:
    return processes.memory(paused, start, min(size, _LONGEST_PACKET))


def read_messages(paused: Paused, count: int) -> list[tuple[bytes, bytes]]:
    """The address and the first bytes of each message of a `sendmsg` or `sendmmsg` that has an address."""
    messages = []
    for index in range(min(count, _MOST_MESSAGES)):
        header = processes.memory(paused, paused.arguments[1] + index * _MESSAGE_STRIDE, _MESSAGE.size)
        name, name_size, parts, part_count = _MESSAGE.unpack(header.ljust(_MESSAGE.size, b"\0"))
        if address := read_address(paused, name, name_size):
            first_part = processes.memory(paused, parts, 16) if part_count else b""
            messages.append((address, read_packet(paused, *struct.unpack("2Q", first_part.ljust(16, b"\0")))))
    return messages


def borrow(paused: Paused) -> socket.socket | None:
    """The call's own socket. None where the system forbids taking it, as Docker does."""
    process = os.pidfd_open(processes.process_id(paused))
    try:
        descriptor = libc.syscall(_GET_DESCRIPTOR, process, _descriptor(paused), 0)
    finally:
        os.close(process)
    if descriptor < 0:
        return None
    try:
        return socket.socket(fileno=descriptor)
    except OSError:
        os.close(descriptor)
        raise


def substitute(listener: int, paused: Paused, protocol: str) -> socket.socket:
    """Put a new socket in the place of one that cannot be borrowed, and return it. Its options are lost."""
    flags = processes.descriptor_flags(paused, _descriptor(paused))
    family = socket.AF_INET6 if protocol.endswith("v6") else socket.AF_INET
    with contextlib.ExitStack() as on_failure:
        made = socket.socket(family, socket.SOCK_STREAM if protocol.startswith("TCP") else socket.SOCK_DGRAM)
        on_failure.enter_context(made)
        os.set_blocking(made.fileno(), not flags & os.O_NONBLOCK)
        replace_descriptor(listener, paused.id, _descriptor(paused), made.fileno(), flags)
        on_failure.pop_all()
    return made


def is_in_own_network(line: socket.socket) -> bool:
    """Whether the socket is in a network namespace that a confined process has made, and so leads nowhere."""
    with socket.socket(socket.AF_UNIX) as ours:
        cookies = {end.getsockopt(socket.SOL_SOCKET, _NETWORK_COOKIE, 8) for end in (line, ours)}
    return len(cookies) == 2


def loopback_address(line: socket.socket, port: int) -> bytes:
    """The `sockaddr` by which this socket reaches a port of 127.0.0.1."""
    start = line.family.to_bytes(2, "little") + port.to_bytes(2)
    loopback = socket.inet_aton("127.0.0.1")
    if line.family == socket.AF_INET:
        return start + loopback + bytes(8)
    with contextlib.suppress(OSError):
        line.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    return start + bytes(4) + _MAPPED + loopback + bytes(4)


def start_connecting(line: socket.socket, address: bytes) -> bool:
    """Connect without waiting. Returns whether the caller of `connect` must wait. Raises `OSError`."""
    is_blocking = os.get_blocking(line.fileno())
    os.set_blocking(line.fileno(), False)
    try:
        call("connect", line.fileno(), address, len(address))
    except BlockingIOError as error:
        if is_blocking and error.errno in (errno.EINPROGRESS, errno.EALREADY):
            return True
        raise
    finally:
        os.set_blocking(line.fileno(), is_blocking)
    return False


def forbid_own_connections() -> None:
    """Leave it to the supervisor to connect this process's TCP sockets, where the system allows (Linux 6.7).

    Otherwise a thread could swap a Unix socket for a TCP one while its `connect` is paused.
    """
    if landlock.version() < _LANDLOCK_WITH_TCP or not _can_borrow():
        return
    # Every Landlock ruleset forbids moving files between folders unless it allows that itself.
    handled = struct.pack("2Q", _LANDLOCK_MOVE, _LANDLOCK_CONNECT)
    ruleset, root = call("landlock_create_ruleset", handled, len(handled), 0), os.open("/", os.O_PATH)
    try:
        call("landlock_add_rule", ruleset, _LANDLOCK_PATH_RULE, struct.pack("=Qi", _LANDLOCK_MOVE, root), 0)
        call("landlock_restrict_self", ruleset, 0)
    finally:
        os.close(ruleset)
        os.close(root)


def _can_borrow() -> bool:
    process = os.pidfd_open(os.getpid())
    copy: int = libc.syscall(_GET_DESCRIPTOR, process, process, 0)
    os.close(process)
    if copy >= 0:
        os.close(copy)
    return copy >= 0


def _descriptor(paused: Paused) -> int:
    return paused.arguments[0] & 0xFFFFFFFF
