"""Carrying connections from a container to one port of this machine, over a command's input and output.

This needs no route from the container, so it works with a remote engine and with the network cut off.
The container runs this module, which prints the port that it listens on.
"""

import asyncio
import contextlib
import itertools
import struct
import sys
from collections.abc import AsyncIterator, Sequence

from whorl.core import processes
from whorl.core.tasks import TaskSet, stop
from whorl.lab.guest.container import Engine, EngineFailure, text_of

_HEADER = struct.Struct(">IH")
"""A connection's number, and the length of the data that follows. A length of 0 ends the connection."""
_LARGEST_PIECE = 0xFFFF
_LONGEST_ERROR = 2000
_TIME_TO_START = 120.0


class _End:
    """One end of the tunnel, with its connections by number."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.WriteTransport) -> None:
        self._reader = reader
        self._writer = writer
        self._connections: dict[int, asyncio.StreamWriter] = {}
        self._sending = TaskSet()

    def add(self, number: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections[number] = writer
        self._sending.start(self._send(number, reader))

    async def _send(self, number: int, reader: asyncio.StreamReader) -> None:
        with contextlib.suppress(OSError):
            while data := await reader.read(_LARGEST_PIECE):
                self._writer.write(_HEADER.pack(number, len(data)) + data)
        self._writer.write(_HEADER.pack(number, 0))
        self._connections[number].close()

    async def receive(self, port: int | None = None) -> None:
        """Deliver what the other end sends, until it ends. A new number is connected to `port`."""
        try:
            with contextlib.suppress(asyncio.IncompleteReadError):
                while True:
                    number, length = _HEADER.unpack(await self._reader.readexactly(_HEADER.size))
                    data = await self._reader.readexactly(length)
                    if number not in self._connections:
                        self.add(number, *await asyncio.open_connection("127.0.0.1", port))
                    connection = self._connections[number]
                    if not data:
                        connection.close()
                    elif not connection.is_closing():
                        connection.write(data)
        finally:
            await stop(*self._sending)
            for connection in self._connections.values():
                connection.close()


@contextlib.asynccontextmanager
async def opened(engine: Engine, words: Sequence[str], port: int) -> AsyncIterator[int]:
    """Yield the container's port that leads to `port`. The engine's command `words` runs this module."""
    pipe = processes.PIPE
    said = bytearray()
    receiving = TaskSet()
    inner_port = b""
    with processes.output_pipe(lambda data: said.extend(data[: _LONGEST_ERROR - len(said)])) as errors:
        command = [engine.name, *words]
        process = await processes.start(command, env=engine.env, stdin=pipe, stdout=pipe, stderr=errors)
        assert process.stdin and process.stdout
        try:
            with contextlib.suppress(TimeoutError):
                inner_port = (await asyncio.wait_for(process.stdout.readline(), _TIME_TO_START)).strip()
            if not inner_port.isdigit():
                raise EngineFailure(f"The tunnel to the model did not start. {text_of(bytes(said))}")
            receiving.start(_End(process.stdout, process.stdin.transport).receive(port))
            yield int(inner_port)
        finally:
            await stop(*receiving)
            process.stdin.close()
            await processes.end(process, patience=5)


async def _listen() -> None:
    loop = asyncio.get_running_loop()
    reader = asyncio.StreamReader()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    writer, _ = await loop.connect_write_pipe(asyncio.Protocol, sys.stdout)
    end = _End(reader, writer)
    numbers = itertools.count()
    server = await asyncio.start_server(lambda *pair: end.add(next(numbers), *pair), "127.0.0.1", 0)
    writer.write(b"%d\n" % server.sockets[0].getsockname()[1])
    await end.receive()


if __name__ == "__main__":
    asyncio.run(_listen())
