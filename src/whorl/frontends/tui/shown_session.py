"""The session that a conversation shows. It keeps the blocks and the facts current, and draws nothing."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

from whorl.client import items, methods
from whorl.client.concurrent import AsyncioClient
from whorl.client.session_handle import SessionHandle, naming
from whorl.core.errors import WhorlError
from whorl.core.home import Home
from whorl.core.log.recap import without_quotes
from whorl.core.stubs import Json, Request
from whorl.core.tasks import stop
from whorl.core.text import clip
from whorl.features.autonomy.stubs import autonomous, plan
from whorl.features.conversation.stubs import name_session, set_model, set_thinking
from whorl.features.mcp.stubs import run_prompt
from whorl.frontends.command_list import available_commands
from whorl.frontends.tui.blocks import Banner, Block, Event
from whorl.frontends.tui.transcript_model import TranscriptModel
from whorl.safety.sandbox.stubs import allow

_PAGE = 80
_AT_REST: Json = {
    "activity": "",
    "activity_kind": "rest",
    "is_busy": False,
    "queue": [],
    "questions": [],
    "attempts": None,
}
_RECAP_KINDS: "dict[str, items.Kind]" = {"passed": "passed", "failed": "error"}
_RECAP_ROWS = 16
_SHORTEST_POLL = 0.05
_POLL_WHILE_BUSY = 0.25
_POLL_WHILE_WAITING = 1.0
_SETTING_UP = (set_model, set_thinking, name_session, autonomous, plan, allow)


def makes_a_session(opening: Json) -> bool:
    return not ({"resume", "fork"} & opening.keys() or opening.get("latest"))


class ShownSession:
    def __init__(self, home: Home, on_change: Callable[[], None]) -> None:
        self._client = AsyncioClient(home)
        self.handle = SessionHandle(self._client, self._heard)
        self.model = TranscriptModel()
        self.facts: Json = {}
        """The latest answer to `glance`: the model, the cost, what the agent is doing and so on."""
        self.facts_are_stale = asyncio.Event()
        self.title = self.waiting_for = ""
        self.waits: list[str] = []
        """What the user has started and is waiting for, in words."""
        self.commands: dict[str, str] = {}
        self.shown_outputs: set[str] = set()
        """The commands whose output has come as an event, so that it need not be shown again."""
        self._on_change = on_change
        self._new_with: Json | None = None
        """The opening, while the session is one that it made and nobody has used."""
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._set_up: list[Request[Any]] = []
        """The commands that it has had while unused."""
        self._loading = asyncio.Lock()
        self._moving = asyncio.Lock()

    @property
    def is_unused(self) -> bool:
        return self._new_with is not None

    def add(self, block: Block) -> None:
        self.model.add(block)
        self._on_change()

    @contextlib.contextmanager
    def waiting(self, what: str) -> Iterator[None]:
        """Say beside the spinner what is being waited for."""
        self.waits.append(f"waiting for {what}")
        self._on_change()
        try:
            yield
        finally:
            self.waits.remove(f"waiting for {what}")
            self._on_change()

    async def open(self, opening: Json, join: bool = False) -> Json:
        async with self._moving:
            return await self._open(opening, join)

    async def renew(self, opening: Json) -> None:
        """Replace an unused session with one set up like it. It is not kept, so it cannot be reopened."""
        async with self._moving:
            await self._renew(opening)

    async def command(self, command: Request[Any]) -> Any:
        self.shown_outputs.discard(command.name)
        result = await self.handle.command(command)
        if command.name == run_prompt.name:  # which has listed a server's prompts
            self._start("commands", self._list_commands)
        if self.is_unused and command.is_for(*_SETTING_UP):
            self._set_up.append(command)
        return result

    async def _renew(self, opening: Json) -> None:
        set_up = self._set_up
        await self._open(opening)
        for command in set_up:
            await self.command(command)

    async def _open(self, opening: Json, join: bool = False) -> Json:
        handle = self.handle
        unused_log = handle.log if self.is_unused else None
        if unused_log and "name" in opening and makes_a_session(opening):  # which takes over its name
            await self._discard(unused_log)
        opened = await handle.open(opening, join)
        if unused_log != handle.log:
            if unused_log:
                await self._discard(unused_log)
            self._set_up = []
            self._new_with = opening if makes_a_session(opening) else None
        handle.agent = None
        self.title = self.waiting_for = ""
        await self._load(handle.log)
        if not makes_a_session(opening):
            await self._show_recap()
        for notice in opened["notices"]:
            self.add(Event("note", notice))
        self._start("commands", self._list_commands)
        return opened

    async def visit(self, session: Json, subagent: Json | None = None) -> None:
        """Show a session or one of its sub-agents, without having the daemon load it."""
        handle = self.handle
        log = (subagent or session)["log"]
        async with self._moving:
            await handle.page(log, 1)  # if it cannot be read, everything stays as it is
            if handle.log != session["log"]:
                await self.leave()
                handle.point_at(session["id"], session["log"], session["working_directory"])
            handle.agent = subagent["id"] if subagent else None
            self.facts = {}
            self.waiting_for = ""
            name = session["name"] or clip(session["title"], 36)
            self.title = f"{name} › {subagent['name']}" if subagent else name
            await self._load(log)
            if not subagent:
                await self._show_recap()

    async def visit_if_handed_over(self, opening: Json) -> bool:
        """Visit a session whose work was merged or discarded, since loading it would make a new worktree."""
        row = await self._client.ask(methods.find(opening))
        if row["worktree_ending"]:
            await self.visit(row)
        return bool(row["worktree_ending"])

    async def _show_recap(self) -> None:
        """Say what has happened, to a user who has come back to the session."""
        row = await self._client.ask(methods.find(naming(self.handle.log)))
        if row["recap"]:
            # An open question is on the screen already.
            text = without_quotes(row["recap"]) if row["question"] else row["recap"]
            headline, _, detail = text.partition("\n")
            self.add(Event(_RECAP_KINDS.get(row["status"], "note"), headline, detail, rows=_RECAP_ROWS))

    async def ensure_loaded(self) -> SessionHandle:
        """Have the daemon load the session, so that it can be told things, and return its handle."""
        handle = self.handle
        async with self._moving:  # what is typed during a move is for where it leads
            if self._new_with and not os.path.exists(handle.log):  # it was left idle
                handle.opening = None
                handle.watched = ""
                await self._renew(self._new_with)
            elif handle.opening is None:
                await handle.open(handle.reopening(), join=True)
                self._start("commands", self._list_commands)
        self.facts_are_stale.set()
        return handle

    async def leave(self) -> None:
        if self.is_unused:
            self._new_with = None
            await self._discard(self.handle.log)

    async def close(self) -> None:
        await stop(*self._tasks.values())
        await self._client.close()

    def mark_used(self) -> None:
        self._new_with = None

    def page_back(self) -> None:
        async def fetch() -> None:
            model = self.model
            model.prepend(await self.handle.page(self.handle.watched, _PAGE, model.earlier))
            self._tasks.pop("page", None)  # so that the next can be asked for at once
            self._on_change()

        if not self._loading.locked():
            self._start("page", fetch)

    async def load_earlier(self) -> bool:
        """Add one more page of earlier entries, and return whether there was one."""
        if not self.model.earlier:
            return False
        async with self._loading:
            pass  # until the session is shown, no page can be asked for
        self.page_back()
        if paging := self._tasks.get("page"):
            await asyncio.wait([paging])
        return True

    async def _discard(self, log: str) -> None:
        if not self._client.is_shut_down:
            with contextlib.suppress(WhorlError):
                await self._client.call(methods.stop(naming(log)))

    async def _load(self, log: str) -> None:
        async with self._loading:
            handle = self.handle
            old = self.model
            seen = len(old.blocks)
            await handle.unwatch()
            page = await handle.page(log, _PAGE)
            self.model = TranscriptModel.of(page, handle.cwd)
            if not (self.model.earlier or self.title):
                self.model.blocks.insert(0, Banner(handle.cwd))
            self.model.blocks += [block for block in old.blocks[seen:] if not block.entry]  # added meanwhile
            self._on_change()
            await handle.watch(log, page[-1].id if page else 0)
        self._on_change()
        self.facts_are_stale.set()
        self._start("facts", self._keep_facts)

    def _start(self, name: str, work: Callable[[], Any]) -> None:
        """Start some work in the background, unless work of that name is under way."""

        async def guarded() -> None:
            try:
                await work()
            except WhorlError as error:
                if name == "page":  # or it would be asked for again and again
                    self.model.earlier = 0
                self.add(Event("error", str(error)))

        if name not in self._tasks or self._tasks[name].done():
            self._tasks[name] = asyncio.create_task(guarded())

    async def _list_commands(self) -> None:
        self.commands = {command.name: command.doc for command in await available_commands(self.handle.ask)}
        self._on_change()

    async def _keep_facts(self) -> None:
        """Keep the facts current. Coming to rest leaves no entry, so a working agent is polled."""
        while True:
            pace = _POLL_WHILE_BUSY if self.facts.get("is_busy") else _POLL_WHILE_WAITING
            timeout = pace if self.facts.get("activity") else None
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.facts_are_stale.wait(), timeout)
            self.facts_are_stale.clear()
            facts = None
            with contextlib.suppress(WhorlError):
                facts = await self._client.call(methods.glance(self.handle.id, self.handle.agent))
            self.facts = facts or self.facts | _AT_REST
            self._on_change()
            await asyncio.sleep(_SHORTEST_POLL)

    def _heard(self, message: Json) -> None:
        match message:
            case {"event": {"type": "reconnecting" | "reconnected" as state}}:
                self.waiting_for = "reconnecting to the daemon" if state == "reconnecting" else ""
                self.model.drop_stream()
                self.facts_are_stale.set()
            case {"closing": reason}:
                self.model.add(Event("note", f"{reason} Your next message starts it again."))
                self.facts_are_stale.set()
            case _:
                self._show(items.received(message))
        self._on_change()

    def _show(self, item: items.Item | None) -> None:
        match item:
            case items.Delta():
                self.model.stream(item)
            case items.Status():
                title, _, detail = item.text.partition("\n")
                self.model.add(Event("note", title, detail, rows=12))
            case items.Progress(label=label, done=done, total=total) if done < total:
                self.waiting_for = f"{label}: {done / total:.0%} of {total / 1e6:,.0f} MB"
            case items.Progress():
                self.waiting_for = ""
            case items.Logged(item=items.Rewind()):
                self._start("load", lambda: self._load(self.handle.watched))
            case items.Logged():
                self._apply(item)

    def _apply(self, logged: items.Logged) -> None:
        if logged.is_use:
            self.mark_used()
        match logged.item:
            case items.Reply() | items.Failure() | items.Halt():
                self.waiting_for = ""
            case items.Event(output_of=command) if command:
                self.shown_outputs.add(command)
        self.model.apply(logged)
        self.facts_are_stale.set()
