"""Opening a connection for a session: directly, or through the user's own proxy."""

import asyncio
import base64
import functools
import socket
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import aiohappyeyeballs
import h11
from python_socks import ProxyError
from python_socks.async_.asyncio import Proxy

from whorl.core.errors import UsageError
from whorl.core.hosts import patterns
from whorl.models import network
from whorl.safety.network import relay
from whorl.safety.network.access import Access, Refused, Target

Headers = list[tuple[bytes, bytes]]

FOR_THE_PROXY = (b"keep-alive", b"proxy-authorization", b"proxy-connection")
"""The names of the headers that concern only the connection to the proxy."""

_TIMEOUT_SECONDS = 30
_HEAD_START_SECONDS = 0.25
"""Seconds that one address has to answer before the next is tried too."""

_lookups = ThreadPoolExecutor(16, "lookup")
"""Not the event loop's own threads, which slow name servers would keep from writing logs."""


class Routing:
    def __init__(self, access: Access, env: Mapping[str, str], any_public: bool = False) -> None:
        """`env` names the user's proxies. With `any_public`, public hosts need not be on the list."""
        self.access, self.env, self.any_public = access, env, any_public

    def check_host(self, host: str) -> None:
        """Raise `Refused` unless connections may go to this host."""
        self.access.check_host(host, self.any_public)

    def proxy_for(self, target: Target, scheme: str) -> SplitResult | None:
        """Return the user's proxy for a request with this scheme, if there is one."""
        try:
            proxy = network.route(f"{scheme}://{target}", self.env).proxy
        except UsageError as error:
            raise ConnectionError(str(error)) from None
        return urlsplit(proxy) if proxy else None

    async def open(self, target: Target, scheme: str = "https") -> socket.socket:
        """Return a non-blocking socket that leads to the target. Raises `Refused`, or another `OSError`.

        `scheme` only chooses among the user's proxies: the caller adds any TLS.
        """
        self.check_host(target.host)
        self.access.on_connection(target)
        proxy = self.proxy_for(target, scheme)
        if proxy is None:
            return await self.open_directly(target)
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            if proxy.scheme.startswith("socks"):
                return await _through_socks(proxy, target)
            return await self._tunnel(proxy, target)

    async def open_directly(self, target: Target) -> socket.socket:
        """Resolve the name once, and connect only to addresses that have been checked."""
        usable = []
        refused = None
        for found in await resolve(*target):
            try:
                reached = Target(str(patterns.as_address(found[4][0])), target.port)
                self.access.check_address(target.host, reached)
                usable.append(found)
            except Refused as error:
                refused = error
        if refused and not usable:
            raise refused
        return await _connect(usable)

    async def open_proxy(self, proxy: SplitResult) -> socket.socket:
        """Return a socket on which to speak plain HTTP to one of the user's proxies."""
        sock = await _connect(await resolve(*network.host_and_port(proxy)))
        if proxy.scheme != "https":
            return sock
        try:
            tls = network.trust(network.certificates(self.env))
        except UsageError as error:
            sock.close()
            raise ConnectionError(str(error)) from None
        return await relay.start_tls(sock, tls, proxy.hostname or "")

    async def _tunnel(self, proxy: SplitResult, target: Target) -> socket.socket:
        sock = await self.open_proxy(proxy)
        try:
            fields = [(b"Host", str(target).encode()), *authorization(proxy)]
            lines = [f"CONNECT {target} HTTP/1.1".encode(), *(b": ".join(field) for field in fields)]
            await asyncio.get_running_loop().sock_sendall(sock, b"\r\n".join(lines) + b"\r\n\r\n")
            status = (await relay.read_head(sock)).splitlines()[0].partition(b" ")[2]
            if not status.startswith(b"2"):
                raise ConnectionError(f"the user's proxy answered {status.decode('latin-1')}")
        except BaseException:
            sock.close()
            raise
        return sock


class HttpRoute:
    """The way for HTTP requests to one server. Plain ones go to the user's HTTP proxy, if there is one."""

    def __init__(self, routing: Routing, target: Target, scheme: str) -> None:
        self.target = target
        self._routing, self._scheme = routing, scheme
        proxy = routing.proxy_for(target, scheme)
        self._proxy = proxy if proxy and proxy.scheme.startswith("http") and scheme == "http" else None

    async def open(self) -> socket.socket:
        if self._proxy:
            self._routing.access.on_connection(self.target)
            return await self._routing.open_proxy(self._proxy)
        return await self._routing.open(self.target, self._scheme)

    def request(self, method: bytes, path: bytes, headers: Headers) -> h11.Request:
        """Return the head of a request, which names this server whatever the program wrote."""
        host = str(self.target).removesuffix(":80" if self._scheme == "http" else ":443").encode()
        headers = [(b"Host", host), *headers]
        if self._proxy:
            path = b"http://" + host + path
            headers += authorization(self._proxy)
        return h11.Request(method=method, target=path, headers=headers)


def authorization(proxy: SplitResult) -> Headers:
    """Return the header that carries the user and password of a proxy's address, if it has them."""
    if not (proxy.username or proxy.password):
        return []
    pair = f"{unquote(proxy.username or '')}:{unquote(proxy.password or '')}"
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(pair.encode()))]


def without(headers: Iterable[tuple[bytes, bytes]], names: Collection[bytes]) -> Headers:
    """Return the headers less those with these lower-case names."""
    return [(name, value) for name, value in headers if name.lower() not in names]


async def resolve(host: str, port: int) -> list[Any]:
    """Return what `getaddrinfo` gives for TCP."""
    name = "localhost" if host.endswith(".localhost") else host
    look_up = functools.partial(socket.getaddrinfo, name, port, type=socket.SOCK_STREAM)
    return await asyncio.get_running_loop().run_in_executor(_lookups, look_up)


async def _through_socks(proxy: SplitResult, target: Target) -> socket.socket:
    try:
        return await Proxy(**network.socks_options(proxy)).connect(target.host, target.port)
    except (ProxyError, EOFError) as error:
        raise ConnectionError(str(error)) from None


async def _connect(addresses: list[Any]) -> socket.socket:
    async with asyncio.timeout(_TIMEOUT_SECONDS):
        sock = await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=_HEAD_START_SECONDS)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock
