"""Serving one editor on stdin and stdout, until it closes either."""

import contextlib
import os
import select
from typing import cast

import acp

from whorl.core import jsondata
from whorl.core.home import Home
from whorl.core.stubs import Json
from whorl.core.tasks import Signal, unless
from whorl.frontends import json_lines
from whorl.frontends.acp.methods import Methods


async def serve(home: Home, opening: Json) -> None:
    methods = Methods(home, opening)
    transport = _Transport(methods)
    try:
        await unless(transport.broken.next(), acp.run_agent(cast(acp.Agent, methods), transport))
    finally:
        await methods.close()


class _Transport:
    """A stand-in for the SDK's transport, which takes only pipes and leaves some bad lines unanswered."""

    def __init__(self, methods: Methods) -> None:
        self.broken = Signal()
        self._methods = methods
        self._lines = json_lines.from_stdin()
        self._answered = Signal()
        self._unanswered = 0

    async def receive(self) -> Json | None:
        async for line in self._lines:
            if message := self._parse(line):
                if "method" in message and "id" in message:
                    self._unanswered += 1
                return message
        self._methods.cancel_all()
        while self._unanswered:
            await self._answered.next()
        return None

    async def send(self, message: Json) -> None:
        self._write(message)
        if "method" not in message:
            self._unanswered -= 1
            self._answered.fire()
            self._methods.answered(message.get("result"))

    async def close(self) -> None:
        """The process owns its streams."""

    def _parse(self, line: bytes) -> Json | None:
        """Return the message in a line. A bad line is answered here."""
        message: Json = {}
        try:
            if len(line) > json_lines.LONGEST:
                raise ValueError(f"The line is over {json_lines.LONGEST >> 20} MiB.")
            parsed = jsondata.strict(line)
        except ValueError as problem:
            error = acp.RequestError.parse_error({"details": str(problem)})
        else:
            message = parsed if isinstance(parsed, dict) else {}
            is_answer = "method" not in message and message.keys() & {"result", "error"}
            if is_answer or isinstance(message.get("method"), str):
                return message
            error = acp.RequestError.invalid_request({"details": "Send one object a line, with a method."})
        self._write({"jsonrpc": "2.0", "id": message.get("id"), "error": error.to_error_obj()})
        return None

    def _write(self, message: Json) -> None:
        data = memoryview(json_lines.encode(message).encode())
        try:
            while data:
                select.select([], [1], [])  # the editor may have made it non-blocking
                with contextlib.suppress(BlockingIOError):
                    data = data[os.write(1, data) :]
        except OSError:
            self.broken.fire()
