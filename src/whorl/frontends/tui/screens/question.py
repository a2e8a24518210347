"""Asking for one line of text."""

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Static

from whorl.frontends.tui import drawing
from whorl.frontends.tui.labels import Label, hints
from whorl.frontends.tui.screens.field import Field


class Question(ModalScreen[str | None]):
    def __init__(
        self, title: str, detail: str = "", value: str = "", is_secret: bool = False, problem: str = ""
    ) -> None:
        super().__init__()
        self._title, self._texts = title, ((detail, ""), (problem, drawing.BAD))
        self._field = Field(self._key, value, is_secret=is_secret)

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = drawing.words((self._title, "bold"))
            yield from (
                Static(drawing.prose(text, style), classes="detail") for text, style in self._texts if text
            )
            yield self._field
            yield Label(hints(("Enter", "accept"), ("Esc", "cancel")))

    def _key(self, key: str) -> bool:
        if (is_ending := key in ("enter", "escape", "ctrl+c")) and self.is_active:
            self.dismiss(self._field.value.strip() if key == "enter" else None)
        return is_ending
