"""Taking over the connections to servers that have a credential, and choosing the login for each request."""

import asyncio
import contextlib
import os
import re
import socket
import ssl
from collections.abc import Callable

import psutil

from whorl.core.hosts import patterns
from whorl.safety.credentials import advice, trusted_certificates
from whorl.safety.credentials.credential import Credential, Login, Lookup, Origin
from whorl.safety.credentials.forwarding import Forwarder
from whorl.safety.credentials.http_connection import HttpConnection, Upstream
from whorl.safety.credentials.scan import ConfigScan
from whorl.safety.network import relay, tunnels
from whorl.safety.network.access import Target
from whorl.safety.network.proxy import Interceptor
from whorl.safety.network.routing import HttpRoute, Routing
from whorl.safety.sandbox.refusals import Advice

_HTTP_REQUEST = re.compile(rb"[A-Z]+ /")
_HTTP_2, _HTTP_1 = b"\x02h2", b"\x08http/1.1"
"""As a TLS client lists the protocols that it speaks."""
_SECONDS_FOR_A_GREETING = 10
_SECONDS_TO_TRUST_A_PORT = 2
"""One search of the cells' processes serves a burst of requests, such as an installer's."""


class Signing(Interceptor):
    _scan: ConfigScan

    def __init__(
        self,
        tls_for_cells: Callable[[str], ssl.SSLContext],
        learn: Callable[..., None],
        advise: Callable[[Advice], None],
        for_git: bool,
    ) -> None:
        """`learn` gets each secret before it is used. `advise` gets notes for the model and the user."""
        self._tls_for_cells, self._learn, self._advise, self._for_git = tls_for_cells, learn, advise, for_git
        self._answers: dict[Lookup, Login] = {}
        self._tls: dict[str, ssl.SSLContext] = {}
        self._ports_trusted_until: dict[int, float] = {}

    def use(self, scan: ConfigScan) -> None:
        """Sign in with what this scan has found, and drop what came from the last one."""
        self._scan = scan
        self._answers.clear()
        self._tls.clear()

    async def claims(self, target: Target) -> bool:
        return any(self._credentials_for(Origin(scheme, *target)) for scheme in ("https", "http"))

    async def forward(self, client: socket.socket, head: bytes, target: Target, routing: Routing) -> None:
        origin = Origin("http", *target)
        route = HttpRoute(self._routing_for(origin, routing), target, "http")
        with contextlib.closing(Upstream(route, None)) as server:
            connection = await HttpConnection.from_client(client, None, head)
            await Forwarder(connection, server, origin, self).serve(only_once=True)

    async def serve(self, client: socket.socket, target: Target, routing: Routing) -> None:
        scheme = await _scheme_spoken(client)
        origin = Origin(scheme or "https", *target)
        routing = self._routing_for(origin, routing)
        server = await self._connect(origin, target, routing) if scheme else None
        if server is None:
            with await routing.open(target) as plain:
                await tunnels.join(client, plain, target, routing)
            return
        with contextlib.closing(server):
            tls = self._tls_for_cells(origin.host) if scheme == "https" else None
            await Forwarder(await HttpConnection.from_client(client, tls), server, origin, self).serve()

    async def login_for(self, origin: Origin, request: str, has_stand_in: bool) -> Login | None:
        if self._for_git and not has_stand_in:
            return None  # like the user's own git, it signs in only where the server demands it
        covering = [credential for credential in self._credentials_for(origin) if credential.covers(request)]
        if not covering or await self._is_served_by_a_cell(origin):
            return None
        return await self._login(max(covering, key=lambda credential: len(credential.path)))

    def login_was_rejected(self) -> None:
        self._answers.clear()  # a helper may have a newer token

    def login_was_missed(self, origin: Origin, request: str, has_stand_in: bool) -> None:
        credentials = self._credentials_for(origin)
        if not request or any(credential.covers(request) for credential in credentials):
            return
        if note := advice.for_request(origin, request, credentials, self._for_git, has_stand_in):
            self._advise(note)

    def _credentials_for(self, origin: Origin) -> list[Credential]:
        credentials = self._scan.git_credentials if self._for_git else self._scan.credentials
        return [credential for credential in credentials if credential.origin.includes(origin)]

    def _routing_for(self, origin: Origin, routing: Routing) -> Routing:
        """Return the routing, in which git's own setting of a proxy overrides the environment's."""
        scan = self._scan
        if not (self._for_git and origin in scan.git_proxies):
            return routing
        env = {name: value for name, value in scan.env.items() if not name.lower().endswith("_proxy")}
        exempt = scan.env.get("no_proxy") or scan.env.get("NO_PROXY", "")
        return Routing(routing.access, env | {"all_proxy": scan.git_proxies[origin], "no_proxy": exempt})

    async def _connect(self, origin: Origin, target: Target, routing: Routing) -> Upstream | None:
        """Connect to the server, unless there is no login for it or its certificate does not pass.

        The cell then gets a plain tunnel, and can judge the certificate by settings of its own.
        """
        if not await self._has_login(origin):
            return None
        try:
            tls = await self._tls_for(origin.host) if origin.scheme == "https" else None
        except OSError as error:
            text = f"The sandbox cannot sign in to {origin.url} with the user's TLS settings: {error}"
            self._advise(Advice(text))
            return None
        server = Upstream(HttpRoute(routing, target, origin.scheme), tls)
        try:
            await server.connection()
        except ssl.SSLError as error:
            self._advise(advice.for_certificate(origin, error))
            return None
        return server

    async def _has_login(self, origin: Origin) -> bool:
        for credential in self._credentials_for(origin):
            if await self._login(credential):
                return True
        return False

    async def _login(self, credential: Credential) -> Login | None:
        source = credential.login
        if isinstance(source, Login):
            login = source
        elif answer := self._answers.get(source) or await source():
            login = self._answers[source] = answer
        else:
            return None
        self._learn(*login.secrets)
        return login

    async def _tls_for(self, host: str) -> ssl.SSLContext:
        if host not in self._tls:
            self._tls[host] = await asyncio.to_thread(trusted_certificates.tls_settings, self._scan, host)
        return self._tls[host]

    async def _is_served_by_a_cell(self, origin: Origin) -> bool:
        now = asyncio.get_running_loop().time()
        port = origin.port or 0
        if not patterns.is_local(origin.host) or now < self._ports_trusted_until.get(port, 0):
            return False
        if await asyncio.to_thread(_cell_serves, port):
            return True
        self._ports_trusted_until[port] = now + _SECONDS_TO_TRUST_A_PORT
        return False


async def _scheme_spoken(client: socket.socket) -> str | None:
    """Tell by a tunnel's first bytes whether it is for HTTP/1.1, with or without TLS."""
    try:
        greeting = await asyncio.wait_for(relay.peek(client), _SECONDS_FOR_A_GREETING)
    except TimeoutError:  # in some protocols the server speaks first
        return None
    if greeting.startswith(tunnels.TLS_HANDSHAKE):
        return None if _HTTP_2 in greeting and _HTTP_1 not in greeting else "https"
    return "http" if _HTTP_REQUEST.match(greeting) else None


def _cell_serves(port: int) -> bool:
    """Tell whether a cell serves this port of this machine, as it could while a registry is down.

    Confined programs are the host's grandchildren, or further down. This blocks.
    """
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if process.ppid() == os.getpid():
                continue
            if any(connection.laddr.port == port for connection in process.net_connections("tcp")):
                return True
    return False
