"""One conversation's dealings with the daemon. It keeps a story and the facts current, and draws nothing."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from typing import Any

from whorl import __version__
from whorl.client import items, methods
from whorl.client.concurrent import AsyncioClient
from whorl.client.session_handle import SessionHandle, naming
from whorl.core.errors import WhorlError
from whorl.core.home import Home
from whorl.core.stubs import Json, Request
from whorl.core.tasks import stop
from whorl.core.text import clip
from whorl.features.autonomy.stubs import autonomous
from whorl.features.conversation.stubs import list_commands, name_session, set_model, set_thinking
from whorl.features.learning.stubs import skill_names
from whorl.frontends.tui.blocks.block import Block
from whorl.frontends.tui.blocks.event import Banner, Event
from whorl.frontends.tui.transcript_model import TranscriptModel
from whorl.safety.sandbox.stubs import allow

_PAGE = 80
_AT_REST: dict[str, Any] = {"activity": "", "activity_kind": "rest", "is_busy": False, "queue": []}
_PACE, _BUSY_PACE, _SLOW_PACE = 0.05, 0.25, 1.0
_SETTING_UP = (set_model, set_thinking, name_session, autonomous, allow)


def makes_a_session(opening: dict[str, Any]) -> bool:
    return not ({"resume", "fork"} & opening.keys() or opening.get("latest"))


class ShownSession:
    def __init__(self, home: Home, on_change: Callable[[], None]) -> None:
        self._client = AsyncioClient(home)
        self.handle = SessionHandle(self._client, self._heard)
        self.model, self.facts = TranscriptModel(), dict[str, Any]()
        self.title = self.waiting_for = ""
        self.commands: dict[str, str] = {}
        self.shown_outputs: set[str] = set()
        """The commands whose output has come as an event, so that it need not be shown again."""
        self._on_change, self._stale = on_change, asyncio.Event()
        self._new_with: dict[str, Any] | None = None
        """The opening, while the session is one that it made and nobody has used."""
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._set_up: list[Request[Any]] = []
        """The commands that it has had while unused."""
        self._loading, self._moving = asyncio.Lock(), asyncio.Lock()

    @property
    def is_unused(self) -> bool:
        return self._new_with is not None

    def add(self, block: Block) -> None:
        self.model.add(block)
        self._on_change()

    async def open(self, opening: dict[str, Any], join: bool = False) -> dict[str, Any]:
        async with self._moving:
            return await self._open(opening, join)

    async def renew(self, opening: dict[str, Any]) -> None:
        """An unused session is not kept, so it cannot be opened again. Another is set up like it."""
        async with self._moving:
            await self._renew(opening)

    async def command(self, command: Request[Any]) -> Any:
        self.shown_outputs.discard(command.name)
        result = await self.handle.command(command)
        if self.is_unused and command.is_for(*_SETTING_UP):
            self._set_up.append(command)
        return result

    async def _renew(self, opening: dict[str, Any]) -> None:
        set_up = self._set_up
        await self._open(opening)
        for command in set_up:
            await self.command(command)

    async def _open(self, opening: dict[str, Any], join: bool = False) -> dict[str, Any]:
        handle, earlier = self.handle, self.handle.log if self.is_unused else None
        opened = await handle.open(opening, join)
        if earlier not in (None, handle.log):
            await self._discard(earlier or "")
        if earlier != handle.log:
            self._set_up = []
            self._new_with = opening if makes_a_session(opening) else None
        handle.agent, self.title, self.waiting_for = None, "", ""
        await self._load(handle.log)
        for notice in opened["notices"]:
            self.add(Event("note", notice))
        self._soon("commands", self._list_commands)
        return opened

    async def visit(self, session: dict[str, Any], relative: dict[str, Any] | None = None) -> None:
        """Show a session or one of its sub-agents. This loads nothing."""
        handle, log = self.handle, (relative or session)["log"]
        async with self._moving:
            await handle.page(log, 1)  # if it cannot be read, everything stays as it is
            if handle.log != session["log"]:
                await self.leave()
                handle.id, handle.log, handle.cwd = session["id"], session["log"], session["cwd"]
                handle.opening = None
            handle.agent, self.facts, self.waiting_for = relative["id"] if relative else None, {}, ""
            self.title = (session["name"] or clip(session["title"], 36)) + (
                f" › {relative['name']}" if relative else ""
            )
            await self._load(log)

    async def ready(self) -> None:
        """Have the session loaded, so that it can be told things."""
        handle = self.handle
        async with self._moving:  # what is typed during a move is for where it leads
            if self._new_with and not os.path.exists(handle.log):  # it was left idle
                handle.opening, handle.watched = None, ""
                await self._renew(self._new_with)
            elif handle.opening is None:
                await handle.open(handle.reopening(), join=True)
                self._soon("commands", self._list_commands)
        self._stale.set()

    async def leave(self) -> None:
        if self.is_unused:
            self._new_with = None
            await self._discard(self.handle.log)

    async def close(self) -> None:
        await stop(*self._tasks.values())
        await self._client.close()

    def touch(self) -> None:
        self._stale.set()

    def use(self) -> None:
        self._new_with = None

    def page_back(self) -> None:
        async def fetch() -> None:
            model = self.model
            model.prepend(await self.handle.page(self.handle.watched, _PAGE, model.earlier))
            self._tasks.pop("page", None)  # so that the next can be asked for at once
            self._on_change()

        if not self._loading.locked():
            self._soon("page", fetch)

    async def _discard(self, log: str) -> None:
        if not self._client.is_shut_down:
            with contextlib.suppress(WhorlError):
                await self._client.call(methods.stop(naming(log)))

    async def _load(self, log: str) -> None:
        async with self._loading:
            handle, old, mark = self.handle, self.model, len(self.model.blocks)
            await handle.unwatch()
            page = await handle.page(log, _PAGE)
            self.model = TranscriptModel.of(page, handle.cwd)
            if not (self.model.earlier or self.title):
                self.model.blocks.insert(0, Banner(__version__, handle.cwd))
            self.model.blocks += [each for each in old.blocks[mark:] if not each.entry]
            self._on_change()
            await handle.watch(log, page[-1].id if page else 0)
        self._on_change()
        self._stale.set()
        self._soon("facts", self._keep_facts)

    def _soon(self, name: str, work: Callable[[], Any]) -> None:
        """Unless it is under way."""

        async def guarded() -> None:
            try:
                await work()
            except WhorlError as error:
                self.model.earlier *= name != "page"
                self.add(Event("error", str(error)))

        if name not in self._tasks or self._tasks[name].done():
            self._tasks[name] = asyncio.create_task(guarded())

    async def _list_commands(self) -> None:
        listed, skills = await asyncio.gather(
            self.handle.ask(list_commands()), self.handle.ask(skill_names())
        )
        self.commands = {each["name"]: each["doc"] for each in listed} | {
            f"skill:{name}": doc for name, doc in skills.items()
        }
        self._on_change()

    async def _keep_facts(self) -> None:
        """Coming to rest leaves no entry, so a working agent is asked again and again."""
        while True:
            pace = (
                (_BUSY_PACE if self.facts.get("is_busy") else _SLOW_PACE)
                if self.facts.get("activity")
                else None
            )
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stale.wait(), pace)
            self._stale.clear()
            facts = None
            with contextlib.suppress(WhorlError):
                facts = await self._client.call(methods.glance(self.handle.id, self.handle.agent))
            self.facts = facts or self.facts | _AT_REST
            self._on_change()
            await asyncio.sleep(_PACE)

    def _heard(self, message: Json) -> None:
        match message:
            case {"event": {"type": "reconnecting" | "reconnected" as state}}:
                self.waiting_for = "reconnecting to the daemon" if state == "reconnecting" else ""
                self.model.drop_stream()
                self._stale.set()
            case {"closing": reason}:
                self.model.add(Event("note", f"{reason} Your next message starts it again."))
                self._stale.set()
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
                self._soon("load", lambda: self._load(self.handle.watched))
            case items.Logged():
                self._apply(item)

    def _apply(self, logged: items.Logged) -> None:
        if logged.is_use:
            self.use()
        match logged.item:
            case items.Reply() | items.Failure() | items.Halt():
                self.waiting_for = ""
            case items.Event(output_of=command) if command:
                self.shown_outputs.add(command)
        self.model.apply(logged)
        self._stale.set()
