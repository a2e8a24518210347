"""Turning text into rows of cells.

Only the terminal's own colours are used, so that it reads on a light background and a dark one alike.
"""

from functools import cache

from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from rich.theme import Theme
from textual.strip import Strip

from whorl.core.text import inert, scrub

GUTTER = 2
ACCENT, GOOD, BAD, AGENT, QUIET = "blue", "green", "red", "magenta", "dim"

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


@cache
def console() -> Console:
    theme = Theme({f"markdown.{name}": style for name, style in _MARKDOWN.items()})
    return Console(
        theme=theme, color_system="standard", markup=False, emoji=False, highlight=False, force_terminal=True
    )


def safe(text: str) -> str:
    return inert(scrub(text)).expandtabs(4)


def words(*parts: str | tuple[str, str]) -> Text:
    """One line. Nothing in it is markup or an escape sequence."""
    styled = ((each, "") if isinstance(each, str) else each for each in parts)
    return Text.assemble(*((safe(text).replace("\n", " "), style) for text, style in styled), end="")


def prose(text: str, style: str = "") -> Text:
    return Text(safe(text), style, overflow="fold")


def row(text: Text, width: int) -> Strip:
    """Cut to fit."""
    text = text.copy()
    text.truncate(max(width, 1), overflow="ellipsis")
    base = console().get_style(text.style or "none")
    return Strip(Segment.apply_style(text.render(console()), base))


def spread(left: Text, right: Text, width: int) -> Text:
    """The left gives way."""
    left = left.copy()
    left.truncate(max(1, width - right.cell_len - 1), overflow="ellipsis", pad=True)
    return Text.assemble(left, " ", right, end="")


def wrapped(content: RenderableType, width: int) -> list[Strip]:
    options = console().options.update(width=max(width - GUTTER, 4), height=None)
    return [Strip(each) for each in console().render_lines(content, options, style=Style(), pad=False)]


def guttered(strips: list[Strip], first: str = "", rest: str = "", style: str = "") -> list[Strip]:
    marks = [Segment(mark.ljust(GUTTER), console().get_style(style or "none")) for mark in (first, rest)]
    return [Strip([marks[number > 0], *each]) for number, each in enumerate(strips)]


def amount(number: float) -> str:
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:.{int(number < 10 * size)}f}{letter}"
    return f"{number:.0f}"


def dollars(cost: float | None) -> str:
    return "$?" if cost is None else f"${cost:,.2f}"


def span(seconds: float) -> str:
    for size, letter in ((86_400, "d"), (3600, "h"), (60, "m")):
        if seconds >= size:
            return f"{seconds // size:.0f}{letter}"
    return f"{max(seconds, 0):.0f}s"
