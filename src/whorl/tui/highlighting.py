"""Markdown and code. This is imported when there is some to show, and not at the start."""

import re
from functools import cache, lru_cache
from typing import Any

from markdown_it import MarkdownIt
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String  # type: ignore[import-untyped]
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown
from rich.padding import Padding
from rich.style import Style
from rich.syntax import ANSISyntaxTheme, Syntax
from rich.text import Text
from textual.strip import Strip

from whorl.tui import paint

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


def code(source: str, language: str = "python") -> Text:
    source = paint.safe(source)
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


class _Markdown(Markdown):
    elements: Any = Markdown.elements | {"fence": _Code, "code_block": _Code, "heading_open": _Heading}  # type: ignore[misc]


@cache
def _parser() -> MarkdownIt:
    """Rich would drop whatever looks like an HTML tag."""
    return MarkdownIt(options_update={"html": False}).enable(["strikethrough", "table"])


def markdown(text: str, width: int) -> list[Strip]:
    """Part by part, so that a reply that is streaming costs only what its last part does."""
    strips: list[Strip] = []
    for part in _parts(paint.safe(text)):
        strips += [*[Strip([])] * bool(strips), *_part(part, width)]
    return strips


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


@lru_cache(maxsize=512)
def _part(text: str, width: int) -> list[Strip]:
    document = _Markdown("", hyperlinks=False)
    document.parsed = _parser().parse(text)
    strips = paint.wrapped(document, width)
    while strips and not strips[0].text.strip():
        del strips[0]
    while strips and not strips[-1].text.strip():
        del strips[-1]
    return strips
