"""`--mode rpc`: commands on stdin, and responses and events on stdout, a line of JSON each."""

import asyncio
import contextlib
import os
import select
import threading
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from whorl.agent.commands import Commands, declared_by
from whorl.core import jsondata
from whorl.core.errors import UsageError, WhorlError
from whorl.core.home import Home
from whorl.core.stubs import Request
from whorl.core.tasks import unless
from whorl.frontends.rpc import lines
from whorl.frontends.rpc.prime_format import Json
from whorl.frontends.rpc.requests import SLOW, Requests
from whorl.frontends.rpc.session import RpcSession

_LONGEST_LINE = 64 << 20
_SENDING = ("prompt", "steer", "follow_up")


class Server:
    def __init__(self, home: Home, opening: Json, output: TextIO, warn: Callable[[str], None]) -> None:
        self.session = RpcSession(home, opening, self._emit, warn)
        self._requests = Requests(self.session)
        self._output, self._commands = output, Commands([self._requests])
        self._parameters = {each.name: {p.name for p in each.parameters} for each in declared_by(Requests)}
        self._held: list[str] | None = None

    async def serve(self, messages: list[str], goal: Request[object] | None) -> None:
        """Until stdin ends and the work is done, or until nobody reads stdout."""
        self._deserted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        _in_thread(self._watch_output, self._desert)
        try:
            await self.session.open()
            await unless(self._deserted, self._converse(messages, goal))
        finally:
            await self.session.close()

    async def _converse(self, messages: list[str], goal: Request[object] | None) -> None:
        if goal:
            await self.session.handle.command(goal)
        for text in messages:
            await self._requests.prompt(text)
            await self.session.caught_up()
        incoming: asyncio.Queue[bytes | None] = asyncio.Queue()
        _in_thread(_read_lines, incoming.put_nowait)
        while (line := await incoming.get()) is not None:
            if line.strip():
                await self._take(line)
        await self.session.finish()

    async def _take(self, line: bytes) -> None:
        try:
            if len(line) > _LONGEST_LINE:
                raise ValueError(f"it is over {_LONGEST_LINE >> 20} MiB")
            request = jsondata.strict(line.decode("utf-8-sig"))
            if not (isinstance(request, dict) and isinstance(request.get("type"), str)):
                raise ValueError('a command is an object with a "type"')
        except ValueError as error:
            failure = {"success": False, "error": f"Failed to parse command: {error}"}
            self._emit({"type": "response", "command": "parse", **failure})
            return
        if request["type"] in SLOW:
            self.session.spawn(self._answer(request))
            await asyncio.sleep(0)  # so that it is on its way before the next
        else:
            await self._answer(request)
            await self.session.caught_up()

    async def _answer(self, request: Json) -> None:
        name, outcome = request["type"], dict[str, Any]()
        self._held = (
            [] if name in _SENDING else self._held
        )  # its response comes before the events that it causes
        try:
            if name not in self._parameters:
                raise UsageError(f"Unknown command: {name}")
            given = {
                key: value
                for key, value in request.items()
                if key in self._parameters[name] and value is not None
            }
            data = await self._commands.call(name, given)
            outcome = {"success": True} | ({} if data is None else {"data": data})
        except (WhorlError, OSError) as error:
            outcome = {"success": False, "error": str(error)}
        identity = {"id": request["id"]} if "id" in request else {}
        response = {**identity, "type": "response", "command": name, **outcome}
        if name in _SENDING:
            held, self._held = self._held or [], None
            self._write("".join((lines.encode(response), *held)))
        else:
            self._emit(response)

    def _emit(self, event: Json) -> None:
        (self._write if self._held is None else self._held.append)(lines.encode(event))

    def _write(self, text: str) -> None:
        try:
            self._output.write(text)
            self._output.flush()
        except OSError:
            self._desert(None)

    def _desert(self, _: None) -> None:
        if not self._deserted.done():
            self._deserted.set_result(None)

    def _watch_output(self) -> Iterator[None]:
        """A client may go while a long cell runs, when nothing is being written."""
        (poll := select.poll()).register(self._output.fileno(), 0)
        if any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll()):
            yield None


def _read_lines() -> Iterator[bytes | None]:
    """Only LF ends one. Of one that is too long, the start stands for it."""
    line = bytearray()
    with contextlib.suppress(OSError):
        while chunk := os.read(0, 1 << 16):
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                yield bytes(line + end)
                line.clear()
            line += rest if len(line) <= _LONGEST_LINE else b""
    yield from (bytes(line), None)


def _in_thread(source: Callable[[], Iterator[Any]], deliver: Callable[[Any], None]) -> None:
    loop = asyncio.get_running_loop()

    def work() -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            for each in source():
                loop.call_soon_threadsafe(deliver, each)

    threading.Thread(target=work, daemon=True).start()
