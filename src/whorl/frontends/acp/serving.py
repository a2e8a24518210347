"""Serving one editor on stdin and stdout, until it closes either."""

import asyncio
import contextlib
import json
import os
import select
import threading
from collections.abc import Callable
from typing import Any, cast

import acp

from whorl.core import jsondata
from whorl.core.home import Home
from whorl.core.tasks import Signal, unless
from whorl.frontends.acp.methods import Methods

Message = dict[str, Any]

_LONGEST_LINE = 64 << 20


async def serve(home: Home, opening: dict[str, Any]) -> None:
    methods = Methods(home, opening)
    lines = _Lines(methods.answered, methods.cancel_all)
    try:
        await unless(lines.broken.next(), acp.run_agent(cast(acp.Agent, methods), lines))
    finally:
        await methods.close()


class _Lines:
    """In place of the SDK's transport, which takes only pipes and leaves some bad lines unanswered."""

    def __init__(self, on_answer: Callable[[Any], None], on_end: Callable[[], None]) -> None:
        self.broken, self._answered = Signal(), Signal()
        self._on_answer, self._on_end = on_answer, on_end
        self._incoming, self._unanswered = asyncio.Queue[bytes](), 0
        threading.Thread(target=self._read, args=[asyncio.get_running_loop()], daemon=True).start()

    async def receive(self) -> Message | None:
        while line := await self._incoming.get():
            if line.strip() and (message := self._parse(line)):
                self._unanswered += "method" in message and "id" in message
                return message
        self._on_end()
        while self._unanswered:
            await self._answered.next()
        return None

    async def send(self, message: Message) -> None:
        self._write(message)
        if "method" not in message:
            self._unanswered -= 1
            self._answered.fire()
            self._on_answer(message.get("result"))

    async def close(self) -> None:
        """The process owns its streams."""

    def _parse(self, line: bytes) -> Message | None:
        """A bad line is answered here."""
        try:
            if len(line) > _LONGEST_LINE + 1:
                raise ValueError(f"The line is over {_LONGEST_LINE >> 20} MiB.")
            message = jsondata.strict(line)
        except ValueError as problem:
            message, error = {}, acp.RequestError.parse_error({"details": str(problem)})
        else:
            message = message if isinstance(message, dict) else {}
            is_answer = "method" not in message and message.keys() & {"result", "error"}
            if is_answer or isinstance(message.get("method"), str):
                return dict(message)
            error = acp.RequestError.invalid_request({"details": "Send one object a line, with a method."})
        self._write({"jsonrpc": "2.0", "id": message.get("id"), "error": error.to_error_obj()})
        return None

    def _write(self, message: Message) -> None:
        data = memoryview(json.dumps(message, separators=(",", ":"), default=str).encode() + b"\n")
        try:
            while data:
                select.select([], [1], [])  # the editor may have made it non-blocking
                with contextlib.suppress(BlockingIOError):
                    data = data[os.write(1, data) :]
        except OSError:
            self.broken.fire()

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        """Not through `sys.stdin`, whose lock this thread would hold while Python exits."""
        start = bytearray()
        with contextlib.suppress(RuntimeError):  # the loop has ended
            with contextlib.suppress(OSError):
                while select.select([0], [], [])[0] and (chunk := os.read(0, 1 << 16)):
                    *whole, rest = chunk.split(b"\n")
                    for end in whole:
                        loop.call_soon_threadsafe(self._incoming.put_nowait, b"".join((start, end, b"\n")))
                        start.clear()
                    start += rest if len(start) <= _LONGEST_LINE else b""
            for line in (b"".join((start, b"\n")), b""):
                loop.call_soon_threadsafe(self._incoming.put_nowait, line)
