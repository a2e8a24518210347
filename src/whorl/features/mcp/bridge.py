"""A bridge: the process that holds the SDK's connection to one server, and ends that server with itself.

The SDK takes a second to import, which the daemon's loop cannot spare. And only another process can tidy
up after a daemon that was killed: it ends when its input does.
"""

import asyncio
import contextlib
import itertools
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import msgspec
import psutil
from mcp import Client, types
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from whorl.core import processes
from whorl.core.errors import WhorlError, suggest
from whorl.core.secrets.redactor import Redactor
from whorl.features.mcp import frames, listing, results, sdk_client

_TIME_TO_END = 3.0
"""The SDK closes a server's input, and sends it SIGTERM after two of these seconds."""


def main() -> None:
    os.environ.clear()  # or the SDK would pass some of the daemon's on
    logging.disable()  # its stderr is the server's, whose last words explain a failure
    asyncio.run(_serve())


async def _serve() -> None:
    reader = asyncio.StreamReader(limit=frames.LONGEST)
    await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), sys.stdin
    )
    line = await reader.readline()
    if line.endswith(b"\n"):
        await _Bridge(msgspec.json.decode(line, type=frames.Setup)).serve(reader)


async def _require_read_only(client: Client, tool: str) -> None:
    listed = await listing.everything(client, "tools")
    readers = [each["name"] for each in listed if each.get("annotations", {}).get("readOnlyHint")]
    if tool not in readers:
        rule = "an agent that may not write can call only tools that the server marks as read-only"
        raise WhorlError(f"{rule}. It marks {', '.join(readers) or 'none'}")


class _Bridge:
    """Passes the host's requests to one server, and its answers back."""

    def __init__(self, setup: frames.Setup) -> None:
        self._setup = setup
        self._remote: sdk_client.RemoteServer | None = None
        self._programs: list[int] = []
        self._calls: dict[int, asyncio.Task[None]] = {}
        self._questions: dict[int, asyncio.Future[Any]] = {}
        self._question_ids = itertools.count(1)
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._ending = asyncio.Event()

    async def serve(self, reader: asyncio.StreamReader) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._ending.set)
        connected = asyncio.create_task(self._stay_connected())
        listening = asyncio.create_task(self._listen(reader))
        await self._ending.wait()
        try:
            for task in (listening, *self._calls.values()):
                task.cancel()
            if not self._client.done():
                connected.cancel()
            await asyncio.wait([connected], timeout=_TIME_TO_END)
        finally:
            for pid in {*self._programs, *(child.pid for child in psutil.Process().children())}:
                processes.kill_session(pid)
            os._exit(0)

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        decoder = msgspec.json.Decoder(frames.Ask | frames.Cancel | frames.Answer)
        try:
            async for line in frames.whole_lines(reader):
                match decoder.decode(line):
                    case frames.Ask() as ask:
                        self._calls[ask.id] = asyncio.create_task(self._answer(ask))
                    case frames.Cancel(number) if number in self._calls:
                        self._calls.pop(number).cancel()
                    case frames.Answer(number, value):
                        question = self._questions.pop(number, None)
                        if question and not question.done():
                            question.set_result(value)
        finally:
            self._ending.set()

    async def _stay_connected(self) -> None:
        try:
            async with sdk_client.client(self._transport(), self._setup.server, self._elicit) as client:
                self._client.set_result(client)
                self._send(frames.Answer(0))
                await self._ending.wait()
        except Exception as error:
            self._end(error)

    @contextlib.asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        setup = self._setup
        if setup.server.url:
            self._remote = sdk_client.RemoteServer(setup.server, setup.env, Path(setup.tokens))
        transport = self._remote.connect() if self._remote else sdk_client.program(setup.server, sys.stderr)
        async with transport as streams:
            self._programs = [child.pid for child in psutil.Process().children()]
            for pid in self._programs:
                self._send(frames.Running(pid))
            yield streams

    async def _answer(self, ask: frames.Ask) -> None:
        client = await asyncio.shield(self._client)
        try:
            self._send(frames.Answer(ask.id, await self._carry_out(client, ask.request)))
        except (ConnectionClosedError, SessionNotFoundError, OAuthError) as error:
            self._end(error)
        except Exception as error:
            self._send(frames.Answer(ask.id, error=self._explain(error)))
        finally:
            self._calls.pop(ask.id, None)

    async def _carry_out(self, client: Client, request: frames.Request) -> Any:
        folder = Path(self._setup.files)
        match request.action:
            case "call":
                if request.only_reads:
                    await _require_read_only(client, request.name)
                return await self._call(client, request.name, request.arguments)
            case "read":
                return results.resource(await client.read_resource(request.name), folder)
            case "prompt":
                return results.messages(await client.get_prompt(request.name, request.arguments), folder)
        return await listing.everything(client, request.action)

    async def _call(self, client: Client, tool: str, arguments: dict[str, Any]) -> Any:
        try:
            return results.value(await client.call_tool(tool, arguments), Path(self._setup.files))
        except (MCPError, WhorlError) as error:
            if isinstance(error, ConnectionClosedError) or tool not in str(error):
                raise
            names = [listed["name"] for listed in await listing.everything(client, "tools")]
            if tool in names:
                raise
            hint = suggest(tool, names) or " mcp.list_tools lists them"
            raise WhorlError(f"There is no such tool.{hint}") from None

    async def _elicit(self, context: Any, params: types.ElicitRequestParams) -> types.ElicitResult:
        number = next(self._question_ids)
        self._questions[number] = answer = asyncio.get_running_loop().create_future()
        self._send(frames.Elicit(number, params.model_dump(mode="json", by_alias=True, exclude_none=True)))
        try:
            return types.ElicitResult.model_validate(await answer)
        finally:
            if self._questions.pop(number, None):
                self._send(frames.Cancel(number))

    def _explain(self, error: Exception) -> str:
        return sdk_client.explain(error, self._setup.name, self._remote.refusal if self._remote else None)

    def _end(self, error: Exception) -> None:
        if not self._ending.is_set():
            self._send(frames.Lost(self._explain(error)))
        self._ending.set()

    def _send(self, frame: frames.FromBridge) -> None:
        secrets = {*self._setup.secrets, *(self._remote.tokens if self._remote else ())}
        line = Redactor(secrets).mask_known(msgspec.json.encode(frame).decode())
        try:
            sys.stdout.buffer.write(line.encode() + b"\n")
            sys.stdout.buffer.flush()
        except OSError:
            self._ending.set()
