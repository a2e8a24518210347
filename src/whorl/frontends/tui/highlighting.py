"""Drawing Markdown and code. It is slow to load, so it is imported on first use."""

import re
from collections.abc import Iterator
from typing import Any

from markdown_it import MarkdownIt
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String  # type: ignore[import-untyped]
from rich import markdown as rich_markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import MarkdownContext
from rich.padding import Padding
from rich.style import Style
from rich.syntax import ANSISyntaxTheme, Syntax
from rich.table import Table
from rich.text import Text
from textual.strip import Strip

from whorl.frontends.tui.drawing import printable, with_gutter, wrapped

_COLOURS = {
    Comment: "dim italic",
    **dict.fromkeys((Keyword, Operator.Word, Name.Tag), "magenta"),
    **dict.fromkeys((Name.Function, Name.Class, Name.Builtin, Name.Decorator), "blue"),
    **dict.fromkeys((String, Generic.Inserted), "green"),
    Number: "cyan",
    Generic.Deleted: "red",
}
_THEME = ANSISyntaxTheme({token: Style.parse(style) for token, style in _COLOURS.items()})
_LONGEST_HIGHLIGHTED = 40_000
_LONGEST_PIECE = 2000

# Rich's own parser would drop whatever looks like an HTML tag, and a link's %1b would become an escape.
_PARSER = MarkdownIt(options_update={"html": False, "maxNesting": 60}).enable(["strikethrough", "table"])
_PARSER.normalizeLinkText = lambda link: link  # type: ignore[method-assign]


def code(source: str, language: str) -> Text:
    source = printable(source)
    if len(source) > _LONGEST_HIGHLIGHTED:
        return Text(source, overflow="fold")
    text = Syntax(source, language, theme=_THEME).highlight(source)
    text.rstrip()
    text.overflow = "fold"
    text.no_wrap = False
    text.justify = "default"
    return text


class _Code(rich_markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Padding(code(str(self.text).rstrip(), self.lexer_name), (0, 0, 0, 2), expand=False)


class _Heading(rich_markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Item(rich_markdown.ListItem):
    """A list item that shows even if it is empty. Rich would drop the whole of the answer `30.`"""

    _is_empty = True

    def on_child_close(self, context: MarkdownContext, child: rich_markdown.MarkdownElement) -> bool:
        self._is_empty = False
        return super().on_child_close(context, child)

    def on_leave(self, context: MarkdownContext) -> None:
        if self._is_empty:
            self.elements.append(Text(" "))
        super().on_leave(context)


class _Table(rich_markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """Wrap a long word, which Rich would cut short."""
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"
            yield table


class _Markdown(rich_markdown.Markdown):
    elements: Any = {  # type: ignore[misc]
        **rich_markdown.Markdown.elements,
        "fence": _Code,
        "code_block": _Code,
        "heading_open": _Heading,
        "list_item_open": _Item,
        "table_open": _Table,
    }


def markdown(
    text: str, width: int, cache: dict[tuple[str, int], list[Strip]], is_streaming: bool
) -> list[Strip]:
    """Draw Markdown. `cache` keeps its pieces, so a reply that is streaming costs only its last one."""
    strips: list[Strip] = []
    earlier = cache.copy()
    cache.clear()
    for section in _sections(printable(text)):
        if strips:
            strips.append(Strip([]))
        for piece in _pieces(section) if is_streaming else [section]:
            cache[piece, width] = earlier.get((piece, width)) or with_gutter(_draw(piece, width))
            strips += cache[piece, width]
    return strips


def _pieces(section: str) -> Iterator[str]:
    """Split a long list, line or fence, whose opening is then repeated. A table is left whole."""
    start = 0
    open_fence = ""
    while len(section) - start > _LONGEST_PIECE and section[0] != "|":
        end = start + _LONGEST_PIECE
        end = section.rfind("\n", start, end) + 1 or section.rfind(" ", start, end) + 1 or end
        piece = open_fence + section[start:end]
        yield piece
        fences = re.findall(r"(?m)^ *(?:```|~~~).*\n", piece)
        open_fence = fences[-1] if len(fences) % 2 else ""
        start = end
    yield open_fence + section[start:]


def _sections(text: str) -> list[str]:
    """Split Markdown at blank lines that are outside every fence, and before no list item or indent."""
    sections: list[list[str]] = [[]]
    fence = ""
    for line in text.strip().split("\n"):
        follows_blank = sections[-1] and not sections[-1][-1].strip()
        if follows_blank and not fence and not re.match(r"\s|$|[-*+] |\d+[.)] |\[.*\]:", line):
            sections.append([])
        sections[-1].append(line)
        if mark := re.match(r"\s*(`{3,}|~{3,})", line):
            fence = "" if fence and mark[1].startswith(fence) else fence or mark[1]
    return ["\n".join(lines) for lines in sections]


def _draw(text: str, width: int) -> list[Strip]:
    document = _Markdown("", hyperlinks=False)
    document.parsed = _PARSER.parse(text)
    strips = wrapped(document, width)
    while strips and not strips[0].text.strip():
        del strips[0]
    while strips and not strips[-1].text.strip():
        del strips[-1]
    return strips
