"""A change to a file, and any other text that holds a diff."""

from rich.text import Text
from textual.strip import Strip

from whorl.frontends.tui import paint
from whorl.frontends.tui.blocks.block import Block, cut

_ROWS = 12
_STYLES = {"+": paint.GOOD, "-": paint.BAD, "@": paint.QUIET}


class Edit(Block):
    def __init__(self, path: str, diff: str) -> None:
        self._path = path
        self._rows = diff.rstrip().split("\n")
        del self._rows[: 2 * self._rows[0].startswith("--- ")]

    def draw(self, width: int) -> list[Strip]:
        added, removed = (sum(each.startswith(sign) for each in self._rows) for sign in "+-")
        title = paint.words((self._path, "bold"), (f"  +{added}", paint.GOOD), (f" -{removed}", paint.BAD))
        shown = self._rows if self.is_open else [each[:1000] for each in self._rows[: _ROWS + 1]]
        strips = paint.wrapped(coloured(shown), width)
        strips = strips if self.is_open else cut(strips, _ROWS, len(self._rows) - len(shown))
        return [
            *paint.guttered([paint.row(title, width - paint.GUTTER)], "±", style=paint.ACCENT),
            *paint.guttered(strips, "│", "│", paint.QUIET),
        ]


def coloured(rows: list[str]) -> Text:
    return Text("\n", overflow="fold").join(
        Text(paint.safe(each), _STYLES.get(each[:1], "")) for each in rows
    )
