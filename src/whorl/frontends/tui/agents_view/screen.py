"""The screen of the Agents View, and the chat that opens over it."""

import asyncio
import itertools
from collections.abc import Coroutine
from typing import Any, Literal

from textual import events
from textual.app import ComposeResult
from textual.screen import ModalScreen, Screen

from whorl.client import methods
from whorl.client.concurrent import AsyncioClient
from whorl.client.session_handle import naming
from whorl.core.errors import WhorlError
from whorl.core.stubs import Json, Request
from whorl.frontends.tui.agents_view import session_rows
from whorl.frontends.tui.agents_view.session_rows import Target
from whorl.frontends.tui.conversation import Conversation
from whorl.frontends.tui.drawing import BAD, QUIET, quiet, styled
from whorl.frontends.tui.editor import Field
from whorl.frontends.tui.interfaces import Application
from whorl.frontends.tui.labels import Label, hints
from whorl.frontends.tui.rows import MOVES, Rows, has_words
from whorl.frontends.tui.screens.question import Question

_POLL_SECONDS = 0.5
_POLLS_PER_FULL_LIST = 60
_HINTS = hints("Enter open", "Space chat", "x stop", "r rename", "/ filter", "s search", "n new")


class Chat(ModalScreen[None]):
    """A conversation with one agent, without leaving the Agents View."""

    def __init__(self, app: Application, target: Target) -> None:
        super().__init__()
        self._target = target
        self.view = Conversation(app, is_overlay=True)
        self.view.border_subtitle = styled("Esc ", ("closes", QUIET))

    def compose(self) -> ComposeResult:
        yield self.view

    def on_mount(self) -> None:
        visiting = self.view.attempt(self.view.session.visit(*self._target))
        visiting.add_done_callback(lambda _: self.view.is_open.set())


class Agents(Screen[Target | Literal["new"] | None]):
    """The list of sessions. It is dismissed with where the user wants to go."""

    AUTO_FOCUS = ""

    def __init__(self, app: Application, here: tuple[str, str | None]) -> None:
        super().__init__()
        self._whorl = app
        self._here = here
        self._daemon = AsyncioClient(app.home)
        self._sessions: dict[str, Json] = {}
        self._unfolded: dict[str, list[Json]] = {}
        self._hits: dict[str, str] | None = None
        """While a search is shown: by session, what it found."""
        self._rows = Rows("Loading…")
        self._field = Field(self._field_key, placeholder="Filter by name, task or folder")
        self._field.display = False
        self._heading = Label(styled())
        self._footer = Label(_HINTS)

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
        self._footer.set(_HINTS)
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
                self.app.push_screen(Chat(self._whorl, target))
            case "x":
                self._try(self._stop(target))
            case "r" if target.subagent is None:
                self._try(self._rename(target.session))
            case "right":
                self._try(self._unfold(target.session))
            case "left" if self._unfolded.pop(target.session["id"], None) is not None:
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
        self._field.value = ""
        self._field.display = False
        self._hits = None
        self.set_focus(None)
        self._draw()

    def _try(self, work: Coroutine[Any, Any, None]) -> None:
        async def guarded() -> None:
            try:
                await work
                self._draw()
            except (WhorlError, OSError) as error:
                self._footer.set(styled((f"  {error}", BAD)))

        self._whorl.spawn(guarded())

    async def _poll(self) -> None:
        """Keep the list current: the live sessions often, and the stored ones seldom."""
        live: dict[str, Json] = {}
        for number in itertools.count():
            try:
                if self._daemon.is_shut_down:  # asking would start it again
                    self._show_all_stopped()
                else:
                    was_live = live
                    live = await self._list(methods.list_sessions(live=True))
                    if number % _POLLS_PER_FULL_LIST == 0 or was_live.keys() - live.keys():
                        self._sessions = await self._list(methods.list_sessions())
                        self._draw()
                    elif live.items() <= self._sessions.items():
                        self._rows.refresh()
                    else:
                        self._sessions |= live
                        self._draw()
            except WhorlError as error:
                self._footer.set(styled((f"  {error}", BAD)))
            await asyncio.sleep(_POLL_SECONDS)

    async def _list(self, request: Request[list[Json]]) -> dict[str, Json]:
        return {session["id"]: session for session in await self._daemon.ask(request)}

    def _show_all_stopped(self) -> None:
        if live := [session for session in self._sessions.values() if session["state"] != "inactive"]:
            for session in live:
                session.update(state="inactive", activity="", agents=[])
                if session["status"] == "working":
                    session["status"] = "stopped"
            self._draw()

    def _draw(self, key: object = None) -> None:
        query = self._field.value.strip()
        hits = self._hits
        sessions = [session for session in self._sessions.values() if _is_listed(session, query)]
        note = "→ unfolds sub-agents · Esc goes back"
        if hits is not None:
            sessions = [row | {"match": hits[row["id"]]} for row in sessions if row["id"] in hits]
            note = "search results; Esc shows all"
        if query or hits is not None:
            self._rows.empty = "Nothing matches. Esc shows all."
        else:
            self._rows.empty = "There are no sessions. n starts one."
        current = self._rows.current.key if self._rows.current else self._here[1] or self._here[0]
        self._rows.show(session_rows.rows(sessions, self._unfolded, self._here), key or current)
        self._heading.set(styled(("  Agents", "bold")), quiet(note))

    async def _stop(self, target: Target) -> None:
        session, subagent = target
        if subagent:
            await self._daemon.ask(methods.interrupt(session["id"], subagent["id"]))
        else:
            self._sessions[session["id"]] = await self._daemon.ask(methods.stop(naming(session["log"])))

    async def _rename(self, session: Json) -> None:
        if name := await self._whorl.ask(Question("Name the session", value=session["name"] or "")):
            renamed = await self._daemon.ask(methods.rename(naming(session["log"]), name))
            self._sessions[session["id"]] = renamed

    async def _unfold(self, session: Json) -> None:
        self._unfolded[session["id"]] = await self._daemon.ask(methods.family(session["log"]))

    async def _search(self) -> None:
        question = Question("Search every session", "For entries that hold all these words.")
        if query := await self._whorl.ask(question):
            found = await self._daemon.ask(methods.search(query, self._whorl.fresh_opening()["cwd"]))
            self._hits = {hit["session"]: hit["excerpt"] for hit in reversed(found)}


def _is_listed(session: Json, query: str) -> bool:
    """Return whether a session has something to show, and matches each word of the filter."""
    if not (session["title"] or session["name"] or session["problem"]):
        return False
    names = (agent["name"] for agent in session["agents"])
    text = " ".join((session["id"], session["name"] or "", session["title"], session["cwd"], *names))
    return has_words(text, query)
