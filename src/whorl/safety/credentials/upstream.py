"""Connecting to a server that is to be given a credential."""

import contextlib
import os
import ssl

import psutil

from whorl.core.errors import UsageError
from whorl.models import network
from whorl.safety.credentials.http_connection import HttpConnection
from whorl.safety.credentials.scan import ConfigScan
from whorl.safety.network.routing import HttpRoute


class Upstream:
    """The connection to one server, which is opened again whenever it cannot be reused."""

    def __init__(self, route: HttpRoute, tls: ssl.SSLContext | None) -> None:
        self.route, self._tls = route, tls
        self._connection: HttpConnection | None = None

    async def connection(self) -> HttpConnection:
        """Return a connection that is ready for a request."""
        if self._connection and self._connection.is_reusable:
            self._connection.start_again()
            return self._connection
        self.close()
        server = await self.route.open()
        self._connection = await HttpConnection.to_server(server, self._tls, self.route.target.host)
        return self._connection

    def close(self) -> None:
        if self._connection:
            self._connection.close()


def tls_settings(scan: ConfigScan, host: str) -> ssl.SSLContext:
    """Return the user's TLS settings for a host. This blocks, and raises `OSError`."""
    try:
        context = network.trust(network.certificates(scan.env))
    except UsageError as error:
        raise ConnectionError(str(error)) from None
    if scan.certificates:
        context.load_verify_locations(cadata=scan.certificates)
    if host in scan.unverified:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if host in scan.client_certificates:
        context.load_cert_chain(*scan.client_certificates[host], password="")
    return context


def is_served_by_a_cell(port: int) -> bool:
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
