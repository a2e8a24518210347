"""Following a session from a cursor. The log is the buffer, so a slow client costs no memory and no time."""

import asyncio
import contextlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from whorl.agent.agent import Agent
from whorl.agent.describing import Describer
from whorl.client import items
from whorl.core.events import Delta, Event, Status
from whorl.core.log import lines
from whorl.core.log.entries import Entry, Input, Notice, Queued
from whorl.core.log.schedules import Scheduled
from whorl.core.log.store import Log
from whorl.server.daemon.client_writer import ClientWriter

_PAGE = 1 << 20
_SIGNS_OF_USE = (Queued, Input, Notice, Scheduled)


def encode_item(entry: Entry, describer: Describer) -> bytes:
    """Return the JSON that takes the place of an entry's line, for a client that asks for items."""
    item = items.Logged(entry.id, entry.parent, describer.item_for(entry), isinstance(entry, _SIGNS_OF_USE))
    return json.dumps(items.encode(item), default=str).encode()


@dataclass(eq=False)
class Watch:
    """Sends one session's entries and events to one client. It outlasts the session's unloading."""

    client: ClientWriter
    session: str
    _path: Path
    _cursor: int | None
    """The last entry that the client has. With None, it gets only status lines and progress."""
    _describer: Describer | None
    """With one, each entry's item is sent in place of the entry."""
    _durable_size: Callable[[str, int], int]
    _catching_up: asyncio.Task[None] | None = None

    @property
    def shows_the_work(self) -> bool:
        return self._cursor is not None

    def on_entry(self, entry: Entry) -> None:
        if self._cursor is None or self._catching_up or entry.id <= self._cursor:
            return
        if self.client.is_behind:
            self.catch_up()
        else:
            self._send(entry)

    def on_event(self, event: Event) -> None:
        if self._wants(event) and not self.client.is_behind:
            self.client.send({"session": self.session, "event": event})

    async def caught_up(self) -> None:
        while self._catching_up:
            await asyncio.wait([self._catching_up])

    def cancel(self) -> None:
        if self._catching_up:
            self._catching_up.cancel()
        self._catching_up = self._cursor = None

    def catch_up(self) -> None:
        """Start to send what the client has missed, from the log's file."""
        if self._cursor is not None and not self._catching_up:
            self._catching_up = asyncio.create_task(self._read_file())

    def _wants(self, event: Event) -> bool:
        match event:
            case Delta():
                return self._cursor is not None and not self._catching_up
            case Status(is_logged=True):
                return self._cursor is None or self._describer is None
        return True

    async def _read_file(self) -> None:
        assert self._cursor is not None
        with contextlib.suppress(OSError), self._path.open("rb") as file:
            offset = await asyncio.to_thread(lines.offset_after, file.fileno(), self._cursor)
            # Nothing is awaited between the last look at the size and going live, so no entry falls between.
            size = self._durable_size(self.session, file.fileno())
            while offset < size:
                await self.client.drained()
                page, end = await asyncio.to_thread(_page, file.fileno(), offset, size)
                for entry, line in page:
                    if entry.id > self._cursor:
                        self._send(entry, line)
                if end == offset:  # a half-written line, which the next opening drops
                    break
                offset = end
                size = self._durable_size(self.session, file.fileno())
        self._catching_up = None

    def _send(self, entry: Entry, line: bytes | None = None) -> None:
        self._cursor = entry.id
        if self._describer:
            line = encode_item(entry, self._describer)
        self.client.send_entry(self.session, line or lines.encode(entry))


class Watches:
    """All clients' watches, and the loaded agents that feed them."""

    def __init__(self) -> None:
        self._by_session: dict[str, list[Watch]] = {}
        self._logs: dict[str, Log] = {}

    def add(
        self, client: ClientWriter, session: str, path: Path, after: int | None, describer: Describer | None
    ) -> Watch:
        self.remove(client, session)
        watch = Watch(client, session, path, after, describer, self.durable_size)
        watch.catch_up()
        self._by_session.setdefault(session, []).append(watch)
        return watch

    def of(self, session: str, client: ClientWriter | None = None) -> list[Watch]:
        return [watch for watch in self._by_session.get(session, ()) if client in (None, watch.client)]

    def is_watched(self, session: str) -> bool:
        return any(watch.shows_the_work for watch in self.of(session))

    def remove(self, client: ClientWriter, session: str | None = None) -> None:
        for name in [session] if session else list(self._by_session):
            for watch in self.of(name, client):
                watch.cancel()
                self._by_session[name].remove(watch)
            if not self._by_session.get(name):
                self._by_session.pop(name, None)

    def connect(self, agent: Agent) -> None:
        """Feed an agent's entries and events to its watches, and those of its sub-agents as they load."""
        name = agent.log.header.id
        self._logs[name] = agent.log

        def on_entry(entry: Entry) -> None:
            for watch in self.of(name):
                watch.on_entry(entry)

        def on_event(event: Event) -> None:
            for watch in self.of(name):
                watch.on_event(event)

        agent.log.followers.append(on_entry)
        agent.watchers.append(on_event)
        if agent.parent is None:
            agent.load_watchers.append(
                lambda child, is_new: self.connect(child) if is_new else self.disconnect(child)
            )
        for watch in self.of(name):
            watch.catch_up()

    def disconnect(self, agent: Agent) -> None:
        self._logs.pop(agent.log.header.id, None)

    def durable_size(self, session: str, descriptor: int) -> int:
        return self._logs[session].size if session in self._logs else os.fstat(descriptor).st_size


def _page(descriptor: int, start: int, end: int) -> tuple[list[tuple[Entry, bytes]], int]:
    """Read about a page of whole lines. Return their entries, and the offset reached."""
    page = []
    reached = start
    for offset, line, head in lines.ordered(descriptor, start, end, 0):
        if not line.endswith(b"\n") or offset - start > _PAGE:
            break
        reached = offset + len(line)
        entry = lines.decode(line, head) if head else None
        if entry:
            page.append((entry, line))
    return page, reached
