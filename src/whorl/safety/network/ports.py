"""Private ports: programs in separate sandboxes listen on the same TCP port, and each reaches its own.

The supervisor gives a program that binds a port a spare one instead, and sends the sandbox's connections
there. Every other port is untouched, so the gateway and the user's own services work as before.
"""

import contextlib
import errno
import os
import random
import socket
import struct
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from whorl.core.hosts import patterns
from whorl.kernel.frames import Start
from whorl.kernel.supervision import processes
from whorl.kernel.supervision.enforcer import Answer
from whorl.kernel.supervision.libc import call as system_call
from whorl.kernel.supervision.listener import Paused
from whorl.kernel.supervision.policy import Policy
from whorl.kernel.supervision.seccomp import NOTIFY, Rule, number_of
from whorl.safety.network import sockets
from whorl.safety.network.connecting import CONNECT, INTERNET, Call, Connector
from whorl.safety.sandbox.confinement.abilities import abilities

_BIND, _OWN_ADDRESS, _PEERS_ADDRESS = number_of(49, 200), number_of(51, 204), number_of(52, 205)
_SET_OPTION = number_of(54, 208)
_BEFORE_BINDING = ((socket.SOL_SOCKET, socket.SO_REUSEPORT), (socket.IPPROTO_IPV6, socket.IPV6_V6ONLY))
"""The options that decide whether two sockets can listen on one port."""
_SPARE = range(61000, 65536)
"""Above those that Linux gives out by itself."""
_TRIES = 200
_ENFORCER = f"{__name__}:PortEnforcer"


class _Settings(Struct, frozen=True):
    folder: bytes


def private(start: Start, folder: Path) -> Start:
    """Give a confined start private ports, which it shares with all that are given the same folder.

    The folder must exist, out of cells' reach. Where the system has no supervision, ports stay shared.
    """
    if start.confinement is None or not abilities().supervision:
        return start
    policy = Policy.of(_ENFORCER, _Settings(bytes(folder)))
    return replace(start, policies=(policy, *start.policies))


def are_private(start: Start) -> bool:
    return any(policy.enforcer == _ENFORCER for policy in start.policies)


