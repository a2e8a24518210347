"""A client's view of one session, which it opens and watches again whenever the daemon restarts."""

from __future__ import annotations

import os

from whorl.client import methods
from whorl.client.connection import Client, Disconnected
from whorl.client.items import Logged, decode
from whorl.core import process_limits
from whorl.core.stubs import Json, Request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, TypeVar

    from whorl.client.connection import Listener

    R = TypeVar("R")

_KEPT_FOR_REOPENING = (
    *("cwd", "env", "umask", "limits", "unlisted", "one_shot", "answers_questions", "keys", "mcp_servers"),
)


def caller() -> Json:
    """Return the part of an `opening` that says who is asking."""
    umask = os.umask(0o077)
    os.umask(umask)
    try:
        cwd = os.getcwd()
    except OSError:
        cwd = "/"
    return {"cwd": cwd, "env": dict(os.environ), "umask": umask, "limits": process_limits.current()}


def naming(session: str) -> Json:
    """Return an `opening` that only names a session, by its id or its log, for a method that loads none."""
    return {"cwd": "/", "env": {}, "resume": session}


def without(opening: Json, *names: str) -> Json:
    """Return a copy of an `opening` that lacks some fields."""
    return {name: value for name, value in opening.items() if name not in names}


def printed(result: Any) -> str:
    """Return what a slash command shows for its result, which a plugin's may give in any shape."""
    if isinstance(result, dict):
        result = result.get("text", result)
    return "" if result is None else str(result)


class SessionHandle:
    """A session, or one of its sub-agents, and the cursor in the log that is being watched."""

    def __init__(
        self, client: Client, on_message: Listener, detailed: bool = True, items: bool = True
    ) -> None:
        """Unless `detailed`, `on_message` hears only status lines and progress.

        Unless `items`, it hears entries as they stand in the log.
        """
        self.client = client
        self.id = self.log = self.cwd = ""
        self.agent: str | None = None
        """The sub-agent that messages and commands go to."""
        self.opening: Json | None = None
        """What loads the session again. None if this client has not loaded it."""
        self.watched = ""
        """The log that it follows, which is a sub-agent's if it has an `agent`."""
        self._watched_id = ""
        self._cursor = 0
        self._on_message = on_message
        self._detailed = detailed
        self._items = items
        client.on_message = self._hear
        client.on_connect = self.resume
        client.accepts_outdated_daemon = False

    @property
    def is_one_shot(self) -> bool:
        """Whether the session ends with this client."""
        return bool(self.opening and self.opening["one_shot"])

    def point_at(self, session: str, log: str, cwd: str) -> None:
        """Stand for another session, which this client has not loaded."""
        self.id = session
        self.log = log
        self.cwd = cwd
        self.opening = None

    async def open(self, opening: Json, join: bool = False) -> Json:
        """Load a session, and return the daemon's description. With `join`, a live one stays as it is."""
        method = methods.join if join else methods.open_session
        opened = await self.client.ask(method({"id": os.urandom(6).hex(), **opening}))
        self.point_at(opened["session"], opened["log"], opened["cwd"])
        self.opening = {name: opening[name] for name in _KEPT_FOR_REOPENING if name in opening}
        self.opening["one_shot"] = opening.get("one_shot", False) and not opened["joined"]
        if "api_key" in opening:
            self.opening["keys"] = {opened["model"].partition("/")[0]: opening["api_key"]}
        return opened

    async def open_and_watch(self, opening: Json, join: bool = False) -> Json:
        """Open a session, pass its notices on as status lines, and follow it from now on."""
        await self.unwatch()
        opened = await self.open(opening, join)
        for notice in opened["notices"]:
            self._on_message({"event": {"type": "status", "text": notice}})
        # Not waited for: the daemon takes it up before any later request, and a round trip is saved.
        self.client.tell(self._watching(self.log, opened["cursor"]))
        return opened

    def reopening(self, log: str | None = None) -> Json:
        """Return the `opening` that loads this session again, or another `log` in the same way."""
        return {**(self.opening or caller()), "resume": log or self.log}

    async def watch(self, log: str, after: int) -> None:
        """Follow a log from the entry `after`, in place of the last one. This does not load the session."""
        await self.unwatch()
        await self.client.connect()
        try:
            await self.client.call(self._watching(log, after))
        except Disconnected:  # the next connection watches again
            await self.client.connect()

    async def unwatch(self) -> None:
        if self.watched:
            self.watched = ""
            await self.client.ask(methods.unwatch(self._watched_id))

    async def page(self, log: str, limit: int, head: int | None = None) -> list[Logged]:
        """Return the item of the entry `head`, by default the newest, after those of its ancestors."""
        page: list[Logged] = decode(await self.client.ask(methods.page(log, head, limit, items=True)))
        return page

    async def parse(self, text: str) -> Request[Any] | None:
        """Return the request that a slash command stands for, or None if `text` is a message."""
        if not text.lstrip().startswith("/"):
            return None
        (parsed,) = await self.client.ask(methods.parse(self.id, [text]))
        return Request(*parsed) if parsed else None

    async def send(
        self, text: str, attachments: Sequence[Json] = (), mode: methods.Mode = "steer", key: str = ""
    ) -> str:
        """Send a message, and return the key that `wait` knows it by."""
        key = key or os.urandom(8).hex()
        await self.client.ask(methods.send(self.id, text, attachments, mode, key, self.agent))
        return key

    async def wait(self, final: bool = True, key: str | None = None, leaving: bool = False) -> dict[str, str]:
        """Wait until the session rests, and return its `status` and `text`.

        A client that is `leaving` does not wait for a refinement, which the daemon finishes without it.
        """
        return await self.client.ask(methods.wait(self.id, final, key, leaving))

    async def command(self, request: Request[R]) -> R:
        """Run a command. It is never repeated after a crash, since two undos are not one."""
        await self.client.connect()
        try:
            return await self.client.call(self.addressed(request, self.agent))
        except Disconnected:
            await self.client.connect()
            cut_short = "The daemon restarted during the command. Check whether it took effect."
            raise Disconnected(cut_short) from None

    async def ask(self, request: Request[R]) -> R:
        """Run a command of the session itself that is safe to repeat, and repeat it after a crash."""
        return await self.client.ask(self.addressed(request))

    def addressed(self, request: Request[R], agent: str | None = None) -> Request[R]:
        """Return the request to the daemon that runs a command in this session."""
        return methods.run_command(self.id, request.name, request.arguments, agent)

    def _watching(self, log: str, after: int) -> Request[None]:
        """Note where the watch is, and return the request that starts it."""
        self.watched = log
        self._watched_id = self.agent or self.id
        self._cursor = after
        return self._watch_request()

    def _watch_request(self) -> Request[None]:
        if not self._detailed:
            return methods.watch(self.watched)
        if self._items:
            return methods.watch(self.watched, self._cursor, items=True)
        return methods.watch(self.watched, self._cursor)

    def _hear(self, message: Json) -> None:
        if "session" in message and not (self.watched and message["session"] == self._watched_id):
            return
        if "entry" in message:
            self._cursor = message["entry"]["id"]
        self._on_message(message)

    async def resume(self) -> None:
        """On a new connection, watch from the cursor and load the session again."""
        if self.watched:
            await self.client.call(self._watch_request())
        if self.opening:
            await self.client.call(methods.join(self.reopening(), again=True))
