"""Choosing one of a list, which typing narrows."""

from collections.abc import Sequence
from typing import Any

from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from whorl.core.text import count
from whorl.frontends.tui import drawing
from whorl.frontends.tui.labels import Label, hints
from whorl.frontends.tui.rows import MOVES, Row, Rows
from whorl.frontends.tui.screens.field import Field

_MOST_ROWS, _WIDTH = 12, 80
_HINTS = hints(("↑↓", "move"), ("Enter", "choose"), ("Esc", "cancel"))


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
        self._rows.show(rows, current)
        self._scroll = VerticalScroll(Static(drawing.prose(detail)), classes="detail", can_focus=False)
        self._hints = Label(_HINTS)

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = drawing.words((self._title, "bold"))
            if self._detail:
                yield self._scroll
            yield from filter(None, [self._field])
            yield self._rows
            yield self._hints

    def on_resize(self) -> None:
        """The list and the detail share what the frame and the margins leave, and say what they hide."""
        width, height = self.app.size
        wanted = len(drawing.wrapped(drawing.prose(self._detail), min(width, _WIDTH) - 4)) * bool(
            self._detail
        )
        room = height - 5 - 2 * bool(self._field) - bool(self._detail)
        rows = min(len(self._all), _MOST_ROWS, max(room - wanted, 2))
        lines = min(wanted, max(room - rows, 1))
        self._rows.styles.height, self._scroll.styles.height = rows, lines
        self.query_one(".dialog").styles.height = height - room + rows + lines
        if lines < wanted and not self._field:
            self._hints.set(
                _HINTS, drawing.words((f"PgDn: {count(wanted - lines, 'more line')}", drawing.BAD))
            )
        else:
            self._hints.set(
                _HINTS, drawing.words((f"{len(self._all)} in all" * (rows < len(self._all)), drawing.QUIET))
            )

    def on_input_changed(self) -> None:
        if self._field and self._field.value != self._query:
            self._query = self._field.value
            self._rows.show(narrowed(self._all, self._query))

    def on_key(self, event: events.Key) -> None:
        if self._field is None and self._key(event.key):
            event.stop()

    def _key(self, key: str) -> bool:
        self.on_input_changed()
        if key in ("pageup", "pagedown") and not self._field:
            (self._scroll.scroll_page_up if key == "pageup" else self._scroll.scroll_page_down)(animate=False)
        elif key in MOVES:
            self._rows.move(MOVES[key])
        elif not self.is_active:  # it has been answered
            pass
        elif key in ("escape", "ctrl+c"):
            self.dismiss(None)
        elif key == "enter" and (self._rows.current or self._takes_text):
            self.dismiss(self._rows.current.value if self._rows.current else self._query.strip())
        else:
            return False
        return True
