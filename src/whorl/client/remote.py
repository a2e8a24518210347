"""A client's hold on one session, which it takes up again whenever the daemon restarts."""

from __future__ import annotations

import contextlib
import os

from whorl.client.connection import Client, Disconnected, ShutDown
from whorl.core import process_limits
from whorl.core.errors import UsageError, WhorlError
from whorl.core.home import Home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from whorl.client.connection import Listener

CUT_SHORT = "The daemon restarted during the command. Check whether it took effect."
_KEPT = ("cwd", "env", "umask", "limits", "unlisted", "one_shot", "keys", "mcp_servers")


def caller() -> dict[str, Any]:
    """The part of an `opening` that says who is asking."""
    os.umask(umask := os.umask(0o077))
    try:
        cwd = os.getcwd()
    except OSError:
        cwd = "/"
    return {"cwd": cwd, "env": dict(os.environ), "umask": umask, "limits": process_limits.current()}


def naming(session: str) -> dict[str, Any]:
    """An `opening` that only names a session, by its id or its log, for a method that loads none."""
    return {"cwd": "/", "env": {}, "resume": session}


def reopening(opening: dict[str, Any], opened: dict[str, Any]) -> dict[str, Any]:
    """The part of an `opening` with which the session is taken up again."""
    kept = {name: opening[name] for name in _KEPT if name in opening}
    kept["one_shot"] = opening.get("one_shot", False) and not opened["joined"]
    if "api_key" in opening:
        kept["keys"] = {opened["model"].partition("/")[0]: opening["api_key"]}
    return kept


def printed(result: Any) -> str:
    """What a slash command shows for its result, which a plugin's may give in any shape."""
    if isinstance(result, dict):
        result = result.get("text", result)
    return "" if result is None else str(result)


class Remote:
    def __init__(self, home: Home, on_event: Listener, detailed: bool, items: bool = True) -> None:
        """Unless `detailed`, `on_event` hears only status lines and progress.

        Unless `items`, it hears entries as they stand in the log.
        """
        self.client = Client(home, self._heard)
        self.id = self.log = ""
        self._on_event, self._detailed = on_event, detailed
        self._opening: dict[str, Any] | None = None
        self._cursor = 0
        self._items = items

    def open(self, opening: dict[str, Any], method: str = "open") -> dict[str, Any]:
        opened: dict[str, Any] = self.client.ask(method, opening={"id": os.urandom(6).hex(), **opening})
        self._opening = reopening(opening, opened)
        for notice in opened["notices"]:
            self._on_event({"event": {"type": "status", "text": notice}})
        self.id, self.log, self._cursor = opened["session"], opened["log"], opened["cursor"]
        # Not waited for: the daemon takes it up before any later request, and a round trip is saved.
        self.client.tell("watch", **self._watching())
        return opened

    def move(self, log: str) -> None:
        """Go on in another session, as after a fork."""
        self.ask("unwatch")
        self.open({**(self._opening or caller()), "resume": log})

    def watch(self, session: str, log: str, after: int) -> None:
        """This alone does not load the session."""
        self.id, self.log, self._cursor = session, log, after
        try:
            self._watch()
        except Disconnected:
            self._reconnect()

    def ask(self, method: str, **params: Any) -> Any:
        while True:
            try:
                return self.client.call(method, session=self.id, **params)
            except Disconnected:
                self._reconnect()

    def send(self, text: str, attachments: list[dict[str, Any]], mode: str) -> str:
        """Returns the key that `wait` knows the message by."""
        self.ask("send", text=text, attachments=attachments, mode=mode, key=(key := os.urandom(8).hex()))
        return key

    def command(self, name: str, arguments: dict[str, Any]) -> Any:
        """Never repeated: two undos are not one."""
        try:
            return self.client.call("command", session=self.id, name=name, arguments=arguments)
        except Disconnected:
            self._reconnect()
            raise Disconnected(CUT_SHORT) from None

    def follow(self) -> None:
        """Until the daemon is shut down."""
        while True:
            try:
                self.client.receive()
            except Disconnected:
                self._reconnect()

    def close(self) -> None:
        """If the session ends with this client, return once it has."""
        with contextlib.closing(self.client), contextlib.suppress(ShutDown):
            while self._opening and self._opening["one_shot"]:
                try:
                    self.client.call("close")
                    return
                except Disconnected:
                    if not (self.client.connect(start=False) and os.path.exists(self.log)):
                        return
                    with contextlib.suppress(Disconnected):
                        self.client.call("stop", opening={**self._opening, "resume": self.log})
                        return

    def _heard(self, message: dict[str, Any]) -> None:
        if "entry" in message and message["session"] == self.id:
            self._cursor = message["entry"]["id"]
        self._on_event(message)

    def _watch(self) -> None:
        self.client.call("watch", **self._watching())

    def _watching(self) -> dict[str, Any]:
        if not self._detailed:
            return {"log": self.log}
        return {"log": self.log, "after": self._cursor, "items": self._items}

    def _reconnect(self) -> None:
        while True:
            self.client.connect()
            try:
                if self._opening:
                    self.client.call("join", opening={**self._opening, "resume": self.log}, again=True)
                return self._watch()
            except Disconnected:
                pass
            except UsageError as error:  # which would say that no work had begun
                raise WhorlError(f"The daemon restarted, and the session cannot go on. {error}") from None
