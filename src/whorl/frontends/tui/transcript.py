"""The conversation on the screen. Only the blocks in view are ever drawn."""

import re
from collections.abc import Callable
from typing import NamedTuple

from rich.cells import cell_len
from rich.style import Style
from textual import events
from textual.strip import Strip
from textual.widget import Widget

from whorl.frontends.tui.blocks import Block
from whorl.frontends.tui.drawing import ACCENT, GUTTER, fitted, spread, styled
from whorl.frontends.tui.transcript_model import TranscriptModel

_WHEEL_ROWS = 3
_KEPT_BLOCKS = 500
_LAST_LINE = 1 << 30
_SELECTED = Style(reverse=True)
_MORE_BELOW = styled(("↓ more below: PgDn", ACCENT))


class Place(NamedTuple):
    block: Block
    line: int
    column: int = 0


class Transcript(Widget):
    def __init__(self, on_top: Callable[[], None], on_selected: Callable[[str], None]) -> None:
        """`on_top` is called when there are earlier entries to show."""
        super().__init__()
        self.model = TranscriptModel()
        self._on_top = on_top
        self._on_selected = on_selected
        self._top: Place | None = None
        """None while it follows the end."""
        self._view: list[Place] | None = None
        self._strips: list[Strip] = []
        self._selection: tuple[Place, Place] | None = None
        self._is_dragging = False
        self._drawn_width = 0
        self.is_searched = False
        """Whether a search is open, which needs the earlier pages that it has loaded."""
        self._found: tuple[Place, int] | None = None
        """Where the match of a search starts, and its width."""

    @property
    def _width(self) -> int:
        return max(self.size.width - 1, 8)

    def show(self, model: TranscriptModel) -> None:
        self.model = model
        self.follow()

    def changed(self) -> None:
        if self._top is None and not self.is_searched and len(self.model.blocks) > 2 * _KEPT_BLOCKS:
            self.model.trim(_KEPT_BLOCKS)
        self._view = None
        self.refresh()

    def follow(self) -> None:
        """Go to the end, and stay there as more comes."""
        self._top = self._selection = None
        self.changed()

    def places_of(self, block: Block, pattern: re.Pattern[str]) -> list[tuple[Place, int]]:
        """Unfold a block, and return where each match in it starts, and its width.

        A match that wraps is known only by its block, so it gets the block's first row.
        """
        block.is_open = True
        found = []
        for line, strip in enumerate(block.lines(self._width)):
            for match in pattern.finditer(strip.text):
                column = cell_len(strip.text[: match.start()])
                found.append((Place(block, line, column), cell_len(match[0])))
        return found or [(Place(block, 1), self._width)]

    def mark(self, found: tuple[Place, int] | None) -> None:
        """Highlight a match, and scroll it to the middle of the screen. None removes the highlight."""
        self._found = found
        if found:
            self._top = found[0]
            self.move(-(self.size.height // 2))
        self.changed()

    def toggle_all(self) -> None:
        self.model.is_open = not self.model.is_open
        for block in self.model.blocks:
            block.is_open = self.model.is_open
        self.follow()

    def move(self, rows: int) -> None:
        self._view = None
        if view := self._visible():
            passed = self._walk(view[0], abs(rows) + 1, 1 if rows > 0 else -1)
            is_at_end = len(self._walk(passed[-1], self.size.height + 1, 1)) <= self.size.height
            self._top = None if is_at_end else passed[-1]
            self.changed()

    def render_line(self, y: int) -> Strip:
        view = self._visible()
        width = self.size.width
        strip = self._strips[y] if y < len(view) else Strip([])
        columns = self._selected_columns(view[y]) if y < len(view) else None
        if self._top and y == self.size.height - 1:
            strip = fitted(spread(styled(), _MORE_BELOW, width), width)
        elif columns:
            start, end = (min(column, strip.cell_length) for column in columns)
            selected = strip.crop(start, end).apply_style(_SELECTED)
            strip = Strip.join((strip.crop(0, start), selected, strip.crop(end)))
        return strip.adjust_cell_length(width).apply_style(self.rich_style)

    def on_resize(self) -> None:
        self._selection = None
        self.changed()

    def on_mouse_scroll_up(self) -> None:
        self.move(-_WHEEL_ROWS)

    def on_mouse_scroll_down(self) -> None:
        self.move(_WHEEL_ROWS)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if place := self._at(event):
            self._selection = (place, place)
            self._is_dragging = True
            self.capture_mouse()
            self.refresh()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._is_dragging and self._selection:
            if not 0 <= event.y < self.size.height:
                self.move(1 if event.y > 0 else -1)
            self._selection = self._selection[0], self._at(event) or self._selection[1]
            self.refresh()

    def on_mouse_up(self, event: events.MouseUp) -> None:
        """Copy what was dragged over, or fold or unfold what was clicked."""
        self.release_mouse()
        was_dragging = self._is_dragging
        self._is_dragging = False
        if not (was_dragging and self._selection):
            return
        start, end = self._selection = self._selection[0], self._at(event) or self._selection[1]
        if start == end:
            self._top = next(iter(self._visible()), None)
            self._selection = None
            start.block.is_open = not start.block.is_open
            self.move(0)
        elif text := self._selected_text():
            self._on_selected(text)
        self.refresh()

    def _at(self, event: events.MouseEvent) -> Place | None:
        view = self._visible()
        return view[max(0, min(event.y, len(view) - 1))]._replace(column=max(event.x, 0)) if view else None

    def _order(self, place: Place) -> tuple[int, int, int]:
        blocks = self.model.blocks
        return blocks.index(place.block) if place.block in blocks else len(blocks), place.line, place.column

    def _selected_columns(self, place: Place) -> tuple[int, int] | None:
        if self._found and not self._selection:
            found, width = self._found
            return (found.column, found.column + width) if found[:2] == place[:2] else None
        if not self._selection or self._selection[0] == self._selection[1]:
            return None
        start, end = sorted(map(self._order, self._selection))
        here = self._order(place)[:2]
        if not start[:2] <= here <= end[:2]:
            return None
        left = start[2] if here == start[:2] else 0
        right = end[2] + 1 if here == end[:2] else self.size.width
        return max(GUTTER, left), right

    def _selected_text(self) -> str:
        assert self._selection
        first, last = sorted(self._order(place)[0] for place in self._selection)
        texts = []
        for block in self.model.blocks[first : last + 1]:
            for line, strip in enumerate(block.lines(self._width)):
                if columns := self._selected_columns(Place(block, line)):
                    texts.append(strip.crop(*columns).text.rstrip())
        return "\n".join(texts).strip("\n")

    def _visible(self) -> list[Place]:
        """Return the place that each row of the screen shows."""
        if self._view is not None:
            return self._view
        blocks = self.model.blocks
        if self._top and self._top.block not in blocks:
            self._top = None
        if self._top and self._drawn_width != self._width:  # the same words stay at the top
            before, now = (len(self._top.block.lines(width)) for width in (self._drawn_width, self._width))
            self._top = self._top._replace(line=round(self._top.line * now / before))
        self._drawn_width = self._width
        if self._top:
            self._view = self._walk(self._top, self.size.height, 1)
        else:
            self._view = (
                self._walk(Place(blocks[-1], _LAST_LINE), self.size.height, -1)[::-1] if blocks else []
            )
        # Now, since a block may change before the next frame.
        self._strips = [place.block.lines(self._width)[place.line] for place in self._view]
        if self.model.earlier and (not self._view or self._view[0].block in blocks[:2]):
            self._on_top()
        return self._view

    def _walk(self, start: Place, count: int, step: int) -> list[Place]:
        """Return up to `count` lines from `start` on: forwards if `step` is 1, and backwards if it is -1."""
        blocks = self.model.blocks
        found: list[Place] = []
        number = len(blocks) - 1 if start.block is blocks[-1] else blocks.index(start.block)
        while 0 <= number < len(blocks) and len(found) < count:
            block = blocks[number]
            lines = range(len(block.lines(self._width)))
            if block is start.block:
                at = min(start.line, len(lines) - 1)
                lines = lines[at:] if step > 0 else lines[: at + 1]
            found += (Place(block, line) for line in lines[::step][: count - len(found)])
            number += step
        return found
