"""A list with a cursor. Only the rows in view are drawn, so its length costs nothing."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rich.text import Text
from textual import events
from textual.strip import Strip
from textual.widget import Widget

from whorl.frontends.tui import drawing

MOVES = {"up": -1, "down": 1, "ctrl+p": -1, "ctrl+n": 1, "pageup": -10, "pagedown": 10}


class Row(NamedTuple):
    key: object
    """The cursor stays on it as the list changes. None for a heading, which it skips."""
    draw: Callable[[int], Text]
    value: Any = None


def simple(key: str, label: str, note: str = "", value: Any = None, column: int = 0) -> Row:
    text = drawing.words(label.ljust(column), (f"  {note}", drawing.QUIET))
    return Row(key, lambda _: text, key if value is None else value)


class Rows(Widget):
    def __init__(self, empty: str = "", id: str | None = None) -> None:
        super().__init__(id=id)
        self.rows: Sequence[Row] = ()
        self.empty = empty
        self._cursor = self._top = 0

    @property
    def current(self) -> Row | None:
        return self.rows[self._cursor] if self.rows and self.rows[self._cursor].key is not None else None

    def show(self, rows: Sequence[Row], key: object = None) -> None:
        """With the cursor on `key` if that is there, and otherwise on the first."""
        self.rows = rows
        self._cursor = next((at for at, each in enumerate(rows) if key is not None and each.key == key), 0)
        self.move(0)

    def move(self, step: int) -> None:
        wanted = max(0, min(self._cursor + step, len(self.rows) - 1))
        onward, back = range(wanted, len(self.rows)), range(wanted, -1, -1)
        for places in (back, onward) if step < 0 else (onward, back):
            if (
                found := next(
                    (at for at in places if self.rows[at : at + 1] and self.rows[at].key is not None), None
                )
            ) is not None:
                self._cursor = found
                break
        self.refresh()

    def render_line(self, y: int) -> Strip:
        width, height = self.size
        self._top = max(
            0, min(self._top, self._cursor - 1, len(self.rows) - height), self._cursor - height + 1
        )
        if (at := self._top + y) >= len(self.rows):
            text = drawing.words(("  " + self.empty * (at == 0), drawing.QUIET))
        else:
            is_current = at == self._cursor and self.current is not None
            text = drawing.words(("❯ " if is_current else "  ", drawing.ACCENT)) + self.rows[at].draw(
                width - 3
            )
            text.stylize("bold" if is_current else "")
            for start, end, style in text.spans[:] if is_current else ():
                text.stylize("not bold" * (style == drawing.QUIET), start, end)
        return drawing.row(text, width - 1).adjust_cell_length(width).apply_style(self.rich_style)

    def on_mouse_scroll_up(self) -> None:
        self.move(-1)

    def on_mouse_scroll_down(self) -> None:
        self.move(1)

    def on_click(self, event: events.Click) -> None:
        self.move(self._top + event.y - self._cursor)
