"""The session that an RPC client has, and knowing when its runs end."""

import asyncio
import contextlib
import math
import os
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from whorl.client.link import Message
from whorl.client.remote import naming, printed
from whorl.client.seat import Seat
from whorl.core.errors import WhorlError
from whorl.core.home import Home
from whorl.core.tasks import stop
from whorl.frontends.rpc import shapes
from whorl.frontends.rpc.events import Events
from whorl.frontends.rpc.shapes import Json

_SLOW_COMMANDS = ("compact.now", "refine.now", "btw")


class RpcSession:
    def __init__(
        self, home: Home, opening: Json, emit: Callable[[Json], None], warn: Callable[[str], None]
    ) -> None:
        self.home, self.seat, self.events = home, Seat(home, self._heard), Events(emit)
        self.attachments: list[Json] = []
        """The command line's, for the first message."""
        self._opening, self._warn = opening, warn
        self._tasks: set[asyncio.Task[None]] = set()
        self._ending: asyncio.Task[None] | None = None
        self._commanding: asyncio.Task[None] | None = None
        self._has_news = False
        self._imported: dict[Path, Path] = {}

    @property
    def _keys(self) -> Json:
        return dict((self.seat.opening or {}).get("keys", {}))

    async def open(self, opening: Json | None = None) -> None:
        opened = await self.seat.open(opening or self._opening)
        await self.seat.unwatch()
        await stop(self._ending)
        self.events.cut_off()
        for notice in opened["notices"]:
            self._warn(notice)
        await self.describe_model()
        await self.seat.watch(opened["log"], opened["cursor"])

    async def move(self, log: str | None) -> None:
        """To another session, or a new one. The one that is left ends, as it would with its client."""
        seat, left, was_own = self.seat, self.seat.log, (self.seat.opening or {}).get("one_shot")
        if log:
            log = await self._ours(log)
        if log in (left, seat.id) and await seat.ask("glance"):
            return
        dropped = (
            "resume",
            "fork",
            "latest",
            *(("model", "provider", "thinking", "api_key", "unlisted") if log else ()),
        )
        opening = {name: value for name, value in self._opening.items() if name not in dropped}
        if log:
            is_unlisted = log.startswith(str(self.home.unlisted.resolve()))
            opening |= {"resume": log, "keys": self._keys, "unlisted": is_unlisted}
        await self.open(opening)
        if was_own and left != seat.log:
            await seat.link.ask("stop", opening=naming(left))

    def prefer(self, **choices: str) -> None:
        """A `model` or a `thinking` level, for new sessions too."""
        if "model" in choices:  # the command line's key stays with its own provider
            self._opening = {k: v for k, v in self._opening.items() if k not in ("provider", "api_key")}
        self._opening = self._opening | {"keys": self._keys} | choices

    async def read(self, name: str, **arguments: Any) -> Any:
        """A command that changes nothing, and so is repeated if the daemon restarts."""
        return await self.seat.ask("command", name=name, arguments=arguments)

    async def describe_model(self) -> Json:
        self.events.model = shapes.model((await self.read("models.describe"))[0])
        return self.events.model

    async def send(self, text: str, attachments: list[Json], mode: str) -> None:
        await self.seat.send(text, [*self.attachments, *attachments], mode)
        self.attachments = []

    def run_command(self, name: str, arguments: Json) -> None:
        """A slash command. What it prints becomes a message."""

        async def work() -> None:
            try:
                result = await self.seat.command(name, **arguments)
                if isinstance(result, dict) and "moved_to" in result:
                    await self.move(result["moved_to"])
                await self.describe_model()
                self.events.say("command", printed(result))
            except WhorlError as error:
                self.events.say("command_error", str(error))

        task = self.spawn(work())
        self._commanding = None if name in _SLOW_COMMANDS else task

    async def caught_up(self) -> None:
        """Return once the latest slash command has taken effect, or is on its way if it is a slow one."""
        await (asyncio.wait([self._commanding]) if self._commanding else asyncio.sleep(0))

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def at_rest(self) -> None:
        if self._ending:
            await asyncio.wait([self._ending])

    async def finish(self) -> None:
        """Return once all that was asked for is done, as `-p` does."""
        waiting = math.inf
        while True:
            while self._tasks:
                await asyncio.wait(self._tasks)
            outcome = await self.seat.ask("wait")
            if self._tasks:
                continue
            if outcome["status"] != "failed":
                return
            # What is queued behind a failure waits for the next prompt, and none will come.
            before, waiting = waiting, len((await self.read("glance"))["queue"])
            if not 0 < waiting < before:
                return
            await self.seat.ask("command", name="inbox.go_on", arguments={})

    async def close(self) -> None:
        await stop(*self._tasks)
        with contextlib.suppress(WhorlError):
            await self.seat.link.call("close")
        await self.seat.link.close()

    async def _ours(self, reference: str) -> str:
        """A file of Prime Agent's or pi's is imported, once."""
        from whorl.features.exchange import pi

        if not pi.is_session(source := Path(os.path.abspath(os.path.expanduser(reference)))):
            return reference
        if not (source in self._imported and self._imported[source].exists()):
            from whorl.features.exchange.importing import import_session

            listed = os.path.expanduser(self._opening.get("session_dir") or self.home.sessions)
            folder = Path(self.home.unlisted if self._opening.get("unlisted") else listed).resolve()
            imported = await asyncio.to_thread(import_session, source, folder, self.home, os.environ)
            self._imported[source] = imported.log
            for remark in imported.remarks:
                self._warn(remark)
        return str(self._imported[source])

    def _heard(self, message: Message) -> None:
        if (event := message.get("event", {})).get("type") == "status":
            self._warn(event["text"])
        self.events.hear(message)
        self._has_news = True
        if self.events.is_running and (self._ending is None or self._ending.done()):
            self._ending = self.spawn(self._end_run())

    async def _end_run(self) -> None:
        with contextlib.suppress(WhorlError):
            while True:
                self._has_news = False
                outcome = await self.seat.ask("wait", final=False)
                if not (self._has_news and self.events.owes_a_reply):  # or another run began as it came
                    break
            if outcome["status"] == "finished" or not self.events.owes_a_reply:
                self.events.end_run()
                return
        self.events.cut_off()
