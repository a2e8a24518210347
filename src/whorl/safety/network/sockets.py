"""Reading a paused process's addresses, and connecting its sockets for it."""

import contextlib
import ctypes
import errno
import os
import socket
import struct

from whorl.kernel.supervision import processes
from whorl.kernel.supervision.libc import call, process_descriptor
from whorl.kernel.supervision.listener import Paused, replace_descriptor
from whorl.safety.sandbox.confinement import landlock

_NETWORK_COOKIE = 71
_LANDLOCK_WITH_TCP = 4
_LONGEST_ADDRESS = 128
_MESSAGE = struct.Struct("QI4xQQ")
"""The start of a `msghdr`: its address and its parts, each with a length."""
_MESSAGE_STRIDE, _MOST_MESSAGES = 64, 1024
_LONGEST_PACKET = 1024
_MAPPED = bytes(10) + b"\xff\xff"


def family_of(address: bytes) -> int:
    return int.from_bytes(address[:2], "little")


def destination_of(address: bytes) -> tuple[str, int]:
    """Return a `sockaddr`'s host and port, or raise `OSError`. No family is IPv4, as in Linux's UDP."""
    is_long = family_of(address) == socket.AF_INET6
    if len(address) < (24 if is_long else 8):
        raise OSError(errno.EINVAL, "The address is too short")
    packed = address[8:24].removeprefix(_MAPPED) if is_long else address[4:8]
    host = socket.inet_ntop(socket.AF_INET if len(packed) == 4 else socket.AF_INET6, packed)
    return host, int.from_bytes(address[2:4])


def protocol_of(paused: Paused) -> str:
    """Return Linux's name for the protocol of the call's socket, such as `TCPv6`. Raises `OSError`."""
    try:
        name = os.getxattr(f"/proc/{paused.pid}/fd/{_descriptor(paused)}", "system.sockprotoname")
    except OSError as error:
        raise OSError(errno.EBADF if error.errno == errno.ENOENT else errno.ENOTSOCK, "No socket") from None
    return name.rstrip(b"\0").decode()


def inode_of(paused: Paused) -> int:
    """Return the number that tells the call's socket from all others. Raises `OSError`."""
    return os.stat(f"/proc/{paused.pid}/fd/{_descriptor(paused)}").st_ino


def read_address(paused: Paused, start: int, size: int) -> bytes:
    return processes.memory(paused, start, min(size & 0xFFFFFFFF, _LONGEST_ADDRESS)) if start else b""


def read_packet(paused: Paused, start: int, size: int) -> bytes:
    return processes.memory(paused, start, min(size, _LONGEST_PACKET))


def read_messages(paused: Paused, count: int) -> list[tuple[bytes, bytes]]:
    """Return the address and first bytes of each addressed message of a `sendmsg` or `sendmmsg`."""
    messages = []
    for index in range(min(count, _MOST_MESSAGES)):
        header = processes.memory(paused, paused.arguments[1] + index * _MESSAGE_STRIDE, _MESSAGE.size)
        name, name_size, parts, part_count = _MESSAGE.unpack(header.ljust(_MESSAGE.size, b"\0"))
        if address := read_address(paused, name, name_size):
            first_part = processes.memory(paused, parts, 16) if part_count else b""
            messages.append((address, read_packet(paused, *struct.unpack("2Q", first_part.ljust(16, b"\0")))))
    return messages


def borrow(paused: Paused) -> socket.socket | None:
    """Return a copy of the call's own socket, or None where the system forbids taking it, as Docker does."""
    descriptor = _copy_descriptor(processes.process_id(paused), _descriptor(paused))
    if descriptor is None:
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
        sock = socket.socket(family, socket.SOCK_STREAM if protocol.startswith("TCP") else socket.SOCK_DGRAM)
        on_failure.enter_context(sock)
        os.set_blocking(sock.fileno(), not flags & os.O_NONBLOCK)
        replace_descriptor(listener, paused.id, _descriptor(paused), sock.fileno(), flags)
        on_failure.pop_all()
    return sock


def address_of(sock: socket.socket, is_peers: bool) -> bytes:
    """Return the `sockaddr` of one end of a socket. Raises `OSError`."""
    address = ctypes.create_string_buffer(_LONGEST_ADDRESS)
    size = ctypes.create_string_buffer(struct.pack("I", _LONGEST_ADDRESS), 4)
    call("getpeername" if is_peers else "getsockname", sock.fileno(), address, size)
    return address.raw[: struct.unpack("I", size.raw)[0]]


def is_in_own_network(sock: socket.socket) -> bool:
    """Tell whether a socket is in a confined process's own network namespace, which leads nowhere."""
    with socket.socket(socket.AF_UNIX) as ours:
        cookies = {end.getsockopt(socket.SOL_SOCKET, _NETWORK_COOKIE, 8) for end in (sock, ours)}
    return len(cookies) == 2


def loopback_address(sock: socket.socket, port: int) -> bytes:
    """Return the `sockaddr` by which this socket reaches a port of 127.0.0.1."""
    start = sock.family.to_bytes(2, "little") + port.to_bytes(2)
    loopback = socket.inet_aton("127.0.0.1")
    if sock.family == socket.AF_INET:
        return start + loopback + bytes(8)
    with contextlib.suppress(OSError):
        sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    return start + bytes(4) + _MAPPED + loopback + bytes(4)


def start_connecting(sock: socket.socket, address: bytes) -> bool:
    """Connect without waiting. Returns whether the caller of `connect` must wait. Raises `OSError`."""
    is_blocking = os.get_blocking(sock.fileno())
    os.set_blocking(sock.fileno(), False)
    try:
        call("connect", sock.fileno(), address, len(address))
    except BlockingIOError as error:
        if is_blocking and error.errno in (errno.EINPROGRESS, errno.EALREADY):
            return True
        raise
    finally:
        os.set_blocking(sock.fileno(), is_blocking)
    return False


def forbid_own_connections() -> None:
    """Leave it to the supervisor to connect this process's TCP sockets, where the system allows (Linux 6.7).

    Otherwise a thread could swap a Unix socket for a TCP one while its `connect` is paused.
    """
    if landlock.version() >= _LANDLOCK_WITH_TCP and can_borrow():
        landlock.forbid_tcp_connections()


def can_borrow() -> bool:
    """Tell whether this system lets one process take a copy of another's socket."""
    with socket.socket(socket.AF_UNIX) as sample:
        copy = _copy_descriptor(os.getpid(), sample.fileno())
    if copy is not None:
        os.close(copy)
    return copy is not None


def _copy_descriptor(pid: int, descriptor: int) -> int | None:
    process = process_descriptor(pid)
    try:
        return call("pidfd_getfd", process, descriptor, 0)
    except OSError:
        return None
    finally:
        os.close(process)


def _descriptor(paused: Paused) -> int:
    return paused.arguments[0] & 0xFFFFFFFF
