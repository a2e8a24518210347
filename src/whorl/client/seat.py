"""A `Link`'s hold on one session, or on one sub-agent of it, which it takes up again after a restart."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from whorl.client.connection import Disconnected
from whorl.client.items import Logged, decode
from whorl.client.link import Link, Message
from whorl.client.remote import CUT_SHORT, reopening
from whorl.core.home import Home


class Seat:
    def __init__(self, home: Home, on_message: Callable[[Message], None], items: bool = False) -> None:
        """With `items`, each entry comes as its item."""
        self._items = items
        self.link = Link(home, self._heard, self._return)
        self.id = self.log = self.cwd = self._watched_id = ""
        self.agent: str | None = None
        self.watched = ""
        """The log that it follows, which is a sub-agent's if it has an `agent`."""
        self.opening: dict[str, Any] | None = None
        self._on_message, self._cursor = on_message, 0

    async def open(self, opening: dict[str, Any], method: str = "open") -> dict[str, Any]:
        opened: dict[str, Any] = await self.link.ask(method, opening={"id": os.urandom(6).hex(), **opening})
        self.opening = reopening(opening, opened)
        self.id, self.log, self.cwd = opened["session"], opened["log"], opened["cwd"]
        return opened

    async def watch(self, log: str, after: int) -> None:
        """In place of what it was following."""
        await self.unwatch()
        self.watched, self._watched_id, self._cursor = log, self.agent or self.id, after
        await self.link.connect()
        try:
            await self.link.call("watch", log=log, after=after, items=self._items)
        except Disconnected:  # coming back watches again
            await self.link.connect()

    async def page(self, log: str, limit: int, head: int | None = None) -> list[Logged]:
        """Return the item of the entry `head`, by default the newest, after those of its ancestors."""
        page: list[Logged] = decode(await self.link.ask("page", log=log, head=head, limit=limit, items=True))
        return page

    async def unwatch(self) -> None:
        earlier, self.watched = self.watched, ""
        if earlier:
            await self.link.ask("unwatch", session=self._watched_id)

    async def ask(self, method: str, **params: Any) -> Any:
        return await self.link.ask(method, session=self.id, **params)

    async def send(self, text: str, attachments: Sequence[dict[str, Any]] = (), mode: str = "steer") -> str:
        key = os.urandom(8).hex()
        await self.ask("send", text=text, attachments=attachments, mode=mode, key=key, agent=self.agent)
        return key

    async def command(self, name: str, /, **arguments: Any) -> Any:
        """Never repeated: two undos are not one."""
        await self.link.connect()
        try:
            return await self.link.call(
                "command", session=self.id, name=name, arguments=arguments, agent=self.agent
            )
        except Disconnected:
            raise Disconnected(CUT_SHORT) from None

    def _heard(self, message: Message) -> None:
        if "session" in message and not (self.watched and message["session"] == self._watched_id):
            return
        if "entry" in message:
            self._cursor = message["entry"]["id"]
        self._on_message(message)

    async def _return(self) -> None:
        if self.watched:
            await self.link.call("watch", log=self.watched, after=self._cursor, items=self._items)
        if self.opening:
            await self.link.call("join", opening={**self.opening, "resume": self.log}, again=True)
            self._on_message({"event": {"type": "reconnected"}})
