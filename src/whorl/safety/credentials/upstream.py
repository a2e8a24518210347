"""Connecting to a server that is to be given a credential."""

import contextlib
import os
import ssl

import psutil

from whorl.core.errors import UsageError
from whorl.models import network
from whorl.safety.credentials.channel import Channel
from whorl.safety.credentials.credential import Origin
from whorl.safety.credentials.survey import Survey
from whorl.safety.network.access import Target
from whorl.safety.network.routing import Routing, authorization

Headers = list[tuple[bytes, bytes]]


class Upstream:
    """The way to one server: directly, or through the user's proxy."""

    def __init__(self, origin: Origin, target: Target, routing: Routing, tls: ssl.SSLContext | None) -> None:
        self._origin, self._target, self._routing, self._tls = origin, target, routing, tls
        proxy = routing.proxy_for(target, origin.scheme)
        self._plain_proxy = proxy if proxy and proxy.scheme.startswith("http") and not tls else None
        self._channel: Channel | None = None

    async def channel(self) -> Channel:
        """Return a channel that is ready for a request, which is the last one if that can be used again."""
        if self._channel and self._channel.is_reusable:
            self._channel.start_again()
            return self._channel
        self.close()
        if self._plain_proxy:
            server = await self._routing.open_proxy(self._plain_proxy)
        else:
            server = await self._routing.open(self._target, self._origin.scheme)
        self._channel = await Channel.to_server(server, self._tls, self._origin.host)
        return self._channel

    def addressed(self, path: bytes, headers: Headers) -> tuple[bytes, Headers]:
        """Return a request's target and headers, which name this server whatever the cell wrote."""
        headers = [(b"Host", self._origin.authority.encode()), *headers]
        if self._plain_proxy:
            return self._origin.url.encode() + path, headers + authorization(self._plain_proxy)
        return path, headers

    def close(self) -> None:
        if self._channel:
            self._channel.close()


def tls_settings(survey: Survey, certificates: str, host: str) -> ssl.SSLContext:
    """Return the user's TLS settings for a host. This blocks, and raises `OSError`."""
    try:
        context = network.trust(network.certificates(survey.env))
    except UsageError as error:
        raise ConnectionError(str(error)) from None
    context.load_verify_locations(cadata=certificates)
    if host in survey.unverified:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if host in survey.client_certificates:
        context.load_cert_chain(*survey.client_certificates[host], password="")
    return context


def is_a_cells_port(port: int) -> bool:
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
