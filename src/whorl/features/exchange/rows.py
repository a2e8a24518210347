"""What the page shows of each entry. It is all data: the page's script makes elements of it, never markup."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from markdown_it import MarkdownIt
from markdown_it.token import Token
from msgspec import Struct

from whorl.core.log.entries import (
    CellResult,
    Compacted,
    Entry,
    Failure,
    Forked,
    Halt,
    Input,
    Labelled,
    ModelChosen,
    Notice,
    Preamble,
    Reply,
    Rewound,
    ShellRan,
    Violation,
)
from whorl.core.log.file_entries import FileEdited
from whorl.core.messages import Content, Image, Reasoning, Text, ToolCall, text_of
from whorl.core.text import duration
from whorl.features.exchange.record import arguments_of, fields_of

Kind = Literal[
    "user", "answer", "thought", "cell", "diff", "agent", "summary", "branch", "note", "good", "bad"
]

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


def rows(entries: Iterable[Entry]) -> list[Row]:
    found: list[Row] = []
    nearest: dict[int, int | None] = {0: None}
    waiting: dict[str, Row] = {}
    last = None
    for entry in entries:
        last = nearest.get(entry.parent, last)
        if isinstance(entry, Labelled):
            if (place := nearest.get(entry.entry)) is not None:
                found[place].labels.append(entry.label)
        elif isinstance(entry, CellResult) and entry.call_id in waiting:
            _ended(waiting.pop(entry.call_id), entry)
        else:
            for row in _rows(entry, waiting):
                row.entry, row.time, row.parent, last = entry.id, entry.time, last, len(found)
                found.append(row)
        nearest[entry.id] = last
    return found


def _rows(entry: Entry, waiting: dict[str, Row]) -> Iterator[Row]:
    match entry:
        case Input(source="user"):
            yield Row("user", text=text_of(entry.content), images=_images(entry.content))
        case Input():
            kind: Kind = "agent" if entry.source.startswith(("child", "sibling", "parent")) else "note"
            yield Row(kind, f"From {entry.source}", text_of(entry.content), images=_images(entry.content))
        case Reply():
            if said := list(_said(entry, waiting)):
                price = f" · ${entry.cost:.4f}" if entry.cost else ""
                used = f"{entry.usage.prompt:,} in, {entry.usage.output:,} out"
                said[-1].facts = f"{entry.model} · {used}{price}"
            yield from said
        case CellResult():
            yield _ended(Row("cell", "Output"), entry)
        case ShellRan():
            status = f"exit code {entry.exit_code}" if entry.exit_code else "ok"
            yield Row("cell", "The user's shell", entry.command, [], "bash", entry.output, status=status)
        case Notice() if entry.source != "shell":
            yield Row("note", f"Notice: {entry.source}", entry.text)
        case Preamble():
            yield Row("note", "System prompt", entry.text)
        case ModelChosen():
            yield Row("note", "Model", ":".join(filter(None, (entry.model, entry.thinking))))
        case Compacted():
            yield Row("summary", "Compacted the context", f"{entry.summary}\n\n{entry.state}".strip())
        case FileEdited():
            yield Row("diff", entry.path, entry.diff)
        case Rewound():
            yield Row("branch", "Went on from here")
        case Forked():
            yield Row("branch", f"All above was copied from the session {entry.session}")
        case Failure():
            yield Row("note" if entry.fault.kind == "cancelled" else "bad", "No reply", entry.fault.message)
        case Violation():
            yield Row("bad", f"Violation: {entry.kind}", entry.detail)
        case Halt():
            yield Row("note" if entry.reason == "interrupted" else "bad", "Stopped", entry.text)
        case _ if row := _of_a_feature(fields_of(entry)):
            yield row


def _of_a_feature(fields: dict[str, Any]) -> Row | None:
    match fields:
        case {"type": "spawned", "child": str(child), "name": str(name)}:
            return Row("agent", f"Started {name}", child=child)
        case {"type": "reported", "child": str(child), "status": str(status), "text": str(text)}:
            return Row("agent", f"A sub-agent reports: {status}", text, child=child)
        case {"type": "gate", "command": str(command), "verdict": str(verdict), "passed": passed}:
            title = f"The gate `{command}` {verdict}"
            return Row("good" if passed else "bad", title, str(fields.get("output", "")))
        case {"type": "goal", "objective": str(objective)}:
            return Row("summary", "Goal", objective)
        case {"type": "goal_changed", "status": str(status)}:
            return Row("summary", f"The goal is {status}", str(fields.get("note", "")))
        case {"type": "run_ended", "summary": str(summary)}:
            return Row("summary", "The run ended", summary)
        case {"type": "refined", "status": str(status), "text": str(text)}:
            return Row("note", f"Refinement: {status}", text)
        case {"type": "retry", "reason": str(reason)}:
            return Row("note", "Retry", reason)
    return None


def _said(reply: Reply, waiting: dict[str, Row]) -> Iterator[Row]:
    for block in reply.message.content:
        match block:
            case Text() if block.text.strip():
                yield Row("answer", prose=_prose(block.text))
            case Reasoning() if block.text.strip():
                yield Row("thought", "Reasoning", block.text)
            case ToolCall():
                waiting[block.id] = _cell(block)
                yield waiting[block.id]


def _cell(call: ToolCall) -> Row:
    match call.name, arguments := arguments_of(call):
        case "ipython", {"code": str(code)}:
            language = "bash" if code.lstrip().startswith("%%bash") else "python"
        case "bash", {"command": str(code)}:
            language = "bash"
        case _:
            code, language = json.dumps(arguments, indent=2, ensure_ascii=False), "json"
    return Row("cell", call.name, code, language=language, status="no result")


def _ended(row: Row, result: CellResult) -> Row:
    row.output, row.images, row.status = text_of(result.content), _images(result.content), result.status
    if result.seconds:
        row.facts = " · ".join(filter(None, (duration(max(0.001, round(result.seconds, 3))), row.facts)))
    return row


def _images(content: Content) -> list[str]:
    return [block.url for block in content if isinstance(block, Image) and block.media_type in _PICTURES]


def _prose(text: str) -> list[Any]:
    """Markdown drops a table's surplus cells and what is nested very deep. Then the text shows as it is."""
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
            stack[-1].append(element := [token.tag, *start])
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
