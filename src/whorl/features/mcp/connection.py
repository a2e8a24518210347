"""The host's handle on one bridge, and so on one run of one server."""

import asyncio
import contextlib
import functools
import itertools
import os
import time
from collections.abc import Awaitable, Callable
from importlib import metadata
from typing import Any

import msgspec

from whorl.core import processes
from whorl.core.errors import UsageError, WhorlError
from whorl.core.interpreter import python_command
from whorl.core.secrets.redactor import Redactor
from whorl.core.tasks import Signal
from whorl.core.text import as_shown, decode_output, duration
from whorl.features.mcp import frames

_TIME_TO_START = 60.0
"""At least: a first `npx` or `uvx` downloads the server."""
_TIME_TO_RECOVER = 5.0
_TIME_TO_END = 5.0
_OLDEST_SDK = (2, 4)
_STDERR_KEPT = 16_000
_STDERR_SHOWN = 1500

_decoder = msgspec.json.Decoder(frames.FromBridge)

Elicit = Callable[[dict[str, Any]], Awaitable[dict[str, Any]]]
"""Takes what a server asks of the user, and returns the answer, both as MCP has them."""


@functools.cache
def require_sdk() -> None:
    """Check the SDK's version. Whorl can be installed beside an older one, since verifiers pins that."""
    version = metadata.version("mcp")
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_SDK:
        raise UsageError(f"MCP servers need the package mcp 2.4 or later, and Whorl's Python has {version}.")


