"""DNS for a session's programs: it looks up only allowed names, and remembers where they led.

A query is one name and a type, and the system's resolver does the looking up, so no DNS library is needed.
"""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from whorl.core.hosts import patterns
from whorl.safety.network.access import Access, Refused, Target
from whorl.safety.network.questions import DNS_PORT
from whorl.safety.network.routing import resolve
from whorl.safety.sandbox.refusals import Refusal

_HEADER = struct.Struct("!6H")
_FAMILIES = {1: socket.AF_INET, 28: socket.AF_INET6}
"""By the type of a record."""
_ANSWER, _RECURSION_WANTED, _FAILED, _NO_SUCH_NAME = 0x8080, 0x0100, 2, 3
_NAME_OF_QUESTION, _INTERNET = 0xC00C, 1
_SECONDS_VALID = 30
_TIMEOUT_SECONDS = 5
_MOST_RECORDS = 8
"""So that an answer fits in 512 bytes."""


class _Query(NamedTuple):
    id: int
    name: str
    kind: int
    question: bytes


class Resolver:
    def __init__(self, access: Access, proxy_hosts: Collection[str]) -> None:
        """The names of the user's proxies resolve too, since the gateway stands in for those."""
        self._access, self._proxy_hosts = access, proxy_hosts
        self._names: dict[str, set[str]] = {}
        """By address."""

    def names_of(self, address: str) -> list[str]:
        """Return the names by which a program may have found an address: ours, then `/etc/hosts`'s."""
        names = sorted(self._names.get(address, ()))
        for first, *others in _rows("/etc/hosts"):
            if patterns.canonical(first) == address:
                names += filter(None, map(patterns.canonical, others))
        return names

    async def answer(self, packet: bytes) -> bytes | None:
        """Return the reply to a query, or None if the packet is no query."""
        query = _parse(packet)
        if query is None:
            return None
        try:
            return await self._look_up(query)
        except Refused:
            return _reply(query, _NO_SUCH_NAME)
        except OSError:
            return _reply(query, _FAILED)

    async def permits(self, packet: bytes, server: str) -> bool:
        """Tell whether a program may send this packet to a name server itself."""
        query = _parse(packet)
        if query is None:
            return False
        try:
            if server not in _configured("nameserver"):
                self._access.check_host(server)
                self._access.check_address(server, Target(server, DNS_PORT))
            await self._look_up(query)
        except OSError:
            return False
        return True

    async def _look_up(self, query: _Query) -> bytes:
        name = patterns.canonical(query.name)
        if name is None or name.endswith(".arpa"):  # programs ask for an address's name only to show it
            raise Refused(Refusal("none", query.name, "it is not the name of a host"))
        listed = self._listed_name(name)
        if query.kind not in _FAMILIES:
            return await _ask_name_server(query)
        try:
            found = await resolve(name, 0)
        except socket.gaierror as error:
            return _reply(query, _FAILED if error.errno == socket.EAI_AGAIN else _NO_SUCH_NAME)
        records = []
        for family, _, _, _, socket_address in found:
            address = patterns.as_address(str(socket_address[0]))
            assert address
            self._names.setdefault(str(address), set()).add(listed)
            if family == _FAMILIES[query.kind]:
                records.append(socket.inet_pton(family, str(socket_address[0]).partition("%")[0]))
        return _reply(query, 0, records[:_MOST_RECORDS])

    def _listed_name(self, name: str) -> str:
        """Return the name as the list has it, perhaps without a search domain. Raises `Refused`."""
        stems = [name.removesuffix(f".{domain}") for domain in _configured("search", "domain")]
        for candidate in (name, *stems):
            if self._access.allows(candidate) or candidate in self._proxy_hosts:
                return candidate
        meant = min([name, *(stem for stem in stems if "." in stem)], key=len)
        raise self._access.refuse(Refusal("host", meant))


async def _ask_name_server(query: _Query) -> bytes:
    """Send only the question on, for the types of record that the system's resolver does not give."""
    loop = asyncio.get_running_loop()
    server = next(iter(_configured("nameserver")), "127.0.0.1")
    with socket.socket(socket.AF_INET6 if ":" in server else socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.setblocking(False)
        sock.connect((server, DNS_PORT))
        sock.send(_HEADER.pack(query.id, _RECURSION_WANTED, 1, 0, 0, 0) + query.question)
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            return await loop.sock_recv(sock, 1 << 16)


def _parse(packet: bytes) -> _Query | None:
    with contextlib.suppress(struct.error, IndexError, UnicodeError):
        identity, _, questions, *_ = _HEADER.unpack_from(packet)
        labels = []
        position = _HEADER.size
        while size := packet[position]:
            labels.append(packet[position + 1 : position + 1 + size].decode("ascii"))
            position += 1 + size
        kind, _ = struct.unpack_from("!2H", packet, position + 1)
        if questions == 1 and not any("." in label for label in labels):
            return _Query(identity, ".".join(labels), kind, packet[_HEADER.size : position + 5])
    return None


def _reply(query: _Query, code: int, records: Collection[bytes] = ()) -> bytes:
    reply = _HEADER.pack(query.id, _ANSWER | _RECURSION_WANTED | code, 1, len(records), 0, 0) + query.question
    for data in records:
        reply += struct.pack("!3HIH", _NAME_OF_QUESTION, query.kind, _INTERNET, _SECONDS_VALID, len(data))
        reply += data
    return reply


def _configured(*keys: str) -> list[str]:
    """Return the hosts that `/etc/resolv.conf` lists under these keys."""
    values = [value for key, *others in _rows("/etc/resolv.conf") if key in keys for value in others]
    return list(filter(None, map(patterns.canonical, values)))


def _rows(path: str) -> list[list[str]]:
    try:
        lines = Path(path).read_text("utf-8", "replace").splitlines()
    except OSError:
        return []
    rows = (line.partition("#")[0].split() for line in lines)
    return list(filter(None, rows))
