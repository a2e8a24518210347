"""`--mode rpc`: commands on stdin, and responses and events on stdout, a line of JSON each."""

import asyncio
import contextlib
import select
import threading
from collections.abc import Callable
from typing import TextIO

from whorl.agent.commands import Commands, declared_by
from whorl.core import jsondata
from whorl.core.errors import WhorlError
from whorl.core.home import Home
from whorl.core.stubs import Json, Request
from whorl.core.tasks import Signal, unless
from whorl.frontends import json_lines
from whorl.frontends.rpc.requests import SLOW, Requests
from whorl.frontends.rpc.session import RpcSession

_SENDING = ("prompt", "steer", "follow_up")


class Server:
    def __init__(self, home: Home, opening: Json, output: TextIO, warn: Callable[[str], None]) -> None:
        self.session = RpcSession(home, opening, self._emit, warn)
        self._requests = Requests(self.session)
        self._output = output
        self._commands = Commands([self._requests])
        self._parameters = {
            command.name: {parameter.name for parameter in command.parameters}
            for command in declared_by(Requests)
        }
        self._held: list[str] | None = None
        """While a message is being sent: the events that wait, so that its response comes before them."""
        self._client_gone = Signal()

    async def serve(self, messages: list[str], goal: Request[object] | None) -> None:
        """Answer commands until stdin ends and the work is done, or until nobody reads stdout."""
        client_gone = self._client_gone.next()
        threading.Thread(target=self._watch_output, args=[asyncio.get_running_loop()], daemon=True).start()
        try:
            await self.session.open()
            await unless(client_gone, self._converse(messages, goal))
        finally:
            await self.session.close()

    async def _converse(self, messages: list[str], goal: Request[object] | None) -> None:
        if goal:
            await self.session.handle.command(goal)
        for text in messages:
            await self._requests.prompt(text)
            await self.session.caught_up()
        async for line in json_lines.from_stdin():
            await self._take(line)
        await self.session.finish()

    async def _take(self, line: bytes) -> None:
        try:
            if len(line) > json_lines.LONGEST:
                raise ValueError(f"it is over {json_lines.LONGEST >> 20} MiB")
            request = jsondata.strict(line.decode("utf-8-sig"))
            if not (isinstance(request, dict) and isinstance(request.get("type"), str)):
                raise ValueError('a command is an object with a "type"')
        except ValueError as error:
            failure = {"success": False, "error": f"Failed to parse command: {error}"}
            self._emit({"type": "response", "command": "parse", **failure})
            return
        if request["type"] == "extension_ui_response":
            await self._take_answer(request)
        elif request["type"] in SLOW:
            self.session.tasks.start(self._answer(request))
            await asyncio.sleep(0)  # so that it is on its way before the next
        else:
            await self._answer(request)
            await self.session.caught_up()

    async def _take_answer(self, request: Json) -> None:
        """Answer a question. This gets a response only if it fails, and the question then stays open."""
        try:
            await self.session.answer(request.get("id"), request.get("value"))
        except WhorlError as error:
            failure = {"command": request["type"], "success": False, "error": str(error)}
            self._emit({"id": request["id"], "type": "response", **failure})

    async def _answer(self, request: Json) -> None:
        name = request["type"]
        if name in _SENDING:
            self._held = []
        identity = {"id": request["id"]} if "id" in request else {}
        response = {**identity, "type": "response", "command": name, **await self._outcome(name, request)}
        if name in _SENDING:
            held = self._held or []
            self._held = None
            self._write("".join((json_lines.encode(response), *held)))
        else:
            self._emit(response)

    async def _outcome(self, name: str, request: Json) -> Json:
        if name not in self._parameters:
            return {"success": False, "error": f"Unknown command: {name}"}
        known = self._parameters[name]
        given = {key: value for key, value in request.items() if key in known and value is not None}
        try:
            data = await self._commands.call(name, given)
        except (WhorlError, OSError) as error:
            return {"success": False, "error": str(error)}
        return {"success": True} if data is None else {"success": True, "data": data}

    def _emit(self, event: Json) -> None:
        if self._held is None:
            self._write(json_lines.encode(event))
        else:
            self._held.append(json_lines.encode(event))

    def _write(self, text: str) -> None:
        try:
            self._output.write(text)
            self._output.flush()
        except OSError:
            self._client_gone.fire()

    def _watch_output(self, loop: asyncio.AbstractEventLoop) -> None:
        """Wait for stdout to close. A client may go while a long cell runs, when nothing is being written."""
        poll = select.poll()
        poll.register(self._output.fileno(), 0)
        if any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll()):
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self._client_gone.fire)
