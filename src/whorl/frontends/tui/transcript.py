"""The conversation on the screen. Only the blocks in view are ever drawn."""

from collections.abc import Callable
from typing import NamedTuple

from rich.style import Style
from textual import events
from textual.strip import Strip
from textual.widget import Widget

from whorl.frontends.tui import drawing
from whorl.frontends.tui.blocks.block import Block
from whorl.frontends.tui.transcript_model import TranscriptModel

_WHEEL = 3
_KEPT = 500
_SELECTED = Style(reverse=True)


class Place(NamedTuple):
    block: Block
    line: int
    column: int = 0


class Transcript(Widget):
    def __init__(self, on_top: Callable[[], None], on_selected: Callable[[str], None]) -> None:
        """`on_top` is called when there are earlier entries to show."""
        super().__init__()
        self.model = TranscriptModel()
        self._on_top, self._on_selected = on_top, on_selected
        self._top: Place | None = None
        """None while it follows the end."""
        self._view: list[Place] | None = None
        self._strips: list[Strip] = []
        self._selection: tuple[Place, Place] | None = None
        self._is_dragging, self._drawn_width = False, 0

    @property
    def _width(self) -> int:
        return max(self.size.width - 1, 8)

    def show(self, model: TranscriptModel) -> None:
        self.model, self._top, self._selection = model, None, None
        self.changed()

    def changed(self) -> None:
        if self._top is None and len(self.model.blocks) > 2 * _KEPT:
            self.model.trim(_KEPT)
        self._view = None
        self.refresh()

    def follow(self) -> None:
        self._top = self._selection = None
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
        view, width = self._visible(), self.size.width
        strip = self._strips[y] if y < len(view) else Strip([])
        if self._top and y == self.size.height - 1:
            strip = drawing.row(
                drawing.spread(drawing.words(), drawing.words(("↓ more below: PgDn", drawing.ACCENT)), width),
                width,
            )
        elif y < len(view) and (columns := self._selected(view[y])):
            start, end = (min(each, strip.cell_length) for each in columns)
            strip = Strip.join(
                (strip.crop(0, start), strip.crop(start, end).apply_style(_SELECTED), strip.crop(end))
            )
        return strip.adjust_cell_length(width).apply_style(self.rich_style)

    def on_resize(self) -> None:
        self._selection = None
        self.changed()

    def on_mouse_scroll_up(self) -> None:
        self.move(-_WHEEL)

    def on_mouse_scroll_down(self) -> None:
        self.move(_WHEEL)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if place := self._at(event):
            self._selection, self._is_dragging = (place, place), True
            self.capture_mouse()
            self.refresh()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._is_dragging and self._selection:
            if not 0 <= event.y < self.size.height:
                self.move(1 if event.y > 0 else -1)
            self._selection = self._selection[0], self._at(event) or self._selection[1]
            self.refresh()

    def on_mouse_up(self, event: events.MouseUp) -> None:
        """A drag copies, and a click folds or unfolds."""
        self.release_mouse()
        was_dragging, self._is_dragging = self._is_dragging, False
        if not (was_dragging and self._selection):
            return
        start, end = self._selection = self._selection[0], self._at(event) or self._selection[1]
        if start == end:
            self._top, self._selection = next(iter(self._visible()), None), None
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

    def _selected(self, place: Place) -> tuple[int, int] | None:
        if not self._selection or self._selection[0] == self._selection[1]:
            return None
        (start, end), here = sorted(map(self._order, self._selection)), self._order(place)[:2]
        if not start[:2] <= here <= end[:2]:
            return None
        left = start[2] if here == start[:2] else 0
        return max(drawing.GUTTER, left), end[2] + 1 if here == end[:2] else self.size.width

    def _selected_text(self) -> str:
        assert self._selection
        (first, *_), (last, *_) = sorted(map(self._order, self._selection))
        return "\n".join(
            strip.crop(*columns).text.rstrip()
            for block in self.model.blocks[first : last + 1]
            for line, strip in enumerate(block.lines(self._width))
            if (columns := self._selected(Place(block, line)))
        ).strip("\n")

    def _visible(self) -> list[Place]:
        blocks, height = self.model.blocks, self.size.height
        if self._view is None:
            if self._top and self._top.block not in blocks:
                self._top = None
            if (top := self._top) and self._drawn_width != self._width:  # the same words stay at the top
                before, now = (len(top.block.lines(each)) for each in (self._drawn_width, self._width))
                self._top = top._replace(line=round(top.line * now / before))
            self._drawn_width = self._width
            if self._top:
                self._view = self._walk(self._top, height, 1)
            else:
                self._view = self._walk(Place(blocks[-1], 1 << 30), height, -1)[::-1] if blocks else []
            # Now, since a block may change before the next frame.
            self._strips = [each.block.lines(self._width)[each.line] for each in self._view]
            if self.model.earlier and (not self._view or self._view[0].block in blocks[:2]):
                self._on_top()
        return self._view

    def _walk(self, start: Place, count: int, step: int) -> list[Place]:
        """Up to `count` lines from `start` on, forwards or backwards."""
        blocks, found = self.model.blocks, list[Place]()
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
