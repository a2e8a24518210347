"""Moving bytes between non-blocking sockets."""

import asyncio
import contextlib
import fcntl
import os
import socket
import ssl
import sys
from collections.abc import Coroutine
from typing import Any

from whorl.core.tasks import stop

_SLICE = 1 << 16
_LONGEST_HEAD = 1 << 16
_PIPE_SIZE = 1 << 20
_LARGE = 1 << 20
"""A stream gets a pipe only after this many bytes, since Linux limits the room in each user's pipes."""
_ONE_RECORD = 1 << 14
_GATHERING = 0.005
"""The most seconds for which a bulk stream's bytes gather, since waking for each TLS record is dear."""

_bridges: set[asyncio.Task[Any]] = set()


async def read_head(line: socket.socket) -> bytes:
    """An HTTP message's head, with nothing that follows it taken from the socket."""
    head = b""
    while len(head) < _LONGEST_HEAD:
        waiting = await peek(line)
        if not waiting:
            raise ConnectionResetError("the connection was closed early")
        before, end, _ = (head + waiting).partition(b"\r\n\r\n")
        head += line.recv(len(before + end) - len(head))
        if end:
            return head
    raise ConnectionError("the head of an HTTP message is too long")


async def read_exactly(line: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        more = await asyncio.get_running_loop().sock_recv(line, size - len(data))
        if not more:
            raise ConnectionResetError("the connection was closed early")
        data += more
    return data


async def peek(line: socket.socket) -> bytes:
    """Wait for bytes, and leave them in the socket. There are none once the other side has finished."""
    while True:
        try:
            return line.recv(_SLICE, socket.MSG_PEEK)
        except BlockingIOError:
            await _ready(line)


async def copy(source: socket.socket, sink: socket.socket) -> None:
    """Pass on all that `source` sends, and then its end."""
    loop, copied = asyncio.get_running_loop(), 0
    while data := await loop.sock_recv(source, _SLICE):
        await loop.sock_sendall(sink, data)
        copied += len(data)
        if copied > _LARGE and sys.platform == "linux":
            await _splice(source, sink)
            break
        await asyncio.sleep(0)  # neither call gives way while its socket is ready
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


async def together(upward: Coroutine[Any, Any, None], downward: Coroutine[Any, Any, None]) -> None:
    """Run the two directions of a connection, until both have ended or one has failed."""

    async def send() -> None:
        # A server may answer and close without reading all. Its answer must still arrive.
        with contextlib.suppress(BrokenPipeError):
            await upward

    tasks = [asyncio.create_task(send()), asyncio.create_task(downward)]
    try:
        await asyncio.gather(*tasks)
    finally:
        await stop(*tasks)
        upward.close()


async def decrypted(line: socket.socket, tls: ssl.SSLContext, name: str) -> socket.socket:
    """Start TLS on `line`, and return a socket that carries the plain text. Closing that closes both."""
    outer = await asyncio.open_connection(sock=line, ssl=tls, server_hostname=name)
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    inner = await asyncio.open_connection(sock=ours)
    for reader, writer in ((outer[0], inner[1]), (inner[0], outer[1])):
        bridge = asyncio.create_task(_copy_stream(reader, writer))
        _bridges.add(bridge)
        bridge.add_done_callback(_bridges.discard)
    return theirs


async def _copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(_SLICE):
            writer.write(data)
            await writer.drain()


async def _splice(source: socket.socket, sink: socket.socket) -> None:
    """Copy within Linux, so that a large download costs next to nothing."""
    outlet, inlet = os.pipe()
    try:
        with contextlib.suppress(OSError):
            fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        while True:
            try:
                held = os.splice(source.fileno(), inlet, _PIPE_SIZE, flags=os.SPLICE_F_NONBLOCK)
            except BlockingIOError:
                await _ready(source)
                continue
            if not held:
                return
            is_bulk = held >= _ONE_RECORD
            while held:
                try:
                    held -= os.splice(outlet, sink.fileno(), held, flags=os.SPLICE_F_NONBLOCK)
                except BlockingIOError:
                    await _ready(sink, to_write=True)
            await (_gather(source) if is_bulk else asyncio.sleep(0))
    finally:
        os.close(outlet)
        os.close(inlet)


async def _gather(line: socket.socket) -> None:
    """Wait a moment for enough bytes to fill the pipe."""
    line.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, _PIPE_SIZE)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_GATHERING):
            await _ready(line)
    line.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)


async def _ready(line: socket.socket, to_write: bool = False) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    add, remove = (loop.add_writer, loop.remove_writer) if to_write else (loop.add_reader, loop.remove_reader)
    add(line.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        remove(line.fileno())