class Connection:
    """One run of one server, through its bridge. `prepare` runs first in the bridge's process."""

    def __init__(self, setup: frames.Setup, prepare: Callable[[], None], elicit: Elicit) -> None:
        require_sdk()
        self._setup = setup
        self._pid = 0
        self._stderr = b""
        self._prepare = prepare
        self._elicit = elicit
        self._questions: dict[int, asyncio.Future[dict[str, Any]]] = {}
        self._questions_changed = Signal()
        self._ids = itertools.count(1)
        self._started: asyncio.Future[frames.Answer] = asyncio.get_running_loop().create_future()
        self._waiting = {0: self._started}
        self._end_reason: str | None = None
        """Why it is over."""
        self._is_suspect = False
        """A call was given up, and nothing has been heard since."""
        self._process: asyncio.subprocess.Process | None = None
        self._over = asyncio.Event()
        self._serving = asyncio.create_task(self._serve())

    @property
    def is_over(self) -> bool:
        return self._end_reason is not None

    async def is_healthy(self) -> bool:
        """Check that the server lives and answers, so that an earlier death or hang fails no new call."""
        if self._pid and self._started.done():
            try:
                os.kill(self._pid, 0)
            except ProcessLookupError:
                return False
        if self._is_suspect and not self.is_over:
            with contextlib.suppress(WhorlError):
                await self.ask(frames.Request("tools"), _TIME_TO_RECOVER)
        return not self.is_over

    async def ask(self, request: frames.Request, timeout: float) -> Any:
        number = next(self._ids)
        try:
            line = msgspec.json.encode(frames.Ask(number, request))
        except TypeError as error:
            raise UsageError(f"The arguments must be JSON values: {error}.") from None
        await self._await(self._started, max(self._setup.server.timeout_seconds, _TIME_TO_START))
        self._waiting[number] = answer = asyncio.get_running_loop().create_future()
        self._write(line)
        try:
            await self._await(answer, timeout)
        except asyncio.CancelledError:
            self._is_suspect = True
            self._write(msgspec.json.encode(frames.Cancel(number)))
            raise
        finally:
            self._waiting.pop(number, None)
            if not self._waiting:
                self._withdraw_questions()
        if problem := answer.result().error:
            subject = request.name or f"Listing the {request.action}"
            raise WhorlError(f"{subject} of {self._setup.name} failed: {problem}.")
        return answer.result().value

    async def close(self) -> None:
        self._end("it was stopped")
        await asyncio.wait([self._serving])

    async def _await(self, answer: asyncio.Future[frames.Answer], timeout: float) -> None:
        """Wait for an answer. The time for which the user has a question of the server's does not count."""
        left = timeout
        while left > 0 and not (answer.done() or self._serving.done()):
            began, is_users_time = time.monotonic(), bool(self._questions)
            changed = self._questions_changed.next()
            events: list[asyncio.Future[Any]] = [answer, self._serving, changed]
            await asyncio.wait(
                events, timeout=None if is_users_time else left, return_when=asyncio.FIRST_COMPLETED
            )
            changed.cancel()
            if not is_users_time:
                left -= time.monotonic() - began
        if answer.done():
            return
        self._end(f"it gave no answer in {duration(timeout)}, so it was stopped")
        await asyncio.wait([self._serving])
        output = Redactor(self._setup.secrets).mask_known(as_shown(decode_output(self._stderr))).strip()
        ending = f" Its last output:\n{output[-_STDERR_SHOWN:]}" if output else ""
        fate = "failed" if self._started.done() else "could not start"
        problem = f"The MCP server {self._setup.name} {fate}: {self._end_reason}."
        raise WhorlError(f"{problem} The next call starts it again.{ending}")

    def _end(self, reason: str) -> None:
        self._end_reason = self._end_reason or reason
        self._over.set()
        self._withdraw_questions()

    def _withdraw_questions(self) -> None:
        for asking in self._questions.values():
            asking.cancel()

    def _put_question(self, question: frames.Elicit) -> None:
        """Ask the user, and answer the server however that ends. It may ask only while it has a call."""

        def answer(asking: asyncio.Future[dict[str, Any]]) -> None:
            del self._questions[question.id]
            self._questions_changed.fire()
            result = {"action": "cancel"} if asking.cancelled() or asking.exception() else asking.result()
            self._write(msgspec.json.encode(frames.Answer(question.id, result)))

        self._questions[question.id] = asking = asyncio.ensure_future(self._elicit(question.params))
        asking.add_done_callback(answer)
        self._questions_changed.fire()
        if not self._waiting:
            asking.cancel()

    def _write(self, line: bytes) -> None:
        if self._process and self._process.stdin and not self.is_over:
            self._process.stdin.write(line + b"\n")

    async def _serve(self) -> None:
        pipe = processes.PIPE
        try:
            self._process = process = await processes.start(
                python_command("whorl.features.mcp.bridge"),
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                cwd="/",
                longest_line=frames.LONGEST,
                preexec_fn=self._prepare,
            )
        except OSError as error:
            return self._end(str(error))
        assert process.stdin and process.stdout and process.stderr
        self._write(msgspec.json.encode(self._setup))
        listening = asyncio.create_task(self._listen(process.stdout))
        reading_stderr = asyncio.create_task(self._read_stderr(process.stderr))
        try:
            await self._over.wait()
            process.stdin.close()
            await asyncio.wait([listening], timeout=_TIME_TO_END)
            if self._pid:  # in case the bridge itself was killed
                await asyncio.to_thread(processes.kill_session, self._pid)
            await asyncio.wait([reading_stderr], timeout=1)
        finally:
            if not listening.done():
                with contextlib.suppress(ProcessLookupError):
                    process.kill()
            listening.cancel()
            reading_stderr.cancel()
        return None

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        try:
            async for line in frames.whole_lines(reader):
                match _decoder.decode(line):
                    case frames.Answer() as answer if answer.id in self._waiting:
                        self._is_suspect = False
                        self._waiting.pop(answer.id).set_result(answer)
                    case frames.Elicit() as question:
                        self._put_question(question)
                    case frames.Cancel(number) if number in self._questions:
                        self._questions[number].cancel()
                    case frames.Running(pid):
                        self._pid = pid
                    case frames.Lost(reason):
                        self._end(reason)
        except ValueError:
            self._end("its answer was too large")
        self._end("Whorl's connection to it ended")

    async def _read_stderr(self, reader: asyncio.StreamReader) -> None:
        while chunk := await reader.read(_STDERR_KEPT):
            self._stderr = (self._stderr + chunk)[-_STDERR_KEPT:]
