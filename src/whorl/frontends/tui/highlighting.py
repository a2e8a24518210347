"""Markdown and code. This is imported when there is some to show, and not at the start."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from markdown_it import MarkdownIt
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String  # type: ignore[import-untyped]
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import (
    CodeBlock,
    Heading,
    ListItem,
    Markdown,
    MarkdownContext,
    MarkdownElement,
    TableElement,
)
from rich.padding import Padding
from rich.style import Style
from rich.syntax import ANSISyntaxTheme, Syntax
from rich.table import Table
from rich.text import Text
from textual.strip import Strip

from whorl.frontends.tui import drawing

_COLOURS = {
    Comment: "dim italic",
    **dict.fromkeys((Keyword, Operator.Word, Name.Tag), "magenta"),
    **dict.fromkeys((Name.Function, Name.Class, Name.Builtin, Name.Decorator), "blue"),
    **dict.fromkeys((String, Generic.Inserted), "green"),
    Number: "cyan",
    Generic.Deleted: "red",
}
_THEME = ANSISyntaxTheme({token: Style.parse(style) for token, style in _COLOURS.items()})
_LONGEST_HIGHLIGHTED, _LONGEST_PIECE = 40_000, 2000


def code(source: str, language: str = "python") -> Text:
    source = drawing.safe(source)
    if len(source) > _LONGEST_HIGHLIGHTED:
        return Text(source, overflow="fold")
    text = Syntax(source, language, theme=_THEME).highlight(source)
    text.rstrip()
    text.overflow, text.no_wrap, text.justify = "fold", False, "default"
    return text


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Padding(code(str(self.text).rstrip(), self.lexer_name), (0, 0, 0, 2), expand=False)


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Item(ListItem):
    """Rich would drop an empty item with its number, and so the whole of the answer `30.`"""

    _is_empty = True

    def on_child_close(self, context: MarkdownContext, child: MarkdownElement) -> bool:
        self._is_empty = False
        return super().on_child_close(context, child)

    def on_leave(self, context: MarkdownContext) -> None:
        if self._is_empty:
            self.elements.append(Text(" "))
        super().on_leave(context)


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """Rich would cut a long word short."""
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"
            yield table


class _Markdown(Markdown):
    elements: Any = {  # type: ignore[misc]
        **Markdown.elements,
        "fence": _Code,
        "code_block": _Code,
        "heading_open": _Heading,
        "list_item_open": _Item,
        "table_open": _Table,
    }


@cache
def _parser() -> MarkdownIt:
    """Rich would drop whatever looks like an HTML tag, and a link's %1b would become an escape."""
    parser = MarkdownIt(options_update={"html": False, "maxNesting": 60}).enable(["strikethrough", "table"])
    parser.normalizeLinkText = lambda link: link  # type: ignore[method-assign]
    return parser


def markdown(
    text: str, width: int, drawn: dict[tuple[str, int], list[Strip]], is_streaming: bool
) -> list[Strip]:
    """`drawn` keeps the pieces for the next call, so a reply that is streaming costs only its last one."""
    strips, earlier = list[Strip](), drawn.copy()
    drawn.clear()
    for part in _parts(drawing.safe(text)):
        strips += [Strip([])] * bool(strips)
        for piece in _pieces(part) if is_streaming else [part]:
            drawn[piece, width] = earlier.get((piece, width)) or drawing.guttered(_part(piece, width))
            strips += drawn[piece, width]
    return strips


def _pieces(part: str) -> Iterator[str]:
    """Of a long list, line or fence, whose opening is repeated. A table is left whole."""
    start, opening = 0, ""
    while len(part) - start > _LONGEST_PIECE and part[0] != "|":
        end = start + _LONGEST_PIECE
        end = part.rfind("\n", start, end) + 1 or part.rfind(" ", start, end) + 1 or end
        yield (piece := opening + part[start:end])
        fences = re.findall(r"(?m)^ *(?:```|~~~).*\n", piece)
        start, opening = end, fences[-1] if len(fences) % 2 else ""
    yield opening + part[start:]


def _parts(text: str) -> list[str]:
    """It is cut at blank lines that are outside every fence, and before no list item or indent."""
    parts: list[list[str]] = [[]]
    fence = ""
    for line in text.strip().split("\n"):
        if (
            not fence
            and parts[-1]
            and not parts[-1][-1].strip()
            and not re.match(r"\s|$|[-*+] |\d+[.)] |\[.*\]:", line)
        ):
            parts.append([])
        parts[-1].append(line)
        if mark := re.match(r"\s*(`{3,}|~{3,})", line):
            fence = "" if fence and mark[1].startswith(fence) else fence or mark[1]
    return ["\n".join(each) for each in parts]


def _part(text: str, width: int) -> list[Strip]:
    document = _Markdown("", hyperlinks=False)
    document.parsed = _parser().parse(text)
    strips = drawing.wrapped(document, width)
    while strips and not strips[0].text.strip():
        del strips[0]
    while strips and not strips[-1].text.strip():
        del strips[-1]
    return strips
