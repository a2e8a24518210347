"""One session, as an editor holds it."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

import acp
from acp import schema

from whorl.client import items
from whorl.client.link import Message
from whorl.client.remote import naming, printed
from whorl.client.seat import Seat
from whorl.core.errors import WhorlError
from whorl.core.home import Home
from whorl.core.tasks import Signal, Tally, stop, unless
from whorl.frontends.acp import prompts
from whorl.frontends.acp.updates import Update, Updates

_PAGE = 1000
_PACE = 0.1
_STOP_REASONS: dict[str, Any] = {
    "finished": "end_turn",
    "interrupted": "cancelled",
    "limit": "max_turn_requests",
}


class Thread:
    def __init__(self, home: Home, client: acp.Client) -> None:
        self.name = ""
        """What the editor calls the session."""
        self._home, self._client, self._seat = home, client, Seat(home, self._heard, items=True)
        self._updates, self._notices = Updates(), list[str]()
        self._outbox = asyncio.Queue[Update | Callable[[], Awaitable[Update]]]()
        """Updates in order. Those that take a request to the daemon are made when their turn comes."""
        self._sending = asyncio.create_task(self._send())
        self._cancelled, self._prompts = Signal(), Tally()
        self._is_progress_due = self._was_refused = False

    async def open(self, opening: dict[str, Any]) -> None:
        opened = await self._seat.open(opening)
        self.name, self._notices = opening.get("resume", self._seat.id), opened["notices"]
        if opened["joined"] and opening["mcp_servers"]:
            self._notices.append("This session was at work already, so it lacks the editor's MCP servers.")
        if "resume" in opening:
            await self.replay()
        else:
            await self._seat.watch(self._seat.log, opened["cursor"])

    async def replay(self) -> None:
        """Tell the whole branch, and follow it from there."""
        seat = self._seat
        await seat.unwatch()
        branch = await seat.page(seat.log, _PAGE)
        while branch and branch[0].parent:
            earlier = await seat.page(seat.log, _PAGE, head=branch[0].parent)
            if not earlier:
                break
            branch[:0] = earlier
        self._updates = Updates()
        for logged in branch:
            self._tell(self._updates.of(logged))
        await seat.watch(seat.log, branch[-1].id if branch else 0)

    def greet(self) -> None:
        notices, self._notices = self._notices, []
        for notice in notices:
            self._tell(self._updates.note(notice))
        self._tell([self._commands, self._usage])

    async def flush(self) -> None:
        await self._outbox.join()

    async def prompt(self, blocks: Sequence[Any]) -> schema.PromptResponse:
        cancelled, self._was_refused = self._cancelled.next(), False
        with self._prompts.this_task():
            try:
                outcome = await self._carry_out(blocks, cancelled)
            except asyncio.CancelledError:  # the editor has withdrawn the request
                await self._interrupt()
                raise
            finally:
                cancelled.cancel()
            self._tell([self._usage])
            await self.flush()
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
            await self._seat.link.call("close")
        await stop(self._sending)
        await self._seat.link.close()

    async def _carry_out(self, blocks: Sequence[Any], cancelled: asyncio.Future[None]) -> dict[str, str]:
        seat, key = self._seat, os.urandom(8).hex()
        await seat.link.ask("join", opening={**(seat.opening or {}), "resume": seat.log})  # if it was stopped
        with prompts.message(blocks, self._home, seat.cwd) as (text, attachments):
            (command,) = await seat.ask("parse", texts=[text]) if text.lstrip().startswith("/") else [None]
            if cancelled.done():
                return {"status": "interrupted"}
            if command is None:
                self._updates.own.add(key)
                await seat.ask("send", text=text, attachments=attachments, key=key)
        work = self._command(*command) if command else seat.ask("wait", final=False, key=key)
        if outcome := await unless(cancelled, work):
            return dict(outcome)
        await self._interrupt()
        return {"status": "interrupted"}

    async def _command(self, name: str, arguments: dict[str, Any]) -> Any:
        match result := await self._seat.command(name, **arguments):
            case {"started": key}:
                self._updates.own.add(key)
                return await self._seat.ask("wait", final=False, key=key)
            case {"moved_to": log}:  # a thread cannot change its session
                fork = os.path.basename(log).removesuffix(".jsonl")
                result = f"The fork is the session {fork}. Open it from the editor's list of sessions."
        self._tell(self._updates.output(printed(result)))
        return {"status": "finished"}

    async def _interrupt(self) -> None:
        """It returns once the entries that this made have come."""
        seat = self._seat
        with contextlib.suppress(WhorlError):
            await self._call("inbox.take_back")  # or a message that is still queued would set it going again
            await seat.link.call("interrupt", session=seat.id)
            await seat.link.call("wait", session=seat.id, final=False)

    async def _commands(self) -> Update:
        listed, skills = [await self._call(name) for name in ("commands", "skills.names")]
        rows = [(each["name"], each["doc"], each["usage"].partition(" ")[2]) for each in listed]
        rows += [(f"skill:{name}", doc, "") for name, doc in skills.items()]
        commands = [
            {"name": name, "description": doc, **({"input": {"hint": hint}} if hint else {})}
            for name, doc, hint in rows
        ]
        return schema.AvailableCommandsUpdate.model_validate({"availableCommands": commands})

    async def _usage(self) -> Update:
        facts = await self._call("glance")
        cost = schema.Cost(amount=facts["cost"], currency="USD") if facts["is_priced"] else None
        return schema.UsageUpdate(used=facts["context"], size=facts["window"], cost=cost)

    async def _call(self, command: str) -> Any:
        """Unlike the seat's commands, this starts no daemon."""
        return await self._seat.link.call("command", session=self._seat.id, name=command, arguments={})

    async def _tokens(self) -> schema.Usage | None:
        with contextlib.suppress(WhorlError):
            row = await self._seat.link.call("find", opening=naming(self._seat.id))
            return schema.Usage(
                total_tokens=row["tokens"]["total"],
                input_tokens=row["tokens"]["input"],
                output_tokens=row["tokens"]["output"],
                cached_read_tokens=row["tokens"]["cache_read"],
                cached_write_tokens=row["tokens"]["cache_write"],
            )
        return None

    def _heard(self, message: Message) -> None:
        item = items.Status(message["closing"]) if "closing" in message else items.received(message)
        match item:
            case items.Delta():
                self._tell(self._updates.stream(item.kind, item.text))
                if item.kind == "output" and not self._is_progress_due:
                    self._is_progress_due = True
                    asyncio.get_running_loop().call_later(_PACE, self._show_progress)
            case items.Status():
                self._tell(self._updates.note(item.text))
            case items.Logged(item=items.Reply() | items.Failure() as call):
                self._was_refused = isinstance(call, items.Failure) and call.kind == "refusal"
                self._tell([*self._updates.of(item), self._usage])
            case items.Logged():
                self._tell(self._updates.of(item))

    def _show_progress(self) -> None:
        self._is_progress_due = False
        self._tell(self._updates.progress())

    def _tell(self, updates: Iterable[Any]) -> None:
        for update in updates:
            self._outbox.put_nowait(update)

    async def _send(self) -> None:
        while True:
            update = await self._outbox.get()
            with contextlib.suppress(WhorlError, ConnectionError):
                await self._client.session_update(self.name, await update() if callable(update) else update)
            self._outbox.task_done()
