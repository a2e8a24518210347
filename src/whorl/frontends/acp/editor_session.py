"""One session, as an editor holds it."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, TypeVar

import acp
from acp import schema

from whorl.agent.stubs import take_back
from whorl.client import items, methods
from whorl.client.concurrent import AsyncioClient
from whorl.client.session_handle import SessionHandle, naming, printed
from whorl.core.errors import MissingKey, WhorlError
from whorl.core.home import Home
from whorl.core.stubs import Json, Request
from whorl.core.tasks import Signal, Tally, stop, unless
from whorl.features.conversation.stubs import glance
from whorl.features.mcp.stubs import run_prompt
from whorl.features.questions.stubs import answer
from whorl.frontends.acp import options, prompts, questions
from whorl.frontends.acp.updates import Update, Updates
from whorl.frontends.command_list import available_commands

R = TypeVar("R")

_PAGE = 1000
_PACE = 0.1
_STOP_REASONS: Json = {"finished": "end_turn", "interrupted": "cancelled", "limit": "max_turn_requests"}


class EditorSession:
    def __init__(self, home: Home, editor: acp.Client) -> None:
        self.name = ""
        """What the editor calls the session."""
        self._home = home
        self._editor = editor
        self._daemon = AsyncioClient(home)
        self._handle = SessionHandle(self._daemon, self._heard)
        self._updates = Updates()
        self._notices: list[str] = []
        self._outbox = asyncio.Queue[Update | Callable[[], Awaitable[Update]]]()
        """Updates in order. Those that take a request to the daemon are made when their turn comes."""
        self._sending = asyncio.create_task(self._send())
        self._cancelled = Signal()
        self._prompts = Tally()
        self._questions_changed = Signal()
        self._is_progress_due = self._was_refused = self._lacks_key = False
        self._options: list[Any] = []
        """As the editor last heard them."""

    async def open(self, opening: Json) -> None:
        opened = await self._handle.open(opening)
        self.name = opening.get("resume", self._handle.id)
        self._notices = opened["notices"]
        if opened["joined"] and opening["mcp_servers"]:
            self._notices.append("This session was at work already, so it lacks the editor's MCP servers.")
        if "resume" in opening:
            await self.replay()
        else:
            await self._handle.watch(self._handle.log, opened["cursor"])

    async def replay(self) -> None:
        """Send the whole branch, and follow it from there."""
        handle = self._handle
        await handle.unwatch()
        branch = await handle.page(handle.log, _PAGE)
        while branch and branch[0].parent:
            earlier = await handle.page(handle.log, _PAGE, head=branch[0].parent)
            if not earlier:
                break
            branch[:0] = earlier
        self._updates = Updates()
        for logged in branch:
            self._enqueue(self._updates.of(logged))
        await handle.watch(handle.log, branch[-1].id if branch else 0)

    def greet(self) -> None:
        """Send the notices from opening the session, its commands and its usage."""
        while self._notices:
            self._enqueue(self._updates.note(self._notices.pop(0)))
        self._enqueue([self._commands, self._usage])

    async def options(self) -> list[Any]:
        """Return the session's options, for an answer to the editor."""
        self._options = await options.current(self._call)
        return self._options

    async def choose(self, option: str, value: Any) -> None:
        await self._daemon.ask(methods.join(self._handle.reopening()))  # if it was stopped
        await options.choose(self._call, option, value)
        self._enqueue([self._usage])

    async def flush(self) -> None:
        await self._outbox.join()

    async def prompt(self, blocks: Sequence[Any]) -> schema.PromptResponse:
        cancelled = self._cancelled.next()
        self._was_refused = self._lacks_key = False
        with self._prompts.this_task():
            try:
                outcome = await self._carry_out(blocks, cancelled)
            except asyncio.CancelledError:  # the editor has withdrawn the request
                await self._interrupt()
                raise
            finally:
                cancelled.cancel()
            self._enqueue([self._usage])
            await self._send_changed_options()
            await self.flush()
            if outcome["status"] == "failed" and self._lacks_key:
                raise MissingKey(outcome["text"])
            if outcome["status"] == "failed" and not self._was_refused:
                raise WhorlError(outcome["text"])
            reason = _STOP_REASONS.get(outcome["status"], "refusal")
            return schema.PromptResponse(stop_reason=reason, usage=await self._tokens())

    def cancel(self) -> None:
        self._cancelled.fire()

    async def close(self) -> None:
        self.cancel()
        await self._prompts.none_left()
        with contextlib.suppress(WhorlError):
            await self._daemon.call(methods.close())
        await stop(self._sending)
        await self._daemon.close()

    async def _carry_out(self, blocks: Sequence[Any], cancelled: asyncio.Future[None]) -> dict[str, str]:
        handle = self._handle
        key = os.urandom(8).hex()
        await self._daemon.ask(methods.join(handle.reopening()))  # if it was stopped
        with prompts.message(blocks, self._home, handle.cwd) as (text, attachments):
            command = await handle.parse(text)
            if cancelled.done():
                return {"status": "interrupted"}
            if command is None:
                self._updates.own.add(key)
                await handle.send(text, attachments, key=key)
        work = self._command(command) if command else self._wait(key)
        if outcome := await unless(cancelled, work):
            return dict(outcome)
        await self._interrupt()
        return {"status": "interrupted"}

    async def _command(self, command: Request[Any]) -> Any:
        result = await self._handle.command(command)
        if command.name == run_prompt.name:  # which has listed a server's prompts
            self._enqueue([self._commands])
        match result:
            case {"started": key}:
                self._updates.own.add(key)
                return await self._wait(key)
            case {"moved_to": log}:  # an editor cannot be moved to another session
                fork = os.path.basename(log).removesuffix(".jsonl")
                result = f"The new session is {fork}. Open it from the editor's list of sessions."
        self._enqueue(self._updates.output(printed(result)))
        return {"status": "finished"}

    async def _wait(self, key: str) -> dict[str, str]:
        """Wait for the work to end. The editor's turn also ends when the user must type an answer."""
        asking = asyncio.create_task(self._put_questions())
        try:
            outcome = await unless(asking, self._handle.wait(final=False, key=key))
            return outcome or asking.result()
        finally:
            await stop(asking)

    async def _put_questions(self) -> dict[str, str]:
        """Have the editor ask each question, and return an outcome at one that it cannot ask."""
        while True:
            changed = self._questions_changed.next()
            waiting = items.decode((await self._handle.ask(glance()))["questions"])
            if not waiting:
                await changed
                continue
            await self.flush()
            choosing = asyncio.create_task(questions.choose(self._editor, self.name, waiting[0]))
            try:
                await unless(choosing, self._until_closed(waiting[0].id))
            finally:
                await stop(choosing)
            if choosing.cancelled():
                continue
            if choosing.result() is None:
                self._enqueue(self._updates.note("Send your answer as the next message."))
                return {"status": "finished"}
            await self._handle.ask(answer(waiting[0].id, choosing.result()))

    async def _until_closed(self, question: int) -> None:
        while True:
            changed = self._questions_changed.next()
            if all(shown["id"] != question for shown in (await self._handle.ask(glance()))["questions"]):
                return
            await changed

    async def _interrupt(self) -> None:
        """Stop the work, and return once the entries that this made have come."""
        handle = self._handle
        with contextlib.suppress(WhorlError):
            await self._call(take_back())  # or a message that is still queued would set it going again
            await self._daemon.call(methods.interrupt(handle.id))
            await self._daemon.call(methods.wait(handle.id, final=False))

    async def _send_changed_options(self) -> None:
        """Tell the editor if a command, a fallback or another client has changed the model or its level."""
        before = self._options
        with contextlib.suppress(WhorlError):
            if await self.options() != before:
                self._enqueue([schema.ConfigOptionUpdate(config_options=self._options)])

    async def _commands(self) -> Update:
        commands = [
            {"name": row.name, "description": row.doc, **({"input": {"hint": row.hint}} if row.hint else {})}
            for row in await available_commands(self._call)
        ]
        return schema.AvailableCommandsUpdate.model_validate({"availableCommands": commands})

    async def _usage(self) -> Update:
        facts = await self._call(glance())
        cost = schema.Cost(amount=facts["cost"], currency="USD") if facts["is_priced"] else None
        return schema.UsageUpdate(used=facts["context"], size=facts["window"], cost=cost)

    async def _call(self, command: Request[R]) -> R:
        """Run a command. Unlike the handle's own methods, this starts no daemon."""
        return await self._daemon.call(self._handle.addressed(command))

    async def _tokens(self) -> schema.Usage | None:
        with contextlib.suppress(WhorlError):
            row = await self._daemon.call(methods.find(naming(self._handle.id)))
            return schema.Usage(
                total_tokens=row["tokens"]["total"],
                input_tokens=row["tokens"]["input"],
                output_tokens=row["tokens"]["output"],
                cached_read_tokens=row["tokens"]["cache_read"],
                cached_write_tokens=row["tokens"]["cache_write"],
            )
        return None

    def _heard(self, message: Json) -> None:
        item = items.Status(message["closing"]) if "closing" in message else items.received(message)
        match item:
            case items.Delta():
                self._enqueue(self._updates.stream(item.kind, item.text))
                if item.kind == "output" and not self._is_progress_due:
                    self._is_progress_due = True
                    asyncio.get_running_loop().call_later(_PACE, self._show_progress)
            case items.Status():
                self._enqueue(self._updates.note(item.text))
            case items.Logged(item=items.Reply() | items.Failure() as call):
                self._was_refused = isinstance(call, items.Failure) and call.kind == "refusal"
                self._enqueue([*self._updates.of(item), self._usage])
            case items.Logged(item=items.Halt() as halt):
                self._lacks_key = halt.cause == "credentials"
                self._enqueue(self._updates.of(item))
            case items.Logged(item=items.Event() as event) if event.question or event.answers:
                self._enqueue(self._updates.of(item))
                self._questions_changed.fire()
            case items.Logged():
                self._enqueue(self._updates.of(item))

    def _show_progress(self) -> None:
        self._is_progress_due = False
        self._enqueue(self._updates.progress())

    def _enqueue(self, updates: Iterable[Any]) -> None:
        for update in updates:
            self._outbox.put_nowait(update)

    async def _send(self) -> None:
        while True:
            update = await self._outbox.get()
            with contextlib.suppress(WhorlError, ConnectionError):
                await self._editor.session_update(self.name, await update() if callable(update) else update)
            self._outbox.task_done()
