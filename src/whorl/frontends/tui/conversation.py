"""A transcript above a prompt, and what its keys do."""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any

from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.widget import Widget

from whorl.agent.stubs import take_back
from whorl.client import items, methods
from whorl.core.errors import WhorlError
from whorl.core.stubs import Json
from whorl.core.text import count
from whorl.features.questions.stubs import answer
from whorl.features.tools.stubs import run_shell
from whorl.frontends.tui import mentions, slash_commands
from whorl.frontends.tui.attempts import AttemptsPanel
from whorl.frontends.tui.blocks import Answer, Cell, Event
from whorl.frontends.tui.completion import Completion
from whorl.frontends.tui.drawing import ACCENT, AGENT, QUIET, styled
from whorl.frontends.tui.editor import Editor
from whorl.frontends.tui.interfaces import Application
from whorl.frontends.tui.labels import Label
from whorl.frontends.tui.question_panel import QuestionPanel
from whorl.frontends.tui.search import Search
from whorl.frontends.tui.shown_session import ShownSession
from whorl.frontends.tui.status import Activity, StatusLine
from whorl.frontends.tui.transcript import Transcript

_FRAME = 1 / 30
_TWICE_WITHIN = 2.0
_JUST_SENT = 0.5
_ESCAPE_TWICE_WITHIN = 0.8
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
        self.search = Search(self.session, self.transcript, self.editor, self.attempt)
        self.completion = Completion(self.editor)
        self.status = StatusLine()
        stop_key = "Ctrl+C" if is_overlay else "Esc"
        self.attempts = AttemptsPanel()
        self.activity = Activity(stop_key)
        self.questions = QuestionPanel(stop_key)
        mark = Label(styled(("❯", f"bold {ACCENT}")), classes="mark")
        self._prompt = Horizontal(mark, self.editor, classes="prompt")
        self.is_open = asyncio.Event()
        """Until it is set, what is submitted waits."""
        self.attachments: list[Json] = []
        """The command line's, for the first message."""
        self._is_overlay = is_overlay
        self._in_order = asyncio.Lock()
        self._slash_commands = slash_commands.SlashCommands(app, self.session, self.copy)
        self._unsent: set[asyncio.Task[None]] = set()
        self._frame: asyncio.TimerHandle | None = None
        self._last_frame = self._last_interrupt = self._last_sent = -float("inf")
        self._last_idle_escape = -float("inf")

    def compose(self) -> ComposeResult:
        yield from (
            self.transcript,
            self.search,
            self.attempts,
            self.activity,
            self.questions,
            self._prompt,
            self.completion,
            self.status,
        )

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
        """Start some work. If it fails, the user is told, and gets back what they `typed`."""

        async def guarded() -> None:
            try:
                await work
            except (WhorlError, OSError) as error:
                self.session.add(Event("error", str(error)))
                self._restore([typed] if typed else [])
            self.session.facts_are_stale.set()

        return self.whorl.spawn(guarded())

    def _restore(self, texts: list[str]) -> None:
        """Put texts back in the prompt, before what is there."""
        if texts:
            self.editor.put("\n\n".join(filter(None, (*texts, self.editor.full_text))))
            self.completion.dismiss()

    def submit(self, text: str, mode: methods.Mode = "steer", is_pasted: bool = False) -> None:
        """Send a message or run a command, after those that were submitted before it.

        What starts with a long paste is a message: nobody has seen that it would be a command.
        """

        async def in_order() -> None:
            await self.is_open.wait()
            async with self._in_order:
                if is_pasted or not text.startswith(("/", "!")):
                    await asyncio.wait([self.attempt(self._send(text, mode), text)])
                else:
                    running = self.attempt(self._run_command(text, mode), text)
                    await asyncio.wait([running], timeout=_HEAD_START)

        self._last_sent = time.monotonic()
        self.questions.expect_answer()
        self.transcript.follow()
        waiting = self.whorl.spawn(in_order())
        self._unsent.add(waiting)
        waiting.add_done_callback(self._unsent.discard)

    async def sent(self, within: float) -> bool:
        """Wait for what has been submitted to reach the daemon, and return whether it has."""
        if not self._unsent:
            return True
        _, unsent = await asyncio.wait(self._unsent, timeout=within)
        return not unsent

    async def _run_command(self, text: str, mode: methods.Mode) -> None:
        if text.startswith("!"):
            await self.session.ensure_loaded()
            is_hidden = text.startswith("!!")
            command = text.removeprefix("!").removeprefix("!").strip()
            with self.session.waiting(command):
                ran = await self.session.handle.command(run_shell(command, is_hidden))
            if is_hidden:
                shell = items.Shell(command, ran["output"], ran["exit_code"])
                self.session.add(Cell.of_shell(shell, "hidden from the model"))
        elif not await self._slash_commands.run(text):
            await self._send(text, mode)

    async def _send(self, text: str, mode: methods.Mode) -> None:
        handle = await self.session.ensure_loaded()
        mentioned = await asyncio.to_thread(mentions.attachments, text, handle.cwd)
        await handle.send(text, [*self.attachments, *mentioned], mode)
        self.attachments = []
        self.session.mark_used()

    async def _interrupt(self) -> None:
        async with self._in_order:
            handle = self.session.handle
            if handle.id and self.is_open.is_set():
                await self._take_back()
                await handle.client.ask(methods.interrupt(handle.id, handle.agent))

    async def _take_back(self, last: int | None = None) -> None:
        handle = await self.session.ensure_loaded()
        self._restore([message["text"] for message in await handle.command(take_back(last))])

    def _key(self, key: str) -> bool:
        """Act on a key of the prompt, and return whether the editor is to ignore it."""
        editor = self.editor
        is_empty = not editor.text
        if self.completion.takes(key):
            return True
        if is_empty and (option := self.questions.option_for(key)):
            self._choose(option)
            return True
        match key:
            case "shift+enter" | "ctrl+j":
                editor.insert("\n")
            case "enter" if editor.before_cursor.endswith("\\"):
                editor.complete(1, "\n")
            case "enter" | "alt+enter":
                if text := editor.full_text.strip():
                    self.whorl.history.add(text)
                    is_pasted = editor.text.lstrip().startswith("[")
                    self.submit(text, "steer" if key == "enter" else "follow_up", is_pasted)
                    editor.put("")
            case "escape" | "left" if self._is_overlay and (is_empty or key == "escape"):
                self.whorl.history.add(editor.full_text)
                if self.screen.is_active:  # or it has been closed already
                    self.screen.dismiss()
            case "escape":
                self._escape()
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
            case "f8":
                self._take_offer()
            case "ctrl+f":
                self.search.open()
            case "ctrl+g" if is_empty and self.questions.question and self.questions.question.kind == "plan":
                self.attempt(self._edit_plan())
            case "ctrl+g":
                self.attempt(self.whorl.edit_outside(editor))
            case _:
                return key in ("tab", "shift+tab")  # which would move the focus away
        return True

    def _choose(self, option: str) -> None:
        question = self.questions.question
        assert question
        if self.questions.is_too_new:
            self.status.flash("The question has just changed. Read it, and press again.")
            return

        async def send() -> None:
            handle = await self.session.ensure_loaded()
            await handle.ask(answer(question.id, option))

        self.questions.expect_answer()
        self.transcript.follow()
        self.attempt(send())

    def _take_offer(self) -> None:
        """Do what the transcript offers. Its key is one that no typing or editing sends."""
        model = self.session.model
        if offered := model.offered:
            model.end_offer()  # at once, so that a key that repeats acts only once
            self._changed()
            self.transcript.follow()
            self.attempt(self._slash_commands.run(offered.offer.command))

    async def _edit_plan(self) -> None:
        """Open the plan in the user's editor, and leave the command that approves their version."""
        answers = [block.text for block in self.session.model.blocks if isinstance(block, Answer)]
        self.editor.put("".join(answers[-1:]))
        await self.whorl.edit_outside(self.editor)
        if self.editor.text:
            self.editor.insert("/approve Follow this version instead:\n", (0, 0))

    @property
    def _is_working(self) -> bool:
        facts = self.session.facts
        is_busy = facts.get("is_busy") or facts.get("activity_kind") == "subagents"
        return bool(is_busy or self.session.waits or time.monotonic() < self._last_sent + _JUST_SENT)

    def _escape(self) -> None:
        """Interrupt. Twice, with nothing to interrupt and nothing typed, open the tree."""
        now = time.monotonic()
        is_idle = not (self._is_working or self.editor.text or self.session.handle.agent)
        is_again = now < self._last_idle_escape + _ESCAPE_TWICE_WITHIN
        self._last_idle_escape = now if is_idle and not is_again else -float("inf")
        if is_idle and is_again:
            self.submit("/tree")
        else:
            self.attempt(self._interrupt())

    def _control_c(self) -> None:
        now = time.monotonic()
        is_again = now < self._last_interrupt + _TWICE_WITHIN
        self._last_interrupt = -float("inf")
        if self._is_working:
            self.attempt(self._interrupt())
        elif self.editor.text:
            self.whorl.history.add(self.editor.full_text)
            self.editor.put("")
        elif is_again:
            self.whorl.leave()
        else:
            self._last_interrupt = now
            self.status.flash("Ctrl+C again leaves. The session runs on.")

    def _recall(self, by: int) -> bool:
        """Step through the history, if the cursor cannot move that way. Return whether it did."""
        editor = self.editor
        navigator = editor.navigator
        is_at_edge = navigator.is_first_wrapped_line if by > 0 else navigator.is_last_wrapped_line
        text = self.whorl.history.step(by, editor.full_text) if is_at_edge(editor.cursor_location) else None
        if text is None:
            return False
        editor.put(text)
        self.completion.dismiss()
        return True

    def _changed(self) -> None:
        """Draw the session again soon, but at most once a frame."""
        if self._frame is None:
            delay = max(0, self._last_frame + _FRAME - time.monotonic())
            self._frame = asyncio.get_running_loop().call_later(delay, self.call_next, self._draw)

    def _draw(self) -> None:
        session = self.session
        self._frame = None
        self._last_frame = time.monotonic()
        if session.model.offered:
            session.model.offered.name_key("F8")
        if self.transcript.model is session.model:
            self.transcript.changed()
        else:
            self.transcript.show(session.model)
        self.attempts.show(items.decode(session.facts.get("attempts")))
        self.activity.show(session.facts, session.waiting_for or "".join(session.waits[-1:]))
        self.questions.show(items.decode(session.facts.get("questions", [])))
        self.status.show(session.facts)
        if not self._is_overlay:
            self.whorl.alerts.show(session.facts)
        is_subagent = session.handle.agent
        title = session.title if is_subagent or self._is_overlay else session.facts.get("name", "")
        self._prompt.border_title = styled((f" {title} ", AGENT if is_subagent else QUIET)) if title else None
        commands = session.commands | slash_commands.DESCRIPTIONS
        if commands != self.completion.commands:
            self.completion.commands = commands
            self.completion.update(afresh=True)
        self.completion.cwd = session.handle.cwd
