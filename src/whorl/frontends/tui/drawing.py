"""Turning text into rows of cells.

Only the terminal's own colours are used, so that it reads on a light background and a dark one alike.
"""

from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from rich.theme import Theme
from textual.strip import Strip

from whorl.core.text import encodable, escaped_controls

GUTTER = 2
"""The columns at the left of the conversation, which hold the mark of each block."""
ACCENT = "blue"
GOOD = "green"
BAD = "red"
AGENT = "magenta"
QUIET = "dim"

_MARKDOWN = {
    **dict.fromkeys(("h1", "h2"), "bold underline"),
    **dict.fromkeys(("h3", "h4", "h5", "h6", "table.header"), "bold"),
    **dict.fromkeys(("item.bullet", "item.number", "hr", "table.border", "link_url"), QUIET),
    "code": "cyan",
    "code_block": "none",
    "block_quote": "italic",
    "list": "none",
    "link": "underline",
}

_THEME = Theme({f"markdown.{name}": style for name, style in _MARKDOWN.items()})
_CONSOLE = Console(
    theme=_THEME, color_system="standard", markup=False, emoji=False, highlight=False, force_terminal=True
)


def printable(text: str) -> str:
    """Return `text` with nothing in it that a terminal would obey."""
    return escaped_controls(encodable(text)).expandtabs(4)


def styled(*parts: str | tuple[str, str]) -> Text:
    """Join texts, each with an optional style, into one line. Nothing in them is read as markup."""
    pairs = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((printable(text).replace("\n", " "), style) for text, style in pairs), end="")


def quiet(text: str) -> Text:
    return styled((text, QUIET))


def prose(text: str, style: str = "") -> Text:
    """Return text that may take many lines."""
    return Text(printable(text), style, overflow="fold")


def fitted(text: Text, width: int) -> Strip:
    """Draw one line, cut to fit."""
    text = text.copy()
    text.truncate(max(width, 1), overflow="ellipsis")
    base = _CONSOLE.get_style(text.style or "none")
    return Strip(Segment.apply_style(text.render(_CONSOLE), base))


def spread(left: Text, right: Text, width: int) -> Text:
    """Put two texts at the two ends of a line. If they do not fit, the left one is cut."""
    left = left.copy()
    left.truncate(max(1, width - right.cell_len - 1), overflow="ellipsis", pad=True)
    return Text.assemble(left, " ", right, end="")


def wrapped(content: RenderableType, width: int) -> list[Strip]:
    """Draw something on as many rows as it needs, leaving room for the gutter."""
    options = _CONSOLE.options.update(width=max(width - GUTTER, 4), height=None)
    return [Strip(row) for row in _CONSOLE.render_lines(content, options, style=Style(), pad=False)]


def with_gutter(strips: list[Strip], first: str = "", style: str = "", rest: str = "") -> list[Strip]:
    """Put the mark `first` before the first row, and `rest` before the others."""
    marks = [Segment(mark.ljust(GUTTER), _CONSOLE.get_style(style or "none")) for mark in (first, rest)]
    return [Strip([marks[number > 0], *strip]) for number, strip in enumerate(strips)]


def marked_line(text: Text, width: int, mark: str = "", style: str = "") -> list[Strip]:
    """Draw one line, cut to fit, after a mark in the gutter."""
    return with_gutter([fitted(text, width - GUTTER)], mark, style)


def short_number(number: float) -> str:
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            decimals = 1 if number < 10 * size else 0
            return f"{number / size:.{decimals}f}{letter}"
    return f"{number:.0f}"


def dollars(cost: float | None) -> str:
    return "$?" if cost is None else f"${cost:,.2f}"
