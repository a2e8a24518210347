"""The Agents View."""

import asyncio
import itertools
from collections.abc import Coroutine
from typing import Any, Literal

from textual import events
from textual.app import ComposeResult
from textual.screen import Screen

from whorl.client import methods
from whorl.client.concurrent import AsyncioClient
from whorl.client.session_handle import naming
from whorl.core.errors import WhorlError
from whorl.frontends.tui import drawing
from whorl.frontends.tui.agents_view import session_rows
from whorl.frontends.tui.agents_view.chat import Chat
from whorl.frontends.tui.agents_view.session_rows import Facts, Target
from whorl.frontends.tui.interfaces import Application
from whorl.frontends.tui.labels import Label, hints
from whorl.frontends.tui.rows import MOVES, Rows
from whorl.frontends.tui.screens.field import Field
from whorl.frontends.tui.screens.question import Question

_PACE = 0.5
_WHOLE_EVERY = 60
_HINTS = (
    ("Enter", "open"),
    ("Space", "chat"),
    ("x", "stop"),
    ("r", "rename"),
    ("/", "filter"),
    ("s", "search"),
    ("n", "new"),
)


class Agents(Screen[Target | Literal["new"] | None]):
    AUTO_FOCUS = ""

    def __init__(self, app: Application, here: tuple[str, str | None]) -> None:
        super().__init__()
        self._whorl, self._here, self._daemon = app, here, AsyncioClient(app.home)
        self._sessions: dict[str, Facts] = {}
        self._families: dict[str, list[Facts]] = {}
        self._hits: dict[str, str] | None = None
        """While a search is shown: by session, what it found."""
        self._rows, self._field = (
            Rows("Loading…"),
            Field(self._field_key, placeholder="Filter by name, task or folder"),
        )
        self._heading, self._footer = Label(drawing.words()), Label(hints(*_HINTS))
        self._field.display = False

    def compose(self) -> ComposeResult:
        yield from (self._heading, self._field, self._rows, self._footer)

    def on_mount(self) -> None:
        self.run_worker(self._poll())

    async def on_unmount(self) -> None:
        await self._daemon.close()

    def on_input_changed(self) -> None:
        self._draw()

    def on_key(self, event: events.Key) -> None:
        if self.focused or not self.is_active:
            return
        event.stop()
        self._footer.set(hints(*_HINTS))
        target: Target | None = self._rows.current.value if self._rows.current else None
        match event.key:
            case key if key in MOVES:
                self._rows.move(MOVES[key])
            case "home" | "end":
                self._rows.move(len(self._rows.rows) * (1 if event.key == "end" else -1))
            case "escape" if self._field.value or self._hits is not None:
                self._unfilter()
            case "escape" | "q" | "ctrl+c":
                self.dismiss(None)
            case "n":
                self.dismiss("new")
            case "slash":
                self._field.display = True
                self.set_focus(self._field)
            case "s":
                self._try(self._search())
            case key if target:
                self._act(key, target)

    def _act(self, key: str, target: Target) -> None:
        match key:
            case "enter":
                self.dismiss(target)
            case "space":
                self.app.push_screen(Chat(self._whorl, *target))
            case "x":
                self._try(self._stop(target))
            case "r" if target.relative is None:
                self._try(self._rename(target.session))
            case "right":
                self._try(self._unfold(target.session))
            case "left" if self._families.pop(target.session["id"], None) is not None:
                self._draw(target.session["id"])

    def _field_key(self, key: str) -> bool:
        if key in MOVES:
            self._rows.move(MOVES[key])
        elif key == "enter":
            self._draw()
            self.set_focus(None)
        elif key in ("escape", "ctrl+c"):
            self._unfilter()
        return key in (*MOVES, "enter", "escape", "ctrl+c")

    def _unfilter(self) -> None:
        self._field.value, self._field.display, self._hits = "", False, None
        self.set_focus(None)
        self._draw()

    def _try(self, work: Coroutine[Any, Any, None]) -> None:
        async def guarded() -> None:
            try:
                await work
                self._draw()
            except (WhorlError, OSError) as error:
                self._footer.set(drawing.words((f"  {error}", drawing.BAD)))

        self._whorl.spawn(guarded())

    async def _poll(self) -> None:
        """The live sessions often, and the stored ones seldom."""
        live: set[str] = set()
        for turn in itertools.count():
            try:
                if self._daemon.is_shut_down:
                    self._show_all_stopped()
                else:
                    rows = await self._daemon.ask(methods.list_sessions(live=True))
                    was_live, live = live, {each["id"] for each in rows}
                    if turn % _WHOLE_EVERY == 0 or was_live - live:
                        self._sessions = {
                            each["id"]: each for each in await self._daemon.ask(methods.list_sessions())
                        }
                        self._draw()
                    elif all(self._sessions.get(each["id"]) == each for each in rows):
                        self._rows.refresh()
                    else:
                        self._sessions |= {each["id"]: each for each in rows}
                        self._draw()
            except WhorlError as error:
                self._footer.set(drawing.words((f"  {error}", drawing.BAD)))
            await asyncio.sleep(_PACE)

    def _show_all_stopped(self) -> None:
        """Asking would start the daemon again."""
        if live := [name for name, each in self._sessions.items() if each["state"] != "inactive"]:
            for name in live:
                self._sessions[name] |= {"state": "inactive", "activity": "", "agents": []}
            self._draw()

    def _draw(self, key: object = None) -> None:
        words, hits = self._field.value.casefold().split(), self._hits
        sessions = [
            each for each in self._sessions.values() if each["title"] or each["name"] or each["problem"]
        ]
        if hits is not None:
            sessions = [each | {"match": hits[each["id"]]} for each in sessions if each["id"] in hits]
        for word in words:
            sessions = [each for each in sessions if word in _filtered_by(each)]
        self._rows.empty = (
            "Nothing matches. Esc shows all."
            if words or hits is not None
            else "There are no sessions. n starts one."
        )
        current = self._rows.current.key if self._rows.current else self._here[1] or self._here[0]
        self._rows.show(session_rows.rows(sessions, self._families, self._here), key or current)
        note = "search results; Esc shows all" if hits is not None else "→ unfolds sub-agents · Esc goes back"
        self._heading.set(drawing.words(("  Agents", "bold")), drawing.words((note, drawing.QUIET)))

    async def _stop(self, target: Target) -> None:
        session, relative = target
        if relative:
            await self._daemon.ask(methods.interrupt(session["id"], relative["id"]))
        else:
            self._sessions[session["id"]] = await self._daemon.ask(methods.stop(naming(session["log"])))

    async def _rename(self, session: Facts) -> None:
        if name := await self._whorl.ask(Question("Name the session", value=session["name"] or "")):
            self._sessions[session["id"]] = await self._daemon.ask(
                methods.rename(naming(session["log"]), name)
            )

    async def _unfold(self, session: Facts) -> None:
        self._families[session["id"]] = await self._daemon.ask(methods.family(session["log"]))

    async def _search(self) -> None:
        if query := await self._whorl.ask(
            Question("Search every session", "For entries that hold all these words.")
        ):
            found = await self._daemon.ask(methods.search(query, self._whorl.fresh_opening()["cwd"]))
            self._hits = {each["session"]: each["excerpt"] for each in reversed(found)}


def _filtered_by(session: Facts) -> str:
    names = (each["name"] for each in session["agents"])
    return " ".join(
        (session["id"], session["name"] or "", session["title"], session["cwd"], *names)
    ).casefold()
