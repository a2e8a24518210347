"""A list with a cursor. Only the rows in view are drawn, so its length costs nothing."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple

from rich.text import Text
from textual import events
from textual.strip import Strip
from textual.widget import Widget

from whorl.frontends.tui.drawing import ACCENT, QUIET, fitted, quiet, styled

MOVES = {"up": -1, "down": 1, "ctrl+p": -1, "ctrl+n": 1, "pageup": -10, "pagedown": 10}


class Row(NamedTuple):
    key: object
    """The cursor stays on it as the list changes. None for a heading, which it skips."""
    draw: Callable[[int], Text]
    value: Any = None


def text_row(key: str, label: str, note: str = "", column: int = 0, value: str = "") -> Row:
    """Return a row with a label, and a note from `column` on. Its value is by default its key."""
    text = styled(label.ljust(column), (f"  {note}", QUIET))
    return Row(key, lambda _: text, value or key)


def has_words(text: str, query: str) -> bool:
    """Return whether `text` holds every word of a filter, in any case."""
    return all(word in text.casefold() for word in query.casefold().split())


class Rows(Widget):
    def __init__(self, empty: str = "") -> None:
        """`empty` is shown while there are no rows."""
        super().__init__()
        self.rows: Sequence[Row] = ()
        self.empty = empty
        self._cursor = self._top = 0

    @property
    def current(self) -> Row | None:
        return self.rows[self._cursor] if self.rows and self.rows[self._cursor].key is not None else None

    def show(self, rows: Sequence[Row], key: object = None) -> None:
        """Replace the rows. The cursor goes to `key` if that is there, and otherwise to the first."""
        self.rows = rows
        self._cursor = next((at for at, row in enumerate(rows) if key is not None and row.key == key), 0)
        self.move(0)

    def move(self, step: int) -> None:
        """Move the cursor, and from a heading on to the nearest row."""
        if self.rows:
            wanted = max(0, min(self._cursor + step, len(self.rows) - 1))
            onward, back = range(wanted, len(self.rows)), range(wanted, -1, -1)
            places = chain(back, onward) if step < 0 else chain(onward, back)
            self._cursor = next((at for at in places if self.rows[at].key is not None), self._cursor)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        width, height = self.size
        self._top = min(self._top, self._cursor - 1, len(self.rows) - height)
        self._top = max(self._top, self._cursor - height + 1, 0)
        at = self._top + y
        if at >= len(self.rows):
            text = quiet(f"  {self.empty}" if at == 0 else "  ")
        elif at == self._cursor and self.current:
            text = styled(("❯ ", ACCENT)) + self.rows[at].draw(width - 3)
            text.stylize("bold")
            text.spans += [span._replace(style="not bold") for span in text.spans if span.style == QUIET]
        else:
            text = styled(("  ", ACCENT)) + self.rows[at].draw(width - 3)
        return fitted(text, width - 1).adjust_cell_length(width).apply_style(self.rich_style)

    def on_mouse_scroll_up(self) -> None:
        self.move(-1)

    def on_mouse_scroll_down(self) -> None:
        self.move(1)

    def on_click(self, event: events.Click) -> None:
        self.move(self._top + event.y - self._cursor)
