"""A change to a file, and any other text that holds a diff."""

from rich.text import Text
from textual.strip import Strip

from whorl.frontends.tui import drawing
from whorl.frontends.tui.blocks.block import Block, cut

_ROWS = 12
_STYLES = {"+": drawing.GOOD, "-": drawing.BAD, "@": drawing.QUIET}


class Edit(Block):
    def __init__(self, path: str, diff: str) -> None:
        self._path = path
        self._rows = diff.rstrip().split("\n")
        del self._rows[: 2 * self._rows[0].startswith("--- ")]

    def draw(self, width: int) -> list[Strip]:
        added, removed = (sum(each.startswith(sign) for each in self._rows) for sign in "+-")
        title = drawing.words(
            (self._path, "bold"), (f"  +{added}", drawing.GOOD), (f" -{removed}", drawing.BAD)
        )
        shown = self._rows if self.is_open else [each[:1000] for each in self._rows[: _ROWS + 1]]
        strips = drawing.wrapped(coloured(shown), width)
        strips = strips if self.is_open else cut(strips, _ROWS, len(self._rows) - len(shown))
        return [
            *drawing.guttered([drawing.row(title, width - drawing.GUTTER)], "±", style=drawing.ACCENT),
            *drawing.guttered(strips, "│", "│", drawing.QUIET),
        ]


def coloured(rows: list[str]) -> Text:
    return Text("\n", overflow="fold").join(
        Text(drawing.safe(each), _STYLES.get(each[:1], "")) for each in rows
    )
