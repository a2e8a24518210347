"""The rows that the HTML page shows. They are data, of which its script makes elements, and never markup."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from markdown_it import MarkdownIt
from markdown_it.token import Token
from msgspec import Struct

from whorl.agent.describing import Describer
from whorl.client import items
from whorl.core.log.entries import Entry, Labelled
from whorl.core.text import duration

Kind = Literal[
    "user", "answer", "thought", "cell", "diff", "agent", "summary", "branch", "note", "good", "bad"
]

_KINDS: dict[str, Kind] = {
    "agent": "agent",
    "branch": "branch",
    "compaction": "summary",
    "goal": "summary",
    "passed": "good",
    "failed": "bad",
    "error": "bad",
}
"""By the kind of an event. Any other is a note."""
_LETTERS = re.compile(r"[^\W\d_]+")
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
# Whatever could hide text or point elsewhere stays as it was written.
_LITERAL = ("html_block", "html_inline", "link", "image", "autolink", "reference", "entity")
_markdown = MarkdownIt("commonmark").enable("table").disable(_LITERAL)
_markdown.parse("a")  # it lists its rules at first use, and another thread would see the lists half made


class Row(Struct, omit_defaults=True):
    kind: Kind
    title: str = ""
    text: str = ""
    prose: list[Any] = []
    """Texts, and elements as `[tag, *children]`."""
    language: str = ""
    output: str = ""
    images: list[str] = []
    status: str = ""
    facts: str = ""
    child: str = ""
    labels: list[str] = []
    entry: int = 0
    time: float = 0.0
    parent: int | None = None
    """The place of the row above it on its branch."""


def rows(entries: Iterable[Entry], describer: Describer) -> list[Row]:
    found: list[Row] = []
    nearest: dict[int, int | None] = {0: None}  # by entry id: the last row at or above it
    waiting: dict[str, Row] = {}  # by call id: cells with no result yet
    last = None
    for entry in entries:
        last = nearest.get(entry.parent, last)
        item = describer.item_for(entry)
        if isinstance(entry, Labelled):
            place = nearest.get(entry.entry)
            if place is not None:
                found[place].labels.append(entry.label)
        elif isinstance(item, items.CellResult) and item.call in waiting:
            _add_result(waiting.pop(item.call), item)
        else:
            for row in _rows(item, waiting):
                row.entry = entry.id
                row.time = entry.time
                row.parent = last
                last = len(found)
                found.append(row)
        nearest[entry.id] = last
    return found


def _rows(item: items.Item | None, waiting: dict[str, Row]) -> Iterator[Row]:
    match item:
        case items.Message():
            yield Row("user", text=items.text_of(item.parts), images=_images(item.parts))
        case items.Prompt():
            kind: Kind = "agent" if item.event.kind == "agent" else "note"
            yield Row(kind, f"From {item.source}", items.text_of(item.parts), images=_images(item.parts))
        case items.Reply():
            if said := list(_reply_rows(item, waiting)):
                said[-1].facts = item.usage
            yield from said
        case items.CellResult():
            yield _add_result(Row("cell", "Output"), item)
        case items.Shell():
            yield Row("cell", "The user's shell", item.command, [], "bash", item.output, status=item.status)
        case items.Edit():
            yield Row("diff", f"{item.path} ({item.note})" if item.note else item.path, item.diff)
        case items.Spawn():
            yield Row("agent", f"Started {item.name}", child=item.child)
        case items.Rewind():
            yield Row("branch", "Went on from here")
        case items.Failure():
            yield Row("note" if item.kind == "cancelled" else "bad", "No reply", item.text)
        case items.Halt():
            yield Row("note" if item.reason == "interrupted" else "bad", "Stopped", item.text)
        case items.Event() if item.level != "repeat":
            text = item.text if item.label else item.detail
            title = item.label or item.title.removesuffix(".")
            yield Row(_KINDS.get(item.kind, "note"), title, text, child=item.child)


def _reply_rows(reply: items.Reply, waiting: dict[str, Row]) -> Iterator[Row]:
    for part in reply.parts:
        match part:
            case items.Text() if part.text.strip():
                yield Row("answer", prose=_prose(part.text))
            case items.Reasoning() if part.text.strip():
                yield Row("thought", "Reasoning", part.text)
            case items.Cell():
                row = Row("cell", part.tool, part.code, language=part.language, status="no result")
                waiting[part.call] = row
                yield row


def _add_result(row: Row, result: items.CellResult) -> Row:
    row.output = items.text_of(result.parts)
    row.images = _images(result.parts)
    row.status = result.status
    if result.seconds:
        row.facts = " · ".join(filter(None, (duration(max(0.001, round(result.seconds, 3))), row.facts)))
    return row


def _images(parts: Sequence[items.Item]) -> list[str]:
    images = [part for part in parts if isinstance(part, items.Image) and part.media_type in _PICTURES]
    return [f"data:{image.media_type};base64,{image.data}" for image in images]


def _prose(text: str) -> list[Any]:
    """Parse Markdown, unless that would lose text, as in a table's surplus cells or very deep nesting."""
    tokens = _markdown.parse(text)
    kept = " ".join(f"{token.info} {token.content}" for token in tokens)
    is_whole = len(_LETTERS.findall(kept)) >= len(_LETTERS.findall(text))
    return _elements(tokens) if is_whole else [["pre", "", text]]


def _elements(tokens: Iterable[Token]) -> list[Any]:
    stack: list[list[Any]] = [[]]
    for token in tokens:
        if token.hidden:
            continue
        if token.nesting > 0:
            start = [token.attrs["start"]] if "start" in token.attrs else []
            element = [token.tag, *start]
            stack[-1].append(element)
            stack.append(element)
        elif token.nesting < 0:
            stack.pop()
        elif token.type == "inline":
            stack[-1] += _elements(token.children or ())
        elif token.type in ("fence", "code_block"):
            stack[-1].append(["pre", token.info.strip(), token.content.rstrip("\n")])
        elif token.type == "code_inline":
            stack[-1].append(["code", token.content])
        else:
            stack[-1].append([token.tag] if token.tag else token.content)
    return stack[0]
