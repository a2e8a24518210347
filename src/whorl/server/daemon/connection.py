"""Serving one client: requests in, answers and events out, one JSON object a line."""

import asyncio
import logging
from typing import Any

from whorl.agent.commands import Commands
from whorl.client import methods
from whorl.core import jsondata
from whorl.core.errors import ERROR_CAUSES, UsageError, WhorlError
from whorl.core.tasks import stop
from whorl.server.daemon.client_writer import ClientWriter
from whorl.server.daemon.control import DaemonControl
from whorl.server.daemon.methods import Methods

LONGEST_LINE = 64 << 20

_logger = logging.getLogger(__name__)
_ABANDONED_WITH_THE_CLIENT = (methods.wait.name, methods.run_command.name, methods.watch.name)
"""The rest run to their end, since a half-opened session would leave a log locked."""


class Connection:
    """Reads a client's requests, and runs each in a task of its own."""

    def __init__(
        self, daemon: DaemonControl, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.client = ClientWriter(writer)
        self._daemon = daemon
        self._reader = reader
        self._methods = Methods(daemon, self.client)
        self._commands = Commands([self._methods])
        self._requests: dict[asyncio.Task[None], str] = {}

    @property
    def is_in_a_command(self) -> bool:
        return methods.run_command.name in self._requests.values()

    async def serve(self) -> None:
        try:
            while request := await self._receive():
                if self._methods.is_greeted:
                    if self._daemon.is_ending:  # it could set a paused session going
                        continue
                    task = asyncio.create_task(self._answer(request))
                    self._requests[task] = request["method"]
                    task.add_done_callback(self._answered)
                elif request["method"] != methods.hello.name:
                    raise UsageError("The first request must be hello.")
                else:
                    await self._answer(request)
                    if not self._methods.is_greeted:
                        break
        except UsageError as error:
            self.client.send({"id": None, "error": {"kind": "protocol", "message": str(error)}})
        except OSError:
            pass
        finally:
            self.client.close()
            abandoned = list(_ABANDONED_WITH_THE_CLIENT)
            if self._daemon.is_ending:
                # A `send` may be waiting for room on the disk, and its client repeats it to the next daemon.
                abandoned.append(methods.send.name)
            await stop(*(task for task, name in self._requests.items() if name in abandoned))
            if self._requests:
                await asyncio.wait(list(self._requests))
            self._daemon.sessions.watches.remove(self.client)
            if not self._daemon.is_ending:
                await self._methods.close()

    def hang_up(self) -> None:
        self.client.close()
        self._reader.set_exception(ConnectionAbortedError())

    async def _receive(self) -> dict[str, Any] | None:
        try:
            line = await self._reader.readline()
        except ValueError:
            raise UsageError(f"A line may be at most {LONGEST_LINE >> 20} MiB long.") from None
        if not line:
            return None
        try:
            # Not msgspec, which refuses the lone surrogates that stand for stray bytes in the environment.
            request = jsondata.loads(line)
        except ValueError as error:
            raise UsageError(f"The line is not JSON: {error}.") from None
        match request:
            case {"id": int() | str(), "method": str()} if isinstance(request.setdefault("params", {}), dict):
                return dict(request)
        raise UsageError('A request is an object with an "id", a "method" and an object of "params".')

    async def _answer(self, request: dict[str, Any]) -> None:
        try:
            result = await self._commands.call(request["method"], request["params"])
            self.client.send({"id": request["id"], "result": result})
        except Exception as error:
            self.client.send({"id": request["id"], "error": _describe(error)})

    def _answered(self, task: asyncio.Task[None]) -> None:
        del self._requests[task]
        self._daemon.sessions.changed.fire()


def _describe(error: Exception) -> dict[str, str]:
    """Return an error as the protocol sends it, and log it if it was unexpected."""
    described = {"kind": "usage" if isinstance(error, UsageError) else "failed", "message": str(error)}
    if not isinstance(error, WhorlError | OSError):
        _logger.exception("In a client's request")
        described["message"] = repr(error)
    for cause, error_type in ERROR_CAUSES.items():
        if isinstance(error, error_type):
            described["cause"] = cause
    return described
