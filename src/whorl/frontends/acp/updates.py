"""Drawing items as an editor's updates."""

import re
from collections.abc import Iterator
from typing import Any

from acp import schema

from whorl.client import items
from whorl.core.secrets.marker import MARKER
from whorl.core.text import as_shown, clip

Update = Any
Part = items.Text | items.File | items.Image

_LIVE_OUTPUT = 8000
_CHUNKS: dict[str, Any] = {"text": schema.AgentMessageChunk, "reasoning": schema.AgentThoughtChunk}


class Updates:
    """A translator of items into updates, which remembers what the editor has been sent."""

    def __init__(self) -> None:
        self.own: set[str] = set()
        """The keys of the messages that the editor sent, and so shows already."""
        self._streamed: dict[str, str] = {}
        self._cells: dict[str, tuple[str, str]] = {}
        """By call, the editor's id and the code of each that has no result yet."""
        self._running: tuple[str, str] | None = None
        self._output = ""
        self._is_in_text = False
        """The editor would join more text to the last."""

    def note(self, text: str) -> Iterator[Update]:
        """Show words of Whorl's own, as a paragraph."""
        if text := text.strip():
            yield self._chunk("text", f"{text}\n\n", is_new=True)
            self._is_in_text = False

    def output(self, text: str) -> Iterator[Update]:
        """Show the output of a command."""
        return self.note(_fenced(text) if "\n" in text.strip() else text)

    def stream(self, kind: str, text: str) -> Iterator[Update]:
        if kind == "output":
            self._output = (self._output + text)[-_LIVE_OUTPUT:]
        elif kind in _CHUNKS:
            yield self._chunk(kind, text, is_new=kind not in self._streamed)
            self._streamed[kind] = self._streamed.get(kind, "") + text

    def progress(self) -> Iterator[Update]:
        """Show the running cell's output so far."""
        if self._running and self._output:
            name, code = self._running
            content: list[Any] = [_shown(code, "python"), _shown(as_shown(self._output))]
            yield schema.ToolCallProgress(tool_call_id=name, content=content)

    def of(self, logged: items.Logged) -> Iterator[Update]:
        item = logged.item
        match item:
            case items.Message():
                self._is_in_text = False
                if item.key not in self.own:
                    yield from (schema.UserMessageChunk(content=_content(part)) for part in item.parts)
            case items.Reply():
                yield from self._reply(logged.id, item)
            case items.Failure():
                if self._streamed.get("text") and item.kind != "cancelled":
                    yield from self.note("(This reply broke off.)")
                self._streamed = {}
            case items.CellStart() if item.call in self._cells:
                self._running = self._cells[item.call]
                self._output = ""
                yield schema.ToolCallProgress(tool_call_id=self._running[0], status="in_progress")
            case items.CellResult() if item.call in self._cells:
                name, code = self._cells.pop(item.call)
                self._running = None
                yield schema.ToolCallProgress(
                    tool_call_id=name,
                    status="completed" if item.status == "ok" else "failed",
                    content=[_shown(code, "python"), *map(_result, item.parts)],
                )
            case items.Edit():
                self._is_in_text = False
                yield _edit(str(logged.id), item.path, item.diff, item.note)
            case items.Title():
                yield schema.SessionInfoUpdate(title=item.name)
            case items.Event():
                yield from self.note(item.line)
            case items.Halt(reason="limit"):
                yield from self.note(item.text)

    def _reply(self, number: int, reply: items.Reply) -> Iterator[Update]:
        """Send what the deltas left out: a client that is behind or comes late misses them."""
        for kind in (items.Reasoning, items.Text):
            whole = "".join(part.text for part in reply.parts if isinstance(part, kind))
            sent = self._streamed.pop(kind.tag, "")
            if whole.startswith(sent):
                rest = whole.removeprefix(sent)
                if rest.strip():
                    yield self._chunk(kind.tag, rest, is_new=not sent)
            elif not _is_within(whole, sent):
                yield self._chunk(kind.tag, whole, is_new=True)
        cells = [part for part in reply.parts if isinstance(part, items.Cell)]
        for place, cell in enumerate(cells):
            name = f"{number}.{place}"  # some providers repeat their ids
            self._cells[cell.call] = (name, cell.code)
            self._is_in_text = False
            yield schema.ToolCallStart(
                tool_call_id=name,
                title=clip(cell.code.strip().partition("\n")[0], 100) or "Python",
                kind="execute",
                status="pending",
                content=[_shown(cell.code, "python")],
                raw_input={"code": cell.code},
            )

    def _chunk(self, kind: str, text: str, is_new: bool) -> Update:
        gap = "\n\n" if is_new and kind == "text" and self._is_in_text else ""
        self._is_in_text = kind == "text"
        return _CHUNKS[kind](content=schema.TextContentBlock(text=gap + text))


def _is_within(whole: str, sent: str) -> bool:
    """Return whether a reply's text was streamed, perhaps amid fenced code or with keys not yet redacted."""
    return all("".join(part.split()) in "".join(sent.split()) for part in whole.split(MARKER))


def _fenced(text: str, language: str = "") -> str:
    """Put text in a code fence, since editors read it as Markdown."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _shown(text: str, language: str = "") -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=schema.TextContentBlock(text=_fenced(text, language)))


def _result(part: Part) -> schema.ContentToolCallContent:
    if isinstance(part, items.Image):
        return schema.ContentToolCallContent(content=_content(part))
    return _shown(part.text)


def _content(part: Part) -> schema.TextContentBlock | schema.ImageContentBlock:
    match part:
        case items.Image():
            return schema.ImageContentBlock(data=part.data, mime_type=part.media_type)
        case items.File():
            return schema.TextContentBlock(text=f"@{part.name}\n")
        case items.Text():
            return schema.TextContentBlock(text=part.text)


def _edit(name: str, path: str, diff: str, note: str) -> schema.ToolCallStart:
    """Turn a unified diff into what an editor wants: each hunk's text before and after."""
    _, *parts = re.split(r"(?m)^@@ -\d+(?:,\d+)? \+(\d+).*\n?", diff)

    def side(hunk: str, sign: str) -> str:
        return "".join(f"{row[1:]}\n" for row in hunk.split("\n") if row.startswith((" ", sign)))

    return schema.ToolCallStart(
        tool_call_id=name,
        title=f"Edit {path.rpartition('/')[2]}" + (f" ({note})" if note else ""),
        kind="edit",
        status="completed",
        locations=[schema.ToolCallLocation(path=path, line=int(parts[0]) if parts else None)],
        content=[
            schema.FileEditToolCallContent(path=path, old_text=side(hunk, "-"), new_text=side(hunk, "+"))
            for hunk in parts[1::2]
        ],
    )
