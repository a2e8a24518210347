"""Lines of JSON on stdin and stdout, as RPC clients and editors use them."""

import asyncio
import contextlib
import json
import os
import select
import threading
from collections.abc import AsyncIterator, Iterator

from whorl.core.stubs import Json

LONGEST = 64 << 20


def encode(message: Json) -> str:
    """Return a message as a line of ASCII, so that no reader can take U+2028 for the end of it."""
    return json.dumps(message, separators=(",", ":"), default=str) + "\n"


async def from_stdin() -> AsyncIterator[bytes]:
    """Yield each line that is not blank. Only LF ends one, and one that is over `LONGEST` is cut short."""
    loop = asyncio.get_running_loop()
    lines = asyncio.Queue[bytes | None]()

    def pass_on() -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            for line in _read():
                loop.call_soon_threadsafe(lines.put_nowait, line)
            loop.call_soon_threadsafe(lines.put_nowait, None)

    threading.Thread(target=pass_on, daemon=True).start()
    while line := await lines.get():
        if line.strip():
            yield line.removesuffix(b"\n")


def _read() -> Iterator[bytes]:
    """Read lines, but not through `sys.stdin`, whose lock this thread would hold while Python exits."""
    start = bytearray()
    with contextlib.suppress(OSError):
        while chunk := _read_chunk():
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                yield b"".join((start, end, b"\n"))
                start.clear()
            if len(start) <= LONGEST:
                start += rest
    yield bytes(start)


def _read_chunk() -> bytes:
    select.select([0], [], [])  # the client may have made it non-blocking
    return os.read(0, 1 << 16)
