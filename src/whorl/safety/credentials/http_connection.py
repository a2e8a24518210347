"""The HTTP/1.1 connections from a cell and to a server, on sockets that may carry TLS."""

import asyncio
import socket
import ssl

import h11

from whorl.safety.network.relay import LONGEST_HEAD, copy_stream
from whorl.safety.network.routing import HttpRoute

_CHUNK_BYTES = 1 << 18


class HttpConnection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, is_server: bool) -> None:
        self._reader, self._writer = reader, writer
        self.http = h11.Connection(h11.SERVER if is_server else h11.CLIENT, LONGEST_HEAD)

    @classmethod
    async def from_client(
        cls, client: socket.socket, tls: ssl.SSLContext | None, read: bytes = b""
    ) -> "HttpConnection":
        """Serve a client's socket, which the caller still owns. `read` was taken from it already."""
        loop = asyncio.get_running_loop()
        reader = asyncio.StreamReader(_CHUNK_BYTES)
        reader.feed_data(read)
        protocol = asyncio.StreamReaderProtocol(reader)
        transport, _ = await loop.connect_accepted_socket(lambda: protocol, client.dup(), ssl=tls)
        return cls(reader, asyncio.StreamWriter(transport, protocol, reader, loop), is_server=True)

    @property
    def is_reusable(self) -> bool:
        """Whether another request can follow."""
        is_between_requests = {self.http.our_state, self.http.their_state} in ({h11.DONE}, {h11.IDLE})
        return is_between_requests and not (self._reader.at_eof() or self._writer.is_closing())

    def start_again(self) -> None:
        if self.http.our_state is h11.DONE:
            self.http.start_next_cycle()

    async def receive(self) -> h11.Event:
        """Return the next event. Raises `OSError` or `h11.ProtocolError`."""
        event = self.http.next_event()
        while event is h11.NEED_DATA:
            self.http.receive_data(await self._reader.read(_CHUNK_BYTES))
            event = self.http.next_event()
        if not isinstance(event, h11.Event):
            raise ConnectionError("the other side spoke out of turn")
        return event

    async def send(self, event: h11.Event) -> None:
        if data := self.http.send(event):
            self._writer.write(data)
            await self._writer.drain()

    async def pass_rest_to(self, other: "HttpConnection") -> None:
        """Copy all that is left, once the connection has changed to another protocol."""
        other._writer.write(self.http.trailing_data[0])
        await copy_stream(self._reader, other._writer)

    def close(self) -> None:
        self._writer.close()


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
        name = self.route.target.host if self._tls else None
        streams = await asyncio.open_connection(
            sock=server, ssl=self._tls, server_hostname=name, limit=_CHUNK_BYTES
        )
        self._connection = HttpConnection(*streams, is_server=False)
        return self._connection

    def close(self) -> None:
        if self._connection:
            self._connection.close()
