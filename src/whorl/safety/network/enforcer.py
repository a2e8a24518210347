"""Enforcing where a confined process may connect and send.

Loopback is open. About any other address it asks the session's gateway, so the list can change while a
program runs. If the gateway has gone, the answer is no.
"""

import contextlib
import errno
import os
import select
import socket
import struct
from collections.abc import Callable, Collection
from functools import partial
from typing import Literal, NamedTuple

import msgspec

from whorl.core.hosts import patterns
from whorl.kernel.supervision import processes
from whorl.kernel.supervision.arguments import resolve
from whorl.kernel.supervision.enforcer import Answer, Enforcer
from whorl.kernel.supervision.libc import repeating_timer
from whorl.kernel.supervision.listener import Paused, finish, release
from whorl.kernel.supervision.seccomp import ALLOW, NOTIFY, Rule, number_of
from whorl.safety.network import sockets
from whorl.safety.network.questions import (
    DNS_PORT,
    LONGEST_MESSAGE,
    REFUSED,
    GatewayContact,
    Question,
    Verdict,
)

_SOCKET, _CONNECT = number_of(41, 198), number_of(42, 203)
_SEND_TO, _SEND_MESSAGE, _SEND_MESSAGES = number_of(44, 206), number_of(46, 211), number_of(307, 269)
_FLAGS_AT = {_SEND_TO: 3, _SEND_MESSAGE: 2, _SEND_MESSAGES: 3}
_WORD, _TYPE_BITS, _FAST_OPEN = 0xFFFFFFFF, 0xF, 0x20000000
_NETLINK, _CRYPTOGRAPHY = 16, 38
_INTERNET = (socket.AF_INET, socket.AF_INET6)
_PROTOCOLS = {
    socket.SOCK_STREAM: (0, socket.IPPROTO_TCP),
    socket.SOCK_DGRAM: (0, socket.IPPROTO_UDP, socket.IPPROTO_ICMP, socket.IPPROTO_ICMPV6),
}
"""The others, such as SCTP, have ways to name a peer that would pass unseen."""
_INTERNET_PROTOCOLS = ("TCP", "UDP", "PING")
_INTERRUPTED = 512
"""Linux's `ERESTARTSYS`: the signal is handled, and then the call starts again or fails with `EINTR`."""
_SIGNAL_CHECK_SECONDS = 0.1
"""Seconds between looks at a process that waits for a connection. Linux holds its signals back meanwhile."""
_RESOLVERS = (b"/nscd/socket", b"/systemd/resolve/io.systemd.Resolve", b"/avahi-daemon/socket")
"""Services that would look up any name. Without them, the C library asks DNS itself."""


class _Call(NamedTuple):
    listener: int
    paused: Paused

    def allow(self) -> None:
        release(self.listener, self.paused.id)

    def end(self, error: int = 0) -> None:
        finish(self.listener, self.paused.id, error=error)

    def attempt(self, step: Callable[[], None]) -> None:
        """Take a step towards the answer. If it fails, so does the call."""
        try:
            step()
        except OSError as error:
            self.end(error.errno or REFUSED)


class _Wait(NamedTuple):
    sock: socket.socket
    events: int
    call: _Call
    then: Callable[[], None]


