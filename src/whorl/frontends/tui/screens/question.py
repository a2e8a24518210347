"""Asking for one line of text."""

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Static

from whorl.frontends.tui.drawing import BAD, prose, styled
from whorl.frontends.tui.editor import Field
from whorl.frontends.tui.labels import Label, hints


class Question(ModalScreen[str | None]):
    def __init__(
        self, title: str, detail: str = "", value: str = "", is_secret: bool = False, problem: str = ""
    ) -> None:
        super().__init__()
        self._title = title
        self._texts = (prose(detail), prose(problem, BAD))
        self._field = Field(self._key, value, password=is_secret)

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = styled((self._title, "bold"))
            yield from (Static(text, classes="detail") for text in self._texts if text)
            yield self._field
            yield Label(hints("Enter accept", "Esc cancel"))

    def _key(self, key: str) -> bool:
        is_ending = key in ("enter", "escape", "ctrl+c")
        if is_ending and self.is_active:
            self.dismiss(self._field.value.strip() if key == "enter" else None)
        return is_ending
