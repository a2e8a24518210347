"""Talking to one agent from the Agents View, without leaving it."""

from typing import Any

from textual.app import ComposeResult
from textual.screen import ModalScreen

from whorl.frontends.tui import drawing
from whorl.frontends.tui.conversation import Conversation
from whorl.frontends.tui.interfaces import Application


class Chat(ModalScreen[None]):
    def __init__(self, app: Application, session: dict[str, Any], relative: dict[str, Any] | None) -> None:
        super().__init__()
        self._target, self.view = (session, relative), Conversation(app, is_overlay=True)
        self.view.border_subtitle = drawing.words("Esc ", ("closes", drawing.QUIET))

    def compose(self) -> ComposeResult:
        yield self.view

    def on_mount(self) -> None:
        self.view.attempt(self.view.session.visit(*self._target)).add_done_callback(
            lambda _: self.view.is_open.set()
        )
