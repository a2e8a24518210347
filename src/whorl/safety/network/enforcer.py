"""Enforcing where a confined process may connect and send.

Loopback is open. About any other address it asks the session's gateway, so the list can change while a
program runs. If the gateway has gone, the answer is no.
"""

import contextlib
import errno
import select
import socket
import struct
from collections.abc import Callable
from functools import partial
from typing import Literal

import msgspec

from whorl.core.hosts import patterns
from whorl.kernel.supervision.arguments import resolve
from whorl.kernel.supervision.enforcer import Answer
from whorl.kernel.supervision.listener import Paused
from whorl.kernel.supervision.seccomp import ALLOW, NOTIFY, Rule, number_of
from whorl.safety.network import sockets
from whorl.safety.network.connecting import CONNECT, INTERNET, Call, Connector, Wait
from whorl.safety.network.questions import (
    DNS_PORT,
    LONGEST_MESSAGE,
    REFUSED,
    GatewayContact,
    Question,
    Verdict,
)

_SOCKET = number_of(41, 198)
_SEND_TO, _SEND_MESSAGE, _SEND_MESSAGES = number_of(44, 206), number_of(46, 211), number_of(307, 269)
_FLAGS_AT = {_SEND_TO: 3, _SEND_MESSAGE: 2, _SEND_MESSAGES: 3}
_WORD, _TYPE_BITS, _FAST_OPEN = 0xFFFFFFFF, 0xF, 0x20000000
_NETLINK, _CRYPTOGRAPHY = 16, 38
_PROTOCOLS = {
    socket.SOCK_STREAM: (0, socket.IPPROTO_TCP),
    socket.SOCK_DGRAM: (0, socket.IPPROTO_UDP, socket.IPPROTO_ICMP, socket.IPPROTO_ICMPV6),
}
"""The others, such as SCTP, have ways to name a peer that would pass unseen."""
_INTERNET_PROTOCOLS = ("TCP", "UDP", "PING")
_RESOLVERS = (b"/nscd/socket", b"/systemd/resolve/io.systemd.Resolve", b"/avahi-daemon/socket")
"""Services that would look up any name. Without them, the C library asks DNS itself."""


