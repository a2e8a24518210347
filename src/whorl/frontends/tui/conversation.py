"""A transcript above a prompt, and what its keys do."""

import asyncio
import contextlib
import time
from collections.abc import Coroutine, Iterator
from typing import Any

from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.widget import Widget

from whorl.agent.stubs import take_back
from whorl.client import items, methods
from whorl.core.errors import WhorlError
from whorl.core.text import count
from whorl.features.tools.stubs import run_shell
from whorl.frontends.tui import drawing, mentions, slash_commands
from whorl.frontends.tui.blocks.cell import Cell
from whorl.frontends.tui.blocks.event import Event
from whorl.frontends.tui.completion import Completion
from whorl.frontends.tui.editor import Editor
from whorl.frontends.tui.interfaces import Application
from whorl.frontends.tui.labels import Label
from whorl.frontends.tui.shown_session import ShownSession
from whorl.frontends.tui.status import Activity, StatusLine
from whorl.frontends.tui.transcript import Transcript

_FRAME = 1 / 30
_TWICE_WITHIN = 2.0
_HEAD_START = 2.0
"""Seconds that what follows a command waits for it."""


class Conversation(Widget):
    def __init__(self, app: Application, is_overlay: bool = False) -> None:
        """An overlay is closed by Esc, or by Left on an empty prompt."""
        super().__init__()
        self.whorl = app
        self.session = ShownSession(app.home, self._changed)
        self.transcript = Transcript(self.session.page_back, self.copy)
        self.editor = Editor(self._key)
        self.completion, self.status = Completion(self.editor), StatusLine()
        self.activity = Activity("Ctrl+C" if is_overlay else "Esc")
        mark = Label(drawing.words(("❯", f"bold {drawing.ACCENT}")), classes="mark")
        self._prompt = Horizontal(mark, self.editor, classes="prompt")
        self.is_open = asyncio.Event()
        """Until it is set, what is submitted waits."""
        self.attachments: list[dict[str, Any]] = []
        """The command line's, for the first message."""
        self._is_overlay, self._in_order = is_overlay, asyncio.Lock()
        self._errands: list[str] = []
        self._unsent: set[asyncio.Task[None]] = set()
        self._frame: asyncio.TimerHandle | None = None
        self._last_frame = self._last_interrupt = self._last_sent = -float("inf")

    def compose(self) -> ComposeResult:
        yield self.transcript
        yield self.activity
        yield self._prompt
        yield self.completion
        yield self.status

    async def on_unmount(self) -> None:
        if self._frame:
            self._frame.cancel()
        if self._is_overlay:  # it may be closed right after its Enter
            await self.sent(_HEAD_START)
        await self.session.close()

    def on_text_area_changed(self) -> None:
        self.completion.update()

    def copy(self, text: str) -> None:
        self.whorl.copy(text)
        self.status.flash(f"Copied {count(len(text), 'character')}.")

    def attempt(self, work: Coroutine[Any, Any, Any], typed: str = "") -> asyncio.Task[None]:
        """If it fails, the user is told, and gets back what they `typed`."""

        async def guarded() -> None:
            try:
                await work
            except (WhorlError, OSError) as error:
                self.session.add(Event("error", str(error)))
                self.restore([typed] * bool(typed))
            self.session.touch()

        return self.whorl.spawn(guarded())

    def restore(self, texts: list[str]) -> None:
        if texts:
            self.editor.put("\n\n".join(filter(None, (*texts, self.editor.whole))))
            self.completion.dismiss()

    def submit(self, text: str, mode: methods.Mode = "steer", is_pasted: bool = False) -> None:
        """What starts with a long paste is a message: nobody has seen that it would be a command."""

        async def in_order() -> None:
            await self.is_open.wait()
            async with self._in_order:
                is_message = is_pasted or not text.startswith(("/", "!"))
                task = self.attempt((self._send if is_message else self._carry_out)(text, mode), text)
                await asyncio.wait([task], timeout=None if is_message else _HEAD_START)

        self._last_sent = time.monotonic()
        self.transcript.follow()
        self._unsent.add(waiting := self.whorl.spawn(in_order()))
        waiting.add_done_callback(self._unsent.discard)

    async def sent(self, within: float) -> bool:
        """Whether the messages that have been submitted are safe by then."""
        return not (self._unsent and (await asyncio.wait(self._unsent, timeout=within))[1])

    @contextlib.contextmanager
    def waiting_for(self, what: str) -> Iterator[None]:
        self._errands.append(what)
        self._changed()
        try:
            yield
        finally:
            self._errands.remove(what)
            self._changed()

    async def _carry_out(self, text: str, mode: methods.Mode) -> None:
        session = self.session
        if text.startswith("!"):
            await session.ready()
            is_hidden, command = text.startswith("!!"), text.removeprefix("!").removeprefix("!").strip()
            with self.waiting_for(f"waiting for {command}"):
                ran = await session.handle.command(run_shell(command, is_hidden))
            if is_hidden:
                shell = items.Shell(command, ran["output"], ran["exit_code"])
                session.add(Cell.of_shell(shell, "hidden from the model"))
        elif not await slash_commands.run(self, text):
            await self._send(text, mode)

    async def _send(self, text: str, mode: methods.Mode) -> None:
        await (session := self.session).ready()
        named = await asyncio.to_thread(mentions.attachments, text, session.handle.cwd)
        await session.handle.send(text, [*self.attachments, *named], mode)
        self.attachments = []
        session.use()

    async def _interrupt(self) -> None:
        async with self._in_order:
            if (handle := self.session.handle).id and self.is_open.is_set():
                await self.session.ready()
                await self._take_back()
                await handle.client.ask(methods.interrupt(handle.id, handle.agent))

    async def _take_back(self, last: int | None = None) -> None:
        await self.session.ready()
        self.restore([each["text"] for each in await self.session.handle.command(take_back(last))])

    def _key(self, key: str) -> bool:
        editor, is_empty = self.editor, not self.editor.text
        if self.completion.takes(key):
            return True
        match key:
            case "enter" if editor.before_cursor.endswith("\\"):
                editor.complete(1, "\n")
            case "enter" | "alt+enter":
                if text := editor.whole.strip():
                    self.whorl.history.add(text)
                    self.submit(
                        text, "steer" if key == "enter" else "follow_up", editor.text.lstrip()[0] == "["
                    )
                    editor.put("")
            case "escape" | "left" if self._is_overlay and (is_empty or key == "escape"):
                self.whorl.history.add(editor.whole)
                if self.screen.is_active:  # or it has been closed already
                    self.screen.dismiss()
            case "escape":
                self.attempt(self._interrupt())
            case "ctrl+c" if not editor.selected_text:
                self._control_c()
            case "ctrl+d" if is_empty:
                self.whorl.leave()
            case "left" if is_empty:
                self.attempt(self.whorl.choose_session())
            case "up" if is_empty and self.session.facts.get("queue"):
                self.attempt(self._take_back(1))
            case "up" | "down":
                return self._recall(1 if key == "up" else -1)
            case "pageup" | "pagedown":
                self.transcript.move((self.transcript.size.height - 2) * (1 if key == "pagedown" else -1))
            case "ctrl+o":
                self.transcript.toggle_all()
            case "ctrl+g":
                self.attempt(self.whorl.edit_outside(editor))
            case _:
                return key in ("tab", "shift+tab")  # which would move the focus away
        return True

    def _control_c(self) -> None:
        now, facts = time.monotonic(), self.session.facts
        is_again, self._last_interrupt = now < self._last_interrupt + _TWICE_WITHIN, -float("inf")
        if (
            facts.get("is_busy")
            or self._errands
            or facts.get("activity_kind") == "subagents"
            or now < self._last_sent + 0.5
        ):
            self.attempt(self._interrupt())
        elif self.editor.text:
            self.whorl.history.add(self.editor.whole)
            self.editor.put("")
        elif is_again:
            self.whorl.leave()
        else:
            self._last_interrupt = now
            self.status.flash("Ctrl+C again leaves. The session runs on.")

    def _recall(self, by: int) -> bool:
        editor = self.editor
        is_at_edge = (
            editor.navigator.is_first_wrapped_line if by > 0 else editor.navigator.is_last_wrapped_line
        )
        if (
            not is_at_edge(editor.cursor_location)
            or (text := self.whorl.history.step(by, editor.whole)) is None
        ):
            return False
        editor.put(text)
        self.completion.dismiss()
        return True

    def _changed(self) -> None:
        """However fast the news comes, it is drawn at most once a frame."""
        if self._frame is None:
            delay = max(0, self._last_frame + _FRAME - time.monotonic())
            self._frame = asyncio.get_running_loop().call_later(delay, self.call_next, self._draw)

    def _draw(self) -> None:
        session, self._frame, self._last_frame = self.session, None, time.monotonic()
        if self.transcript.model is session.model:
            self.transcript.changed()
        else:
            self.transcript.show(session.model)
        self.activity.show(session.facts, session.waiting_for or "".join(self._errands[-1:]))
        self.status.show(session.facts)
        title = session.title if session.handle.agent or self._is_overlay else session.facts.get("name", "")
        self._prompt.border_title = (
            drawing.words((f" {title} ", drawing.AGENT if session.handle.agent else drawing.QUIET))
            if title
            else None
        )
        if (commands := session.commands | slash_commands.described()) != self.completion.commands:
            self.completion.commands = commands
            self.completion.update(afresh=True)
        self.completion.cwd = session.handle.cwd
