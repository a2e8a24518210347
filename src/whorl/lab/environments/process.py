"""The lab's end of an environment's process."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from whorl.core import processes
from whorl.core.errors import WhorlError
from whorl.core.interpreter import python_command
from whorl.core.tasks import stop
from whorl.core.text import as_shown, decode_output
from whorl.lab.environments.game import LENGTH, Refusal, Reply, Request, framed

_INHERITED = ("PATH", "HOME", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
"""The only variables passed on, so that a game gets no key and the user's cannot change its rules."""
_SECONDS_TO_START = 120
_SECONDS_TO_CLOSE = 5


class EnvironmentFailure(WhorlError):
    """The environment has crashed, hung or raised, and takes no more requests."""


@dataclass(frozen=True)
class Recipe:
    """All that it takes to start a game, on any machine."""

    adapter: str
    settings: dict[str, Any]
    files: Mapping[str, bytes] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    most_actions: int | None = None
    seconds: float = 60
    """For one request."""


class Environment:
    """A game's process, which answers one request at a time."""

    def __init__(self, process: asyncio.subprocess.Process, seconds: float, output: Path) -> None:
        self._process = process
        self._seconds = seconds
        self._output = output
        self._lock = asyncio.Lock()
        self._exchanges: set[asyncio.Task[Reply]] = set()
        self.latest = Reply()
        """The last good reply, which has the score as it stands."""
        self.failure: str | None = None

    @classmethod
    @contextlib.asynccontextmanager
    async def started(cls, recipe: Recipe, under: Path | None = None) -> AsyncIterator["Environment"]:
        with tempfile.TemporaryDirectory(dir=under, ignore_cleanup_errors=True) as folder:
            await asyncio.to_thread(_unpack, recipe.files, Path(folder, "game"))
            inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
            output = Path(folder, "output")
            with output.open("wb") as file:
                process = await processes.start(
                    python_command(f"{__package__}.server", recipe.adapter, str(recipe.most_actions or 0)),
                    stdin=processes.PIPE,
                    stdout=processes.PIPE,
                    stderr=file,
                    cwd=folder,
                    env={**inherited, "TMPDIR": folder, **recipe.env},
                )
            environment = cls(process, recipe.seconds, output)
            try:
                yield environment
            finally:
                await environment._close()

    async def ask(self, request: Request) -> Any:
        """Send a request, and return its answer. It is carried out even if its cell is stopped."""
        exchange = asyncio.create_task(self._exchange(request))
        self._exchanges.add(exchange)
        exchange.add_done_callback(self._exchanges.discard)
        reply = await asyncio.shield(exchange)
        if reply.failure:
            raise EnvironmentFailure(reply.failure)
        if reply.refusal:
            raise Refusal(reply.refusal)
        return reply.value

    async def settled(self) -> None:
        """Return once the requests that were made so far have been answered."""
        if self._exchanges:
            await asyncio.wait(self._exchanges)

    def output(self) -> str:
        """Return the end of what the game has printed."""
        with self._output.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - 2000))
            return as_shown(decode_output(file.read())).strip()

    async def _exchange(self, request: Request) -> Reply:
        is_first = request.verb in ("about", "start")
        seconds = max(self._seconds, _SECONDS_TO_START) if is_first else self._seconds
        async with self._lock:
            if self.failure:
                return Reply(failure=self.failure)
            try:
                reply = await asyncio.wait_for(self._send(request), seconds)
            except TimeoutError:
                reply = Reply(failure=f"It gave no answer in {seconds:g} s.")
            if reply.failure:
                self.failure = reply.failure
                processes.kill(self._process)
            elif not reply.refusal:
                self.latest = reply
            return reply

    async def _send(self, request: Request) -> Reply:
        process = self._process
        assert process.stdin and process.stdout
        try:
            process.stdin.write(framed(request))
            await process.stdin.drain()
            (length,) = LENGTH.unpack(await process.stdout.readexactly(LENGTH.size))
            return msgspec.msgpack.decode(await process.stdout.readexactly(length), type=Reply)
        except (EOFError, ConnectionError):
            return Reply(failure=f"Its process ended with code {await process.wait()}.")
        except msgspec.DecodeError as error:
            return Reply(failure=f"Its answer is not plain data: {error}.")

    async def _close(self) -> None:
        assert self._process.stdin
        try:
            await stop(*self._exchanges)
            self._process.stdin.close()
        except BaseException:
            processes.kill(self._process)
            raise
        await processes.end(self._process, _SECONDS_TO_CLOSE)


def _unpack(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
