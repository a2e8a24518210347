"""The session that an RPC client has, and knowing when its runs end."""

import asyncio
import contextlib
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from whorl.agent.stubs import go_on
from whorl.client import items, methods
from whorl.client.concurrent import AsyncioClient
from whorl.client.session_handle import SessionHandle, naming, printed, without
from whorl.core.errors import WhorlError
from whorl.core.home import Home
from whorl.core.stubs import Json, Request
from whorl.core.tasks import TaskSet, stop
from whorl.features.conversation.stubs import ask_aside, compact, describe_models, glance
from whorl.features.exchange import pi
from whorl.features.learning.stubs import refine
from whorl.features.questions.stubs import answer
from whorl.frontends.rpc import prime_format
from whorl.frontends.rpc.events import Events

_SLOW_COMMANDS = (compact, refine, ask_aside)


class RpcSession:
    def __init__(
        self, home: Home, opening: Json, emit: Callable[[Json], None], warn: Callable[[str], None]
    ) -> None:
        self.home = home
        self.events = Events(emit)
        self._client = AsyncioClient(home)
        self.handle = SessionHandle(self._client, self._heard, items=False)
        self.attachments: list[Json] = []
        """The command line's, for the first message."""
        self.tasks = TaskSet()
        self._opening = opening
        self._warn = warn
        self._ending: asyncio.Task[None] | None = None
        self._commanding: asyncio.Task[None] | None = None
        self._has_news = False
        self._emit = emit
        self.questions: dict[str, items.Question] = {}
        """The open questions that the client has been sent, by the ids of their requests."""
        self._can_answer = True
        self._imported: dict[Path, Path] = {}

    @property
    def _keys(self) -> Json:
        return dict((self.handle.opening or {}).get("keys", {}))

    async def open(self, opening: Json | None = None) -> None:
        opened = await self.handle.open(opening or self._opening)
        await self.handle.unwatch()
        await stop(self._ending)
        self.events.cut_off()
        for notice in opened["notices"]:
            self._warn(notice)
        await self.describe_model()
        await self.handle.watch(opened["log"], opened["cursor"])
        self.questions.clear()
        if opened["joined"] or {"resume", "latest"} & (opening or self._opening).keys():
            await self._put_questions()

    async def move(self, log: str | None) -> None:
        """Go to another session, or to a new one. The one that is left ends, as it would with its client."""
        left = self.handle.log
        was_own = self.handle.is_one_shot
        opening = without(self._opening, "resume", "fork", "latest")
        if log:
            log = await self._import_if_foreign(log)
            if log in (left, self.handle.id):
                facts = await self._client.ask(methods.glance(self.handle.id))
                if facts:  # it is still loaded
                    return
            is_unlisted = log.startswith(str(self.home.unlisted.resolve()))
            opening = without(opening, "model", "provider", "thinking", "api_key")
            opening |= {"resume": log, "keys": self._keys, "unlisted": is_unlisted}
        await self.open(opening)
        if was_own and left != self.handle.log:
            await self._client.ask(methods.stop(naming(left)))

    def prefer(self, **choices: str) -> None:
        """Use a `model` or a `thinking` level for new sessions too."""
        if "model" in choices:  # the command line's key stays with its own provider
            self._opening = without(self._opening, "provider", "api_key")
        self._opening = self._opening | {"keys": self._keys} | choices

    async def describe_model(self) -> Json:
        self.events.model = prime_format.model((await self.handle.ask(describe_models()))[0])
        return self.events.model

    async def send(self, text: str, attachments: list[Json], mode: methods.Mode) -> None:
        await self.handle.send(text, [*self.attachments, *attachments], mode)
        self.attachments = []

    def run_command(self, command: Request[Any]) -> None:
        """Start a slash command. What it prints becomes a message."""

        async def work() -> None:
            try:
                result = await self.handle.command(command)
                if isinstance(result, dict) and "moved_to" in result:
                    await self.move(result["moved_to"])
                await self.describe_model()
                self.events.say("command", printed(result))
            except WhorlError as error:
                self.events.say("command_error", str(error))

        task = self.tasks.start(work())
        self._commanding = None if command.is_for(*_SLOW_COMMANDS) else task

    async def caught_up(self) -> None:
        """Return once the latest slash command has taken effect, or is on its way if it is a slow one."""
        await (asyncio.wait([self._commanding]) if self._commanding else asyncio.sleep(0))

    async def at_rest(self) -> None:
        if self._ending:
            await asyncio.wait([self._ending])

    async def finish(self) -> None:
        """Return once all that was asked for is done, as `-p` does."""
        self._can_answer = False
        if self.questions:
            await self._put_questions()
        waiting = math.inf
        while True:
            while self.tasks:
                await asyncio.wait(self.tasks)
            outcome = await self.handle.wait()
            if self.tasks:
                continue
            if outcome["status"] != "failed":
                return
            # What is queued behind a failure waits for the next prompt, and none will come.
            before = waiting
            waiting = len((await self.handle.ask(glance()))["queue"])
            if not 0 < waiting < before:
                return
            await self.handle.ask(go_on())

    async def close(self) -> None:
        await stop(*self.tasks)
        with contextlib.suppress(WhorlError):
            await self._client.call(methods.close())
        await self._client.close()

    async def answer(self, request: object, value: object) -> None:
        """Take an `extension_ui_response`. One without a value declines to answer."""
        question = self.questions.get(str(request))
        if question:
            await self.handle.ask(answer(question.id, None if value is None else str(value)))

    async def _put_questions(self) -> None:
        """Send the client each new question. Once its stdin has ended, decline those of its own session."""
        with contextlib.suppress(WhorlError):
            for question in items.decode((await self.handle.ask(glance()))["questions"]):
                if str(question.id) not in self.questions:
                    self.questions[str(question.id)] = question
                    self._emit(prime_format.question(question))
                if self.handle.is_one_shot and not self._can_answer:
                    await self.answer(question.id, None)

    async def _import_if_foreign(self, reference: str) -> str:
        """Return the log to open. A file of Prime Agent's or pi's is imported first, once."""
        source = Path(os.path.abspath(os.path.expanduser(reference)))
        if not pi.is_session(source):
            return reference
        if not (source in self._imported and self._imported[source].exists()):
            from whorl.features.exchange.importing import import_session  # slow to load

            listed = os.path.expanduser(self._opening.get("session_dir") or self.home.sessions)
            folder = Path(self.home.unlisted if self._opening.get("unlisted") else listed).resolve()
            imported = await asyncio.to_thread(import_session, source, folder, self.home, os.environ)
            self._imported[source] = imported.log
            for remark in imported.remarks:
                self._warn(remark)
        return str(self._imported[source])

    def _heard(self, message: Json) -> None:
        if message.get("event", {}).get("type") == "status":
            self._warn(message["event"]["text"])
        match message.get("entry"):
            case {"type": "asked"}:
                self.tasks.start(self._put_questions())
            case {"type": "answered", "question": question}:
                self.questions.pop(str(question), None)
        self.events.hear(message)
        self._has_news = True
        if self.events.is_running and (self._ending is None or self._ending.done()):
            self._ending = self.tasks.start(self._end_run())

    async def _end_run(self) -> None:
        with contextlib.suppress(WhorlError):
            while True:
                self._has_news = False
                outcome = await self.handle.wait(final=False)
                if not (self._has_news and self.events.owes_a_reply):  # or another run began as it came
                    break
            if outcome["status"] == "finished" or not self.events.owes_a_reply:
                self.events.end_run()
                return
        self.events.cut_off()
