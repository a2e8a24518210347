"""Choosing one of a list, which typing narrows."""

from collections.abc import Sequence
from typing import Any

from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from whorl.tui import paint
from whorl.tui.rows import MOVES, Row, Rows
from whorl.tui.screens.field import Field
from whorl.tui.status import Label, hints

_MOST_ROWS = 12


def narrowed(rows: Sequence[Row], query: str) -> list[Row]:
    words = query.casefold().split()
    return [each for each in rows if all(word in each.draw(500).plain.casefold() for word in words)]


class Picker(ModalScreen[Any]):
    def __init__(
        self,
        title: str,
        rows: Sequence[Row],
        detail: str = "",
        current: object = None,
        has_filter: bool = True,
        takes_text: bool = False,
    ) -> None:
        """With `takes_text`, what matches nothing is the answer as it was typed."""
        super().__init__()
        self._title, self._all, self._detail, self._takes_text = title, rows, detail, takes_text
        self._field = Field(self._key, placeholder="Type to filter") if has_filter else None
        self._query = ""
        self._rows = Rows("Nothing matches." + " Enter takes it as typed." * takes_text)
        self._rows.styles.height = min(len(rows), _MOST_ROWS)
        self._rows.show(rows, current)

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = paint.words((self._title, "bold"))
            if self._detail:
                yield VerticalScroll(Static(paint.prose(self._detail)), classes="detail", can_focus=False)
            yield from filter(None, [self._field])
            yield self._rows
            yield Label(hints(("↑↓", "move"), ("Enter", "choose"), ("Esc", "cancel")), classes="hints")

    def on_input_changed(self) -> None:
        if self._field and self._field.value != self._query:
            self._query = self._field.value
            self._rows.show(narrowed(self._all, self._query))

    def on_key(self, event: events.Key) -> None:
        if self._field is None and self._key(event.key):
            event.stop()

    def _key(self, key: str) -> bool:
        self.on_input_changed()
        if key in MOVES:
            self._rows.move(MOVES[key])
        elif not self.is_current:  # it has been answered
            pass
        elif key in ("escape", "ctrl+c"):
            self.dismiss(None)
        elif key == "enter" and (self._rows.current or self._takes_text):
            self.dismiss(self._rows.current.value if self._rows.current else self._query.strip())
        else:
            return False
        return True
