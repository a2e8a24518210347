"""One side of an HTTP/1.1 connection, on a socket that may carry TLS."""

import asyncio
import socket
import ssl

import h11

from whorl.safety.network.relay import LONGEST_HEAD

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

    @classmethod
    async def to_server(
        cls, server: socket.socket, tls: ssl.SSLContext | None, host: str
    ) -> "HttpConnection":
        """Take over a socket that leads to a server."""
        name = host if tls else None
        reader, writer = await asyncio.open_connection(
            sock=server, ssl=tls, server_hostname=name, limit=_CHUNK_BYTES
        )
        return cls(reader, writer, is_server=False)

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
        while data := await self._reader.read(_CHUNK_BYTES):
            other._writer.write(data)
            await other._writer.drain()
        other.close()

    def close(self) -> None:
        self._writer.close()
