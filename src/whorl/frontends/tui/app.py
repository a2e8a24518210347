"""The app: starting a session, moving between sessions, and leaving."""

import asyncio
import contextlib
import os
import sys
import termios
import threading
from collections.abc import Coroutine
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from textual import events
from textual.app import App, ComposeResult
from textual.screen import Screen

from whorl.client.session_handle import without
from whorl.core import processes, settings
from whorl.core.errors import MissingExtra, MissingKey, UsageError, WhorlError
from whorl.core.home import Home, project_root
from whorl.core.search_paths import without_projects
from whorl.core.stubs import Json, Request
from whorl.core.tasks import TaskSet
from whorl.frontends.tui import dialogs
from whorl.frontends.tui.agents_view.screen import Agents
from whorl.frontends.tui.alerts import Alerts
from whorl.frontends.tui.conversation import Conversation
from whorl.frontends.tui.editor import Editor
from whorl.frontends.tui.history import History
from whorl.frontends.tui.shown_session import makes_a_session

_CHOICES = ("model", "provider", "api_key", "thinking", "plan", "attempts", "flags")
_PROJECT_FILES = (".whorl/settings.json", ".mcp.json")
_CLIPBOARDS = {
    "TMUX": ["tmux", "load-buffer", "-w", "-"],
    "WAYLAND_DISPLAY": ["wl-copy"],
    "DISPLAY": ["xclip", "-selection", "clipboard"],
}
_TIME_TO_SEND = 10.0
_TIME_TO_LEAVE = 2.0
_EARLY_KEYS = {"\n": "enter", "\t": "tab", "\0": "ctrl+d"}
"""The names of keys, by what the terminal sends for them before it is raw."""


@dataclass
class Plan:
    """What the command line asks for."""

    opening: Json
    terminal: list[Any] | None = None
    """The terminal's modes, as the shell had them."""
    typed: str = ""
    """What was typed before the terminal was taken over."""
    join: bool = False
    """Take a live session as it is."""
    messages: list[str] = field(default_factory=list)
    attachments: list[Json] = field(default_factory=list)
    goal: Request[object] | None = None
    is_choosing: bool = False


