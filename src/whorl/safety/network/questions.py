"""What the network's enforcer asks the session's gateway, in the host, and what it is told."""

import errno
from typing import Literal

from msgspec import Struct

DNS_PORT = 53
REFUSED = errno.ENETUNREACH
LONGEST_MESSAGE = 4096


class GatewayContact(Struct, frozen=True):
    """Where and when a supervisor asks the gateway."""

    gateway: bytes
    """The Unix socket at which the host answers questions about addresses."""
    gateway_pid: int
    token: str
    closed_ports: tuple[int, ...] = ()
    """The ports about which the host must be asked even on loopback."""


class Question(Struct, frozen=True):
    token: str
    kind: Literal["stream", "datagrams", "datagram", "local"]
    """A TCP socket is to be connected, or another kind of socket, or one packet is to be sent.

    `local` only tells of a TCP connection on loopback, and gets no answer.
    """
    address: str
    port: int
    packet: bytes = b""
    """Its start, if it is for a name server."""


class Verdict(Struct, frozen=True):
    error: int = 0
    """The `errno` with which the call is to fail."""
    port: int = 0
    """A port on loopback to connect to instead."""