class NetworkEnforcer(Enforcer):
    def __init__(self, settings: bytes) -> None:
        self._contact = msgspec.msgpack.decode(settings, type=GatewayContact)
        self._waits: dict[int, _Wait] = {}
        self._timer: int | None = None

    def rules(self) -> list[Rule]:
        return [
            Rule(_SOCKET, ALLOW, 0, values=[socket.AF_UNIX, _NETLINK, _CRYPTOGRAPHY], otherwise=NOTIFY),
            Rule(_CONNECT, NOTIFY),
            Rule(_SEND_TO, NOTIFY, 5, _WORD),  # only if it has an address
            Rule(_SEND_MESSAGE, NOTIFY),
            Rule(_SEND_MESSAGES, NOTIFY),
        ]

    def restrict_process(self) -> None:
        sockets.forbid_own_connections()

    def decide(self, listener: int, paused: Paused) -> Answer | None:
        if paused.number == _SOCKET:
            step = _make_socket
        elif paused.number == _CONNECT:
            step = self._connect
        elif paused.number in _FLAGS_AT:
            step = self._send
        else:
            return None
        call = _Call(listener, paused)
        return partial(call.attempt, partial(step, call))

    def waits_for(self) -> dict[int, int]:
        wanted = {descriptor: wait.events for descriptor, wait in self._waits.items()}
        if wanted and self._timer is not None:
            wanted[self._timer] = select.POLLIN
        return wanted

    def serve(self, ready: Collection[int]) -> None:
        for wait in [self._waits.pop(descriptor) for descriptor in ready if descriptor != self._timer]:
            with wait.sock:
                wait.call.attempt(wait.then)
        if self._timer is not None and self._timer in ready:
            os.read(self._timer, 8)
            self._pass_on_signals()

    def close(self) -> None:
        while self._waits:
            self._waits.popitem()[1].sock.close()
        if self._timer is not None:
            os.close(self._timer)
            self._timer = None

    def _pass_on_signals(self) -> None:
        """Interrupt each wait for a connection whose thread has been sent a signal."""
        for descriptor, wait in list(self._waits.items()):
            with contextlib.suppress(OSError):  # the process has gone
                if wait.events == select.POLLOUT and processes.has_a_signal(wait.call.paused):
                    self._waits.pop(descriptor).sock.close()
                    wait.call.end(_INTERRUPTED)

    def _connect(self, call: _Call) -> None:
        protocol = sockets.protocol_of(call.paused)
        if not protocol.startswith(_INTERNET_PROTOCOLS):
            _connect_locally(call)
            return
        address = sockets.read_address(call.paused, *call.paused.arguments[1:3])
        proceed = partial(self._make_connection, call, protocol, address)
        if sockets.family_of(address) not in _INTERNET:  # this disconnects the socket, or fails
            proceed(Verdict())
            return
        host, port = sockets.destination_of(address)
        if self._is_open(host, port) or _is_in_own_network(call):
            proceed(Verdict())
            return
        kind: Literal["stream", "datagrams"] = "stream" if protocol.startswith("TCP") else "datagrams"
        self._ask(call, Question(self._contact.token, kind, host, port), proceed)

    def _make_connection(self, call: _Call, protocol: str, address: bytes, verdict: Verdict) -> None:
        """Connect for the process, which could otherwise change the address after it was checked."""
        sock = sockets.borrow(call.paused)
        if sock is None and not verdict.port:
            call.allow()
            return
        with sock or sockets.substitute(call.listener, call.paused, protocol) as sock:
            is_same_kind = (sock.type == socket.SOCK_STREAM) == protocol.startswith("TCP")
            if sock.family not in _INTERNET or not is_same_kind:
                raise OSError(errno.EBADF, "The socket was replaced meanwhile")
            if verdict.port:
                address = sockets.loopback_address(sock, verdict.port)
            if sockets.start_connecting(sock, address):
                self._await_connection(call, socket.socket(fileno=os.dup(sock.fileno())), address)
            else:
                call.end()

    def _await_connection(self, call: _Call, sock: socket.socket, address: bytes) -> None:
        def finish_connecting() -> None:
            sockets.start_connecting(sock, address)  # a second call reports how the first has ended
            call.end()

        if self._timer is None:
            self._timer = repeating_timer(_SIGNAL_CHECK_SECONDS)
        self._waits[sock.fileno()] = _Wait(sock, select.POLLOUT, call, finish_connecting)

    def _send(self, call: _Call) -> None:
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

    def _ask_all(self, call: _Call, questions: list[Question]) -> None:
        if questions:
            self._ask(call, questions[0], lambda _: self._ask_all(call, questions[1:]))
        else:
            call.allow()

    def _is_open(self, host: str, port: int) -> bool:
        return patterns.is_local(host) and port not in self._contact.closed_ports

    def _ask(self, call: _Call, question: Question, proceed: Callable[[Verdict], None]) -> None:
        """Call `proceed` later if the gateway agrees, and otherwise end the call."""
        sock = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        try:
            sock.connect(self._contact.gateway)
            pid, _, _ = struct.unpack("3i", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            if pid != self._contact.gateway_pid:
                raise ConnectionError("Another process has taken the name of a gateway that has closed")
            sock.send(msgspec.msgpack.encode(question))
        except OSError:
            sock.close()
            call.end(REFUSED)
            return

        def read_verdict() -> None:
            reply = sock.recv(LONGEST_MESSAGE)
            verdict = msgspec.msgpack.decode(reply, type=Verdict) if reply else Verdict(REFUSED)
            if verdict.error:
                call.end(verdict.error)
            else:
                proceed(verdict)

        self._waits[sock.fileno()] = _Wait(sock, select.POLLIN, call, read_verdict)


def _make_socket(call: _Call) -> None:
    family, kind, protocol = (argument & _WORD for argument in call.paused.arguments[:3])
    if family not in _INTERNET:
        call.end(errno.EAFNOSUPPORT)
    elif protocol not in _PROTOCOLS.get(kind & _TYPE_BITS, ()):  # type: ignore[call-overload]
        call.end(errno.EPROTONOSUPPORT)
    else:
        call.allow()


def _connect_locally(call: _Call) -> None:
    try:
        address = sockets.read_address(call.paused, *call.paused.arguments[1:3])
    except PermissionError:  # the program has outlived Whorl, and this supervisor is not its ancestor
        address = b""
    path = address[2:].partition(b"\0")[0] if sockets.family_of(address) == socket.AF_UNIX else b""
    if path and resolve(call.paused.pid, path, follows_last_link=True).endswith(_RESOLVERS):
        call.end(errno.ENOENT)
    else:
        call.allow()


def _is_in_own_network(call: _Call) -> bool:
    sock = sockets.borrow(call.paused)
    if sock is None:
        return False
    with sock:
        return sockets.is_in_own_network(sock)
