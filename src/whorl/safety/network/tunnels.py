"""Joining a program to a server, once its first bytes name no host that is off the list.

One address often serves many sites, so reaching an allowed host's address must not open the others.
"""

import asyncio
import contextlib
import functools
import re
import socket
import ssl

from whorl.core.hosts import patterns
from whorl.safety.network import relay
from whorl.safety.network.access import Target
from whorl.safety.network.routing import Routing

TLS_HANDSHAKE = b"\x16\x03"
_HTTP_REQUEST = re.compile(rb"[A-Z]+ \S+ HTTP/1\.[01]\r\n")
_HOST_HEADER = re.compile(rb"^host:[ \t]*(\S+)", re.IGNORECASE | re.MULTILINE)
_LONGEST_HELLO = 1 << 16


async def join(client: socket.socket, server: socket.socket, target: Target, routing: Routing) -> None:
    """Relay both ways until the connection ends. Raises `OSError`."""

    async def upward() -> None:
        greeting, names = await _read_greeting(client)
        is_allowed_address = patterns.as_address(target.host) and routing.access.allows(target.host)
        if not (is_allowed_address or patterns.is_local(target.host)):
            for name in names - {target.host}:
                routing.check_host(name)
        await asyncio.get_running_loop().sock_sendall(server, greeting)
        await relay.copy(client, server)

    await relay.run_both_ways(upward(), relay.copy(server, client))


async def _read_greeting(client: socket.socket) -> tuple[bytes, set[str]]:
    """Read the start of a TLS or an HTTP connection, and return it with the hosts that it names."""
    waiting = await relay.peek(client)
    greeting = b""
    hosts: list[str] = []
    if waiting.startswith(TLS_HANDSHAKE):
        greeting, hosts = await _read_hello(client)
    elif _HTTP_REQUEST.match(waiting):
        greeting = await relay.read_head(client)
        hosts = [value.decode("latin-1") for value in _HOST_HEADER.findall(greeting)]
    names = (patterns.host_of(f"//{host}") for host in hosts)
    return greeting, set(filter(None, names))


async def _read_hello(client: socket.socket) -> tuple[bytes, list[str]]:
    """Read a TLS hello and its server name. OpenSSL parses it, as a server with no certificate."""
    incoming = ssl.MemoryBIO()
    hello = b""
    reader = _hello_context().wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    while len(hello) < _LONGEST_HELLO:
        data = await asyncio.get_running_loop().sock_recv(client, _LONGEST_HELLO)
        if not data:
            break
        hello += data
        incoming.write(data)
        try:
            with contextlib.suppress(ssl.SSLWantReadError):
                reader.do_handshake()
        except ssl.SSLError:
            return hello, vars(reader).get("asked_for", [])
    raise ConnectionError("the TLS hello does not end")


@functools.cache
def _hello_context() -> ssl.SSLContext:
    def note(reader: ssl.SSLObject | ssl.SSLSocket, name: str | None, _: object) -> int:
        vars(reader)["asked_for"] = [name] if name else []
        return ssl.ALERT_DESCRIPTION_HANDSHAKE_FAILURE

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = note
    return context
