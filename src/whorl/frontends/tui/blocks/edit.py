"""A change to a file, and any other text that holds a diff."""

from rich.text import Text
from textual.strip import Strip

from whorl.frontends.tui.blocks.block import LONGEST_CODE_LINE, Block
from whorl.frontends.tui.drawing import ACCENT, BAD, GOOD, QUIET, marked_line, printable, styled, with_gutter

_ROWS = 12
_STYLES = {"+": GOOD, "-": BAD, "@": QUIET}


class Edit(Block):
    def __init__(self, path: str, diff: str) -> None:
        self._path = path
        self._rows = diff.rstrip().split("\n")
        if diff.startswith("--- "):
            del self._rows[:2]

    def draw(self, width: int) -> list[Strip]:
        signs = [row[:1] for row in self._rows]
        title = styled((self._path, "bold"), (f"  +{signs.count('+')}", GOOD), (f" -{signs.count('-')}", BAD))
        diff = self.folded("\n".join(self._rows), width, _ROWS, coloured_diff, longest_line=LONGEST_CODE_LINE)
        return marked_line(title, width, "±", ACCENT) + with_gutter(diff, "│", QUIET, rest="│")


def coloured_diff(diff: str) -> Text:
    rows = (Text(printable(row), _STYLES.get(row[:1], "")) for row in diff.split("\n"))
    return Text("\n", overflow="fold").join(rows)