class Whorl(App[str | Exception], inherit_bindings=False):
    """The terminal interface. It ends with a line for the user, or with an error."""

    CSS_PATH = "whorl.tcss"
    ENABLE_COMMAND_PALETTE = ALLOW_SELECT = False
    AUTO_FOCUS = "Editor, Field"

    def __init__(self, home: Home, plan: Plan) -> None:
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"  # the terminal's own colours, whichever they are
        self.home = home
        self.plan = plan
        self.history = History(None if plan.opening.get("unlisted") else home.history)
        self.alerts = Alerts(self._write_to_terminal)
        self._tasks = TaskSet()
        self._is_choosing = False

    def compose(self) -> ComposeResult:
        self.view = Conversation(self)
        self.view.attachments = self.plan.attachments
        yield self.view

    def on_load(self) -> None:
        for letter in self.plan.typed:
            if letter in _EARLY_KEYS or letter >= " ":
                self.post_message(events.Key(_EARLY_KEYS.get(letter, letter), letter))

    def _fatal_error(self) -> None:
        """End with the error. Textual's own report shows every local variable, and keys are among them."""
        self.history.add(self.view.editor.full_text)
        self._return_value = self._exception
        self._close_messages_no_wait()

    def on_mount(self) -> None:
        self.screen.set_focus(self.view.editor)  # at once, for keys that were typed during start-up
        for number, text in enumerate(self.plan.messages):
            self.view.submit(text, "follow_up" if number else "steer")
        self.call_after_refresh(lambda: self.spawn(self._begin()) and None)

    def on_app_focus(self) -> None:
        self.alerts.has_focus = True

    def on_app_blur(self) -> None:
        self.alerts.has_focus = False

    def _write_to_terminal(self, text: str) -> None:
        if self._driver and not self.is_headless:
            self._driver.write(text)

    def on_unmount(self) -> None:
        self.alerts.close()
        for task in self._tasks:
            task.cancel()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def ended(task: asyncio.Task[None]) -> None:
            error = None if task.cancelled() else task.exception()
            if isinstance(error, Exception):
                self.exit(error)

        task = self._tasks.start(work)
        task.add_done_callback(ended)
        return task

    async def ask(self, screen: Screen[Any]) -> Any:
        answer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.push_screen(screen, lambda result: None if answer.done() else answer.set_result(result))
        try:
            return await answer
        finally:
            if answer.cancelled() and self.is_running and screen.is_active:
                screen.dismiss()

    def copy(self, text: str) -> None:
        """Copy by the terminal's escape sequence, and by whatever program the system has for it."""
        self.copy_to_clipboard(text)
        if self.is_headless:
            return
        commands = [command for variable, command in _CLIPBOARDS.items() if os.environ.get(variable)]
        if sys.platform == "darwin":
            commands.append(["pbcopy"])
        for command in commands:
            threading.Thread(target=_feed, args=[command, text], daemon=True).start()

    def fresh_opening(self, with_choices: bool = True) -> Json:
        opening = without(self.plan.opening, "resume", "fork", "latest", "name")
        return opening if with_choices else without(opening, *_CHOICES, "one_shot", "unlisted", "worktree")

    async def choose_session(self, with_choices: bool = False) -> None:
        """With `with_choices`, the command line's model and flags apply, as they do after `-r SESSION`."""
        if self._is_choosing:
            return
        session = self.view.session
        self._is_choosing = True
        try:
            chosen = await self.ask(Agents(self, (session.handle.id, session.handle.agent)))
        finally:
            self._is_choosing = False
        if chosen == "new":
            await self._open(self.fresh_opening())
        elif chosen and with_choices and any(map(self.plan.opening.get, _CHOICES)):
            await self._open(self.fresh_opening() | {"resume": chosen.session["log"]})
            if chosen.subagent:
                await session.visit(*chosen)
        elif chosen:
            await session.visit(*chosen)
            self.view.attempt(session.ensure_loaded())
        elif not session.handle.id:
            self.exit()

    async def edit_outside(self, editor: Editor) -> None:
        problem = None
        with self.suspend():
            try:
                if self.plan.terminal:
                    termios.tcsetattr(0, termios.TCSANOW, self.plan.terminal)
                editor.edit_outside()
            except (WhorlError, OSError) as error:  # which would leave the app suspended
                problem = error
        if problem:
            raise problem

    def leave(self) -> None:
        self.spawn(self._leave())

    async def _leave(self) -> None:
        session = self.view.session
        handle = session.handle
        self.history.add(self.view.editor.full_text)
        if not await self.view.sent(_TIME_TO_SEND):
            self.exit(WhorlError("The daemon did not answer, so your last message may not have been sent."))
            return
        is_kept = handle.id and not session.is_unused and not handle.is_one_shot
        await asyncio.wait([self.spawn(session.leave())], timeout=_TIME_TO_LEAVE)
        state = "is still at work" if session.facts.get("activity") else "is saved"
        if session.facts.get("status") == "waiting":
            state = "waits for you"
        self.exit(f"The session {state}. To come back: whorl attach {handle.id}" if is_kept else None)

    async def _begin(self) -> None:
        view = self.view
        with contextlib.suppress(UsageError):  # opening a session reports it
            self.alerts.is_on = settings.load(self.home, Path(self.plan.opening["cwd"]), {}).terminal_alerts
        try:
            if self.plan.is_choosing:
                await self.choose_session(with_choices=True)
            elif not (self.plan.join and await view.session.visit_if_handed_over(self.plan.opening)):
                await self._open(self.plan.opening, self.plan.join)
            if not view.session.handle.id:
                return
            if self.plan.goal:
                await view.session.handle.command(self.plan.goal)
        except (WhorlError, OSError) as error:
            self.history.add(view.editor.full_text)
            self.exit(error)
            return
        view.is_open.set()

    async def _open(self, opening: Json, join: bool = False) -> None:
        """Open a session, and first ask for whatever it lacks: trust in the project, or a model."""
        session = self.view.session
        root = project_root(Path(opening["cwd"]))
        is_new = makes_a_session(opening)
        if not join and any(os.path.exists(root / name) for name in _PROJECT_FILES):
            await dialogs.trust_project(self, root)
        while True:
            problem = ""
            try:
                opened = await session.open(opening, join)
                if opened["model"] != "local/default" or not is_new or self._has_chosen(opening):
                    return
            except (MissingKey, MissingExtra) as error:
                if not is_new:
                    raise
                problem = str(error)
            choice = await dialogs.first_model(self, problem)
            if choice is None:
                await session.leave()
                raise UsageError(problem or "No model was chosen. `whorl login` stores a provider's key.")
            # A model that was asked for stays, if it only lacked its key.
            if opening.get("model", "").partition("/")[0] != choice.get("provider"):
                opening = without(opening, "model", "provider") | choice
            self.plan.opening = opening

    def _has_chosen(self, opening: Json) -> bool:
        chosen = settings.load(self.home, Path(opening["cwd"]), {})
        return bool({"model", "provider"} & opening.keys() or chosen.default_model or chosen.default_provider)


def _feed(command: list[str], text: str) -> None:
    quiet = processes.DEVNULL
    env = without_projects(os.environ)
    with contextlib.suppress(OSError):
        processes.run_blocking(command, text.encode(), 5, env=env, stdout=quiet, stderr=quiet)