class PortEnforcer(Connector):
    """Keeps, for each private port, a link in the folder: its name is the port, and its target the spare."""

    def __init__(self, settings: bytes) -> None:
        super().__init__()
        self._folder = msgspec.msgpack.decode(settings, type=_Settings).folder
        self._claims: dict[int, socket.socket] = {}
        self._asked_for: dict[int, int] = {}
        """The port that each spare in use here stands for."""
        # Where a socket cannot be borrowed, these two hold what is known of it, by its inode.
        self._options: dict[int, dict[tuple[int, int], bytes]] = {}
        self._bound: dict[int, bytes] = {}

    def rules(self) -> list[Rule]:
        rules = [Rule(number, NOTIFY) for number in (_BIND, CONNECT, _OWN_ADDRESS, _PEERS_ADDRESS)]
        if not sockets.can_borrow():
            rules.append(Rule(_SET_OPTION, NOTIFY, 2, values=[name for _, name in _BEFORE_BINDING]))
        return rules

    def decide(self, listener: int, paused: Paused) -> Answer | None:
        call = Call(listener, paused)
        with contextlib.suppress(OSError):  # its arguments are wrong, and the call will say so
            if paused.number in (_BIND, CONNECT):
                return self._redirect(call)
            if paused.number in (_OWN_ADDRESS, _PEERS_ADDRESS) and self._asked_for:
                return self._tell_address(call)
            if paused.number == _SET_OPTION:
                self._note_option(paused)
        return None

    def close(self) -> None:
        super().close()
        while self._claims:
            self._claims.popitem()[1].close()

    def _redirect(self, call: Call) -> Answer | None:
        protocol = sockets.protocol_of(call.paused)
        if not protocol.startswith("TCP"):
            return None
        address = sockets.read_address(call.paused, *call.paused.arguments[1:3])
        host, port = sockets.destination_of(address)
        if sockets.family_of(address) not in INTERNET or not port:
            return None
        if call.paused.number == _BIND:
            return partial(call.attempt, partial(self._bind, call, protocol, address, port))
        spare = self._spare_of(port) if patterns.is_local(host) else None
        if spare is None:
            return None
        return partial(call.attempt, partial(self.connect, call, protocol, _with_port(address, spare)))

    def _bind(self, call: Call, protocol: str, address: bytes, port: int) -> None:
        spare = self._spare_of(port) or self._choose_spare(port)
        self._claim(spare)  # again, if the kernel that chose it has ended
        sock = sockets.borrow(call.paused)
        if sock is None:
            sock = self._substitute(call, protocol)
            self._bound[os.fstat(sock.fileno()).st_ino] = _with_port(address, spare)
        with sock:
            if sock.family not in INTERNET:
                raise OSError(errno.EBADF, "The socket was replaced meanwhile")
            system_call("bind", sock.fileno(), _with_port(address, spare), len(address))
        call.end()

    def _note_option(self, paused: Paused) -> None:
        level, name = (argument & 0xFFFFFFFF for argument in paused.arguments[1:3])
        if (level, name) in _BEFORE_BINDING:
            value = processes.memory(paused, paused.arguments[3], 4)
            self._options.setdefault(sockets.inode_of(paused), {})[level, name] = value

    def _substitute(self, call: Call, protocol: str) -> socket.socket:
        """Put a new socket in the place of the call's, with the options that matter for binding."""
        options = self._options.pop(sockets.inode_of(call.paused), {})
        sock = sockets.substitute(call.listener, call.paused, protocol)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        for (level, name), value in options.items():
            with contextlib.suppress(OSError):  # it failed for the program too
                sock.setsockopt(level, name, value)
        return sock

    def _real_address(self, paused: Paused) -> bytes:
        """Return the address that the call asks about, which is empty if it cannot be learned."""
        is_peers = paused.number == _PEERS_ADDRESS
        sock = sockets.borrow(paused)
        if sock is None:
            return b"" if is_peers else self._bound.get(sockets.inode_of(paused), b"")
        with sock:
            return sockets.address_of(sock, is_peers)

    def _tell_address(self, call: Call) -> Answer | None:
        """Answer with the port that the program asked for, if the socket has a spare."""
        paused = call.paused
        address = self._real_address(paused) if sockets.protocol_of(paused).startswith("TCP") else b""
        if not address:
            return None
        port = self._asked_for.get(sockets.destination_of(address)[1])
        if port is None:
            return None
        room = int.from_bytes(processes.memory(paused, paused.arguments[2], 4), "little")
        processes.write_memory(paused, paused.arguments[1], _with_port(address, port)[:room])
        processes.write_memory(paused, paused.arguments[2], struct.pack("I", len(address)))
        return call.end

    def _spare_of(self, port: int) -> int | None:
        try:
            spare = int(os.readlink(b"%b/%d" % (self._folder, port)))
        except FileNotFoundError:
            return None
        self._asked_for[spare] = port
        return spare

    def _choose_spare(self, port: int) -> int:
        for spare in random.SystemRandom().sample(_SPARE, _TRIES):
            if _is_free(spare) and self._claim(spare):
                with contextlib.suppress(FileExistsError):  # another supervisor has just chosen
                    os.symlink(b"%d" % spare, b"%b/%d" % (self._folder, port))
                return self._spare_of(port) or spare
        raise OSError(errno.EADDRINUSE, "No spare port is left")

    def _claim(self, spare: int) -> bool:
        """Keep every other sandbox from choosing a spare, even while nothing listens on it."""
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0whorl-port-{spare}")
        except OSError:
            claim.close()
            return False
        self._claims[spare] = claim
        return True


def _with_port(address: bytes, port: int) -> bytes:
    return address[:2] + port.to_bytes(2) + address[4:]


def _is_free(port: int) -> bool:
    with socket.socket() as sock:
        try:
            sock.bind(("", port))
        except OSError:
            return False
    return True
