"""Choosing one of a list, which typing narrows."""

from collections.abc import Sequence
from typing import Any

from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from whorl.core.text import count
from whorl.frontends.tui.drawing import BAD, prose, quiet, styled, wrapped
from whorl.frontends.tui.editor import Field
from whorl.frontends.tui.labels import Label, hints
from whorl.frontends.tui.rows import MOVES, Row, Rows, has_words

_MOST_ROWS = 12
_WIDTH = 80
_HINTS = hints("↑↓ move", "Enter choose", "Esc cancel")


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
        self._title = title
        self._all = rows
        self._detail = prose(detail)
        self._takes_text = takes_text
        self._field = Field(self._key, placeholder="Type to filter") if has_filter else None
        self._query = ""
        self._rows = Rows("Nothing matches. Enter takes it as typed." if takes_text else "Nothing matches.")
        self._rows.show(rows, current)
        self._scroll = VerticalScroll(Static(self._detail), classes="detail", can_focus=False)
        self._hints = Label(_HINTS)

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = styled((self._title, "bold"))
            if self._detail:
                yield self._scroll
            if self._field:
                yield self._field
            yield self._rows
            yield self._hints

    def on_resize(self) -> None:
        """Share the height between the list and the detail, and say what does not fit."""
        width, height = self.app.size
        wanted = len(wrapped(self._detail, min(width, _WIDTH) - 4)) if self._detail else 0
        margins = 5 + (2 if self._field else 0) + (1 if self._detail else 0)
        room = height - margins
        rows = min(len(self._all), _MOST_ROWS, max(room - wanted, 2))
        lines = min(wanted, max(room - rows, 1))
        self._rows.styles.height = rows
        self._scroll.styles.height = lines
        self.query_one(".dialog").styles.height = margins + rows + lines
        if lines < wanted and not self._field:
            self._hints.set(_HINTS, styled((f"PgDn: {count(wanted - lines, 'more line')}", BAD)))
        else:
            self._hints.set(_HINTS, quiet(f"{len(self._all)} in all") if rows < len(self._all) else None)

    def on_input_changed(self) -> None:
        if self._field and self._field.value != self._query:
            self._query = self._field.value
            self._rows.show([row for row in self._all if has_words(row.draw(500).plain, self._query)])

    def on_key(self, event: events.Key) -> None:
        if self._field is None and self._key(event.key):
            event.stop()

    def _key(self, key: str) -> bool:
        self.on_input_changed()
        if key in ("pageup", "pagedown") and not self._field:
            scroll = self._scroll.scroll_page_up if key == "pageup" else self._scroll.scroll_page_down
            scroll(animate=False)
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
