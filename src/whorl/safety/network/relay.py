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

from whorl.core.tasks import TaskSet, stop

_CHUNK_BYTES = 1 << 16
LONGEST_HEAD = 1 << 16
_PIPE_SIZE = 1 << 20
_BYTES_BEFORE_SPLICING = 1 << 20
"""A stream gets a pipe only after this many bytes, since Linux limits the room in each user's pipes."""
_TLS_RECORD_BYTES = 1 << 14
_GATHERING_SECONDS = 0.005
"""The most seconds for which a bulk stream's bytes gather, since waking for each TLS record is dear."""

_bridges = TaskSet()


async def read_head(sock: socket.socket) -> bytes:
    """Read an HTTP message's head, and leave all that follows it in the socket."""
    head = b""
    while len(head) < LONGEST_HEAD:
        waiting = await peek(sock)
        if not waiting:
            raise ConnectionResetError("the connection was closed early")
        before, end, _ = (head + waiting).partition(b"\r\n\r\n")
        head += sock.recv(len(before + end) - len(head))
        if end:
            return head
    raise ConnectionError("the head of an HTTP message is too long")


async def read_exactly(sock: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        more = await asyncio.get_running_loop().sock_recv(sock, size - len(data))
        if not more:
            raise ConnectionResetError("the connection was closed early")
        data += more
    return data


async def peek(sock: socket.socket) -> bytes:
    """Wait for bytes, and leave them in the socket. There are none once the other side has finished."""
    while True:
        try:
            return sock.recv(_CHUNK_BYTES, socket.MSG_PEEK)
        except BlockingIOError:
            await _wait_until_ready(sock)


async def copy(source: socket.socket, sink: socket.socket) -> None:
    """Pass on all that `source` sends, and then its end."""
    loop = asyncio.get_running_loop()
    copied = 0
    while data := await loop.sock_recv(source, _CHUNK_BYTES):
        await loop.sock_sendall(sink, data)
        copied += len(data)
        if copied > _BYTES_BEFORE_SPLICING and sys.platform == "linux":
            await _splice(source, sink)
            break
        await asyncio.sleep(0)  # neither call gives way while its socket is ready
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


async def run_both_ways(upward: Coroutine[Any, Any, None], downward: Coroutine[Any, Any, None]) -> None:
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


async def start_tls(sock: socket.socket, tls: ssl.SSLContext, name: str) -> socket.socket:
    """Start TLS on `sock`, and return a socket that carries the plain text. Closing that closes both."""
    tls_reader, tls_writer = await asyncio.open_connection(sock=sock, ssl=tls, server_hostname=name)
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    plain_reader, plain_writer = await asyncio.open_connection(sock=ours)
    _bridges.start(copy_stream(tls_reader, plain_writer))
    _bridges.start(copy_stream(plain_reader, tls_writer))
    return theirs


async def copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Pass on all that a stream reads, and then close the writer."""
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(_CHUNK_BYTES):
            writer.write(data)
            await writer.drain()


async def _splice(source: socket.socket, sink: socket.socket) -> None:
    """Copy within Linux, so that a large download costs next to nothing."""
    read_end, write_end = os.pipe()
    try:
        with contextlib.suppress(OSError):
            fcntl.fcntl(write_end, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        while True:
            try:
                held = os.splice(source.fileno(), write_end, _PIPE_SIZE, flags=os.SPLICE_F_NONBLOCK)
            except BlockingIOError:
                await _wait_until_ready(source)
                continue
            if not held:
                return
            is_bulk = held >= _TLS_RECORD_BYTES
            while held:
                try:
                    held -= os.splice(read_end, sink.fileno(), held, flags=os.SPLICE_F_NONBLOCK)
                except BlockingIOError:
                    await _wait_until_ready(sink, to_write=True)
            if is_bulk:
                await _gather(source)
            else:
                await asyncio.sleep(0)
    finally:
        os.close(read_end)
        os.close(write_end)


async def _gather(sock: socket.socket) -> None:
    """Wait a moment for enough bytes to fill the pipe."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, _PIPE_SIZE)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_GATHERING_SECONDS):
            await _wait_until_ready(sock)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)


async def _wait_until_ready(sock: socket.socket, to_write: bool = False) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    add, remove = (loop.add_writer, loop.remove_writer) if to_write else (loop.add_reader, loop.remove_reader)
    add(sock.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        remove(sock.fileno())