class NetworkEnforcer(Connector):
    def __init__(self, settings: bytes) -> None:
        super().__init__()
        self._contact = msgspec.msgpack.decode(settings, type=GatewayContact)

    def rules(self) -> list[Rule]:
        return [
            Rule(_SOCKET, ALLOW, 0, values=[socket.AF_UNIX, _NETLINK, _CRYPTOGRAPHY], otherwise=NOTIFY),
            Rule(CONNECT, NOTIFY),
            Rule(_SEND_TO, NOTIFY, 5, _WORD),  # only if it has an address
            Rule(_SEND_MESSAGE, NOTIFY),
            Rule(_SEND_MESSAGES, NOTIFY),
        ]

    def restrict_process(self) -> None:
        sockets.forbid_own_connections()

    def decide(self, listener: int, paused: Paused) -> Answer | None:
        if paused.number == _SOCKET:
            step = _make_socket
        elif paused.number == CONNECT:
            step = self._connect
        elif paused.number in _FLAGS_AT:
            step = self._send
        else:
            return None
        call = Call(listener, paused)
        return partial(call.attempt, partial(step, call))

    def _connect(self, call: Call) -> None:
        protocol = sockets.protocol_of(call.paused)
        if not protocol.startswith(_INTERNET_PROTOCOLS):
            _connect_locally(call)
            return
        address = sockets.read_address(call.paused, *call.paused.arguments[1:3])
        proceed = partial(self._make_connection, call, protocol, address)
        if sockets.family_of(address) not in INTERNET:  # this disconnects the socket, or fails
            proceed(Verdict())
            return
        host, port = sockets.destination_of(address)
        if self._is_open(host, port) and protocol.startswith("TCP"):
            with contextlib.suppress(OSError):
                self._send_question(Question(self._contact.token, "local", host, port)).close()
        if self._is_open(host, port) or _is_in_own_network(call):
            proceed(Verdict())
            return
        kind: Literal["stream", "datagrams"] = "stream" if protocol.startswith("TCP") else "datagrams"
        self._ask(call, Question(self._contact.token, kind, host, port), proceed)

    def _make_connection(self, call: Call, protocol: str, address: bytes, verdict: Verdict) -> None:
        """Connect for the process, which could otherwise change the address after it was checked."""
        self.connect(call, protocol, address, verdict.port, is_as_asked=not verdict.port)

    def _send(self, call: Call) -> None:
        paused = call.paused
        arguments = paused.arguments
        if arguments[_FLAGS_AT[paused.number]] & _FAST_OPEN:
            raise OSError(errno.EOPNOTSUPP, "This would connect, and programs fall back on `connect`")
        if not sockets.protocol_of(paused).startswith(("UDP", "PING")):
            call.allow()
            return
        if paused.number == _SEND_TO:
            address = sockets.read_address(paused, *arguments[4:6])
            messages = [(address, sockets.read_packet(paused, *arguments[1:3]))] if address else []
        else:
            count = arguments[2] & _WORD if paused.number == _SEND_MESSAGES else 1
            messages = sockets.read_messages(paused, count)
        questions = set()
        for address, packet in messages:
            host, port = sockets.destination_of(address)
            if not self._is_open(host, port):
                query = packet if port == DNS_PORT else b""
                questions.add(Question(self._contact.token, "datagram", host, port, query))
        self._ask_all(call, [] if questions and _is_in_own_network(call) else list(questions))

    def _ask_all(self, call: Call, questions: list[Question]) -> None:
        if questions:
            self._ask(call, questions[0], lambda _: self._ask_all(call, questions[1:]))
        else:
            call.allow()

    def _is_open(self, host: str, port: int) -> bool:
        return patterns.is_local(host) and port not in self._contact.closed_ports

    def _send_question(self, question: Question) -> socket.socket:
        """Return the socket on which the gateway will answer. Raises `OSError`."""
        sock = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        try:
            sock.connect(self._contact.gateway)
            pid, _, _ = struct.unpack("3i", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            if pid != self._contact.gateway_pid:
                raise ConnectionError("Another process has taken the name of a gateway that has closed")
            sock.send(msgspec.msgpack.encode(question))
        except OSError:
            sock.close()
            raise
        return sock

    def _ask(self, call: Call, question: Question, proceed: Callable[[Verdict], None]) -> None:
        """Call `proceed` later if the gateway agrees, and otherwise end the call."""
        try:
            sock = self._send_question(question)
        except OSError:
            call.end(REFUSED)
            return

        def read_verdict() -> None:
            reply = sock.recv(LONGEST_MESSAGE)
            verdict = msgspec.msgpack.decode(reply, type=Verdict) if reply else Verdict(REFUSED)
            if verdict.error:
                call.end(verdict.error)
            else:
                proceed(verdict)

        self._waits[sock.fileno()] = Wait(sock, select.POLLIN, call, read_verdict)


def _make_socket(call: Call) -> None:
    family, kind, protocol = (argument & _WORD for argument in call.paused.arguments[:3])
    if family not in INTERNET:
        call.end(errno.EAFNOSUPPORT)
    elif protocol not in _PROTOCOLS.get(kind & _TYPE_BITS, ()):  # type: ignore[call-overload]
        call.end(errno.EPROTONOSUPPORT)
    else:
        call.allow()


def _connect_locally(call: Call) -> None:
    try:
        address = sockets.read_address(call.paused, *call.paused.arguments[1:3])
    except PermissionError:  # the program has outlived Whorl, and this supervisor is not its ancestor
        address = b""
    path = address[2:].partition(b"\0")[0] if sockets.family_of(address) == socket.AF_UNIX else b""
    if path and resolve(call.paused.pid, path, follows_last_link=True).endswith(_RESOLVERS):
        call.end(errno.ENOENT)
    else:
        call.allow()


def _is_in_own_network(call: Call) -> bool:
    sock = sockets.borrow(call.paused)
    if sock is None:
        return False
    with sock:
        return sockets.is_in_own_network(sock)
