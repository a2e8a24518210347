"""One side of an HTTP/1.1 conversation, on a socket that may carry TLS."""

import asyncio
import socket
import ssl

import h11

_SLICE = 1 << 18
_LONGEST_HEAD = 1 << 16


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, is_server: bool) -> None:
        self._reader, self._writer = reader, writer
        self.http = h11.Connection(h11.SERVER if is_server else h11.CLIENT, _LONGEST_HEAD)

    @classmethod
    async def from_client(
        cls, client: socket.socket, tls: ssl.SSLContext | None, read: bytes = b""
    ) -> "Channel":
        """`read` is what has been taken from the socket already. The caller still owns the socket."""
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(_SLICE)
        reader.feed_data(read)
        protocol = asyncio.StreamReaderProtocol(reader)
        transport, _ = await loop.connect_accepted_socket(lambda: protocol, client.dup(), ssl=tls)
        return cls(reader, asyncio.StreamWriter(transport, protocol, reader, loop), is_server=True)

    @classmethod
    async def to_server(cls, server: socket.socket, tls: ssl.SSLContext | None, host: str) -> "Channel":
        """The channel owns the socket."""
        name = host if tls else None
        reader, writer = await asyncio.open_connection(
            sock=server, ssl=tls, server_hostname=name, limit=_SLICE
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
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self._reader.read(_SLICE))
        if not isinstance(event, h11.Event):
            raise ConnectionError("the other side spoke out of turn")
        return event

    async def send(self, event: h11.Event) -> None:
        if data := self.http.send(event):
            self._writer.write(data)
            await self._writer.drain()

    async def pass_rest_to(self, other: "Channel") -> None:
        """Copy all that is left, once the conversation has changed to another protocol."""
        other._writer.write(self.http.trailing_data[0])
        while data := await self._reader.read(_SLICE):
            other._writer.write(data)
            await other._writer.drain()
        other.close()

    def close(self) -> None:
        self._writer.close()
