"""The sockets on which the host serves a session's programs and their supervisors."""

import asyncio
import contextlib
import hmac
import os
import secrets
import socket
import sys
from collections.abc import Callable, Coroutine
from typing import Any
from urllib.parse import urlsplit

import msgspec

from whorl.core.hosts import patterns
from whorl.core.tasks import TaskSet, stop
from whorl.kernel.supervision.policy import Policy
from whorl.models import network
from whorl.safety.network import relay, tunnels
from whorl.safety.network.access import Target
from whorl.safety.network.proxy import Interceptor, Proxy
from whorl.safety.network.questions import (
    DNS_PORT,
    LONGEST_MESSAGE,
    REFUSED,
    GatewayContact,
    Question,
    Verdict,
)
from whorl.safety.network.resolver import Resolver
from whorl.safety.network.routing import Routing, authorization
from whorl.safety.sandbox.refusals import Refusal

Serve = Callable[[socket.socket], Coroutine[Any, Any, None]]

_LOOPBACK = "127.0.0.1"
_QUIC_PORT = 443
_QUICK_FAILURE_SECONDS = 0.3
"""How long a program's `connect` is held, so that it can fail as it would outside."""
_TIMEOUT_SECONDS = 10


class Gateway:
    def __init__(self, routing: Routing, own_proxies: list[str], interceptors: list[Interceptor]) -> None:
        """Start to listen. `own_proxies` are the addresses of the user's proxies."""
        self._routing, self._interceptors = routing, interceptors
        self._access = access = routing.access
        self._own_proxies = {_proxy_target(url): url for url in reversed(own_proxies)}
        access.closed_ports |= {target.port for target in self._own_proxies if patterns.is_local(target.host)}
        self._resolver = Resolver(access, {target.host for target in self._own_proxies})
        self._loop = asyncio.get_running_loop()
        self._tasks = TaskSet()
        self._sockets = contextlib.ExitStack()
        self._token = secrets.token_hex(16)
        self._proxy_port = port = self._listen(_loopback_listener(), self._serve_proxy)[1]
        # Passwords, since other sessions and other users can reach the port too.
        self.url = f"http://whorl:{self._token}@{_LOOPBACK}:{port}"
        """The proxy for the session's programs."""
        self.web_url = f"http://whorl:{secrets.token_hex(16)}@{_LOOPBACK}:{port}"
        """The proxy for Whorl's own requests for public pages. No cell may learn it."""
        self._routings = {self.url: routing, self.web_url: Routing(access, routing.env, any_public=True)}
        self.policies = self._listen_to_supervisors() if sys.platform == "linux" else ()

    async def close(self) -> None:
        await stop(*self._tasks)
        self._sockets.close()

    def _listen_to_supervisors(self) -> tuple[Policy]:
        self._dns = self._sockets.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self._dns.bind((_LOOPBACK, 0))
        self._dns.setblocking(False)
        self._spawn(self._receive_queries)
        questions = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        questions.bind(f"\0whorl-gateway-{secrets.token_hex(8)}")
        name = self._listen(questions, self._serve_question)
        contact = GatewayContact(name, os.getpid(), self._token, tuple(self._access.closed_ports))
        return (Policy.of("whorl.safety.network.enforcer:NetworkEnforcer", contact),)

    def _listen(self, listener: socket.socket, serve: Serve) -> Any:
        """Serve each connection to the socket, and return its address."""

        async def serve_one(client: socket.socket) -> None:
            with client:
                await serve(client)

        async def accept_all() -> None:
            while True:
                try:
                    client = await self._accept(listener)
                except OSError:  # such as too many open files
                    await asyncio.sleep(_QUICK_FAILURE_SECONDS)
                else:
                    self._spawn(serve_one, client)

        self._sockets.enter_context(listener)
        listener.setblocking(False)
        listener.listen(socket.SOMAXCONN)
        self._spawn(accept_all)
        return listener.getsockname()

    async def _accept(self, listener: socket.socket) -> socket.socket:
        client, _ = await self._loop.sock_accept(listener)
        if client.family == socket.AF_INET:
            with contextlib.suppress(OSError):
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return client

    def _spawn(self, work: Callable[..., Coroutine[Any, Any, None]], *arguments: object) -> None:
        """Run a task until the gateway closes. A connection that fails just ends."""

        async def run() -> None:
            with contextlib.suppress(OSError, msgspec.DecodeError):
                await work(*arguments)

        self._tasks.start(run())

    async def _serve_proxy(self, client: socket.socket) -> None:
        await Proxy(client, self._interceptors).serve_http(self._routing_for)

    def _routing_for(self, header: bytes) -> Routing | None:
        """Return the routing whose password a `Proxy-Authorization` header has, if any."""
        for url, routing in self._routings.items():
            [(_, expected)] = authorization(urlsplit(url))
            if hmac.compare_digest(header.partition(b" ")[2], expected.partition(b" ")[2]):
                return routing
        return None

    async def _receive_queries(self) -> None:
        while True:
            self._spawn(self._serve_query, *await self._loop.sock_recvfrom(self._dns, LONGEST_MESSAGE))
            await asyncio.sleep(0)

    async def _serve_query(self, packet: bytes, sender: tuple[str, int]) -> None:
        if reply := await self._resolver.answer(packet):
            self._dns.sendto(reply, sender)

    async def _serve_queries_over_tcp(self, client: socket.socket) -> None:
        while True:
            size = int.from_bytes(await relay.read_exactly(client, 2))
            reply = await self._resolver.answer(await relay.read_exactly(client, size))
            if reply is None:
                return
            await self._loop.sock_sendall(client, len(reply).to_bytes(2) + reply)

    async def _serve_question(self, supervisor: socket.socket) -> None:
        question = msgspec.msgpack.decode(
            await self._loop.sock_recv(supervisor, LONGEST_MESSAGE), type=Question
        )
        address = patterns.as_address(question.address)
        if address is None or not hmac.compare_digest(question.token.encode(), self._token.encode()):
            return
        target = Target(str(address), question.port)
        if question.kind == "local":
            if target.port != self._proxy_port:
                self._access.on_connection(target)
            return
        try:
            if question.kind == "stream":
                await self._serve_stream(target, supervisor)
            else:
                _send_verdict(supervisor, await self._decide_on_datagrams(target, question))
        except OSError as error:
            _send_verdict(supervisor, Verdict(error.errno or REFUSED))

    async def _decide_on_datagrams(self, target: Target, question: Question) -> Verdict:
        if target.port == DNS_PORT and question.kind == "datagrams":
            return Verdict(port=self._dns.getsockname()[1])
        if target.port == DNS_PORT:  # such a program takes a reply only from the server that it asked
            return Verdict(0 if await self._resolver.permits(question.packet, target.host) else REFUSED)
        if target.port == _QUIC_PORT and not self._access.allows(target.host):
            # QUIC hides which site it asks for. Nobody is told, since programs fall back on TCP.
            return Verdict(REFUSED)
        self._is_wholly_allowed(target)  # which raises if no allowed name leads there
        return Verdict()

    async def _serve_stream(self, target: Target, supervisor: socket.socket) -> None:
        if target.port == DNS_PORT:
            with await self._redirect_here(supervisor) as client:
                await self._serve_queries_over_tcp(client)
        elif own_proxy := self._own_proxy_at(target):
            with await self._redirect_here(supervisor) as client:
                await self._serve_as_own_proxy(own_proxy, client)
        elif self._is_wholly_allowed(target):
            self._access.on_connection(target)
            _send_verdict(supervisor, Verdict())
        else:
            name = next(filter(self._access.allows, self._resolver.names_of(target.host)), target.host)
            self._access.on_connection(Target(name, target.port))
            await self._relay(target, supervisor)

    def _is_wholly_allowed(self, target: Target) -> bool:
        """Tell whether an address is allowed, and not just some names at it. Raises `Refused` if none is."""
        if self._access.allows(target.host):
            self._access.check_address(target.host, target)
            return True
        names = self._resolver.names_of(target.host)
        allowed = next(filter(self._access.allows, names), None)
        if allowed is None:
            raise self._access.refuse(Refusal("host", names[0] if names else target.host))
        self._access.check_address(allowed, target)
        return patterns.canonical(socket.gethostname()) in names

    def _own_proxy_at(self, target: Target) -> str | None:
        hosts = {target.host, *self._resolver.names_of(target.host)}
        for proxy, url in self._own_proxies.items():
            are_local = patterns.is_local(proxy.host) and patterns.is_local(target.host)
            if proxy.port == target.port and (proxy.host in hosts or are_local):
                return url
        return None

    async def _serve_as_own_proxy(self, own_proxy: str, client: socket.socket) -> None:
        """Serve a program whose own settings name the user's proxy, through that proxy."""
        env = {**self._routing.env, "http_proxy": own_proxy, "https_proxy": own_proxy}
        routing = Routing(self._access, env)
        proxy = Proxy(client, self._interceptors)
        if (await relay.peek(client)).startswith(b"\5"):
            await proxy.serve_socks(routing)
        else:
            await proxy.serve_http(lambda _: routing)

    async def _relay(self, target: Target, supervisor: socket.socket) -> None:
        """Carry the connection of a program that ignores proxy variables, to see which site it asks for."""
        with socket.socket(socket.AF_INET6 if ":" in target.host else socket.AF_INET) as server:
            server.setblocking(False)
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connecting = asyncio.create_task(self._loop.sock_connect(server, target))
            try:
                await asyncio.wait([connecting], timeout=_QUICK_FAILURE_SECONDS)
                if connecting.done():
                    connecting.result()
                with await self._redirect_here(supervisor) as client:
                    await connecting
                    await tunnels.join(client, server, target, self._routing)
            finally:
                await stop(connecting)

    async def _redirect_here(self, supervisor: socket.socket) -> socket.socket:
        """Have the program's socket connected to this process instead, and return the other end."""
        with _loopback_listener() as listener:
            listener.setblocking(False)
            _send_verdict(supervisor, Verdict(port=listener.getsockname()[1]))
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                return await self._accept(listener)


def _proxy_target(url: str) -> Target:
    """Return where one of the user's proxies listens."""
    return Target(patterns.host_of(url) or "", network.host_and_port(urlsplit(url))[1])


def _loopback_listener() -> socket.socket:
    listener = socket.create_server((_LOOPBACK, 0))
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # the system's choice may pace packets, which only costs time here
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
    return listener


def _send_verdict(supervisor: socket.socket, verdict: Verdict) -> None:
    supervisor.send(msgspec.msgpack.encode(verdict))
    supervisor.close()
