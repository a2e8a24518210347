"""From a log's entries, and the events between them, to an editor's updates."""

import json
import re
from collections.abc import Iterator
from typing import Any

from acp import schema

from whorl.core.secrets.marker import MARKER
from whorl.core.text import clip, plain

Entry = dict[str, Any]
Update = Any

_LIVE_OUTPUT = 8000
_CHUNKS: dict[str, Any] = {"text": schema.AgentMessageChunk, "reasoning": schema.AgentThoughtChunk}


class Updates:
    def __init__(self) -> None:
        self.own: set[str] = set()
        """The keys of the messages that the editor sent, and so shows already."""
        self._streamed: dict[str, str] = {}
        self._cells: dict[str, tuple[str, str]] = {}
        """By call, the editor's id and the code of each that has no result yet."""
        self._running: tuple[str, str] | None = None
        self._output = self._note = ""
        self._is_in_text = False
        """The editor would join more text to the last."""

    def note(self, text: str) -> Iterator[Update]:
        """Words of Whorl's own. Much that the log records is also a status line, and should show once."""
        if (text := text.strip()) and text not in self._note:
            self._note = text
            yield self._chunk("text", f"{text}\n\n", is_new=True)
            self._is_in_text = False

    def output(self, text: str) -> Iterator[Update]:
        """Of a command."""
        self._note = ""
        return self.note(_fenced(text) if "\n" in text.strip() else text)

    def stream(self, kind: str, text: str) -> Iterator[Update]:
        if kind == "output":
            self._output = (self._output + text)[-_LIVE_OUTPUT:]
        elif kind in _CHUNKS:
            yield self._chunk(kind, text, is_new=kind not in self._streamed)
            self._streamed[kind] = self._streamed.get(kind, "") + text

    def progress(self) -> Iterator[Update]:
        """The running cell's output so far."""
        if self._running and self._output:
            name, code = self._running
            content: list[Any] = [_shown(code, "python"), _shown(plain(self._output))]
            yield schema.ToolCallProgress(tool_call_id=name, content=content)

    def of(self, entry: Entry) -> Iterator[Update]:
        match entry:
            case {"type": "input", "content": content} if entry.get("source", "user") == "user":
                self._is_in_text, self._note = False, ""
                if entry.get("key") not in self.own:
                    yield from (schema.UserMessageChunk(content=_typed(each)) for each in content)
            case {"type": "reply", "message": {"content": content}}:
                yield from self._reply(entry["id"], content)
            case {"type": "failure"}:
                if self._streamed.pop("text", None) and entry["fault"]["kind"] != "cancelled":
                    yield from self.note("(This reply broke off.)")
                self._streamed = {}
            case {"type": "cell_started", "call_id": call} if call in self._cells:
                self._running, self._output = self._cells[call], ""
                yield schema.ToolCallProgress(tool_call_id=self._running[0], status="in_progress")
            case {"type": "cell_result", "call_id": call, "content": content} if call in self._cells:
                (name, code), self._running = self._cells.pop(call), None
                yield schema.ToolCallProgress(
                    tool_call_id=name,
                    status="completed" if entry.get("status", "ok") == "ok" else "failed",
                    content=[_shown(code, "python"), *map(_result, content)],
                )
            case {"type": "file_edited", "path": path, "diff": diff}:
                self._is_in_text = False
                yield _edit(str(entry["id"]), path, diff)
            case {"type": "named", "name": name}:
                yield schema.SessionInfoUpdate(title=name)
            case {"type": "compacted"}:
                yield from self.note("Compacted the context.")
            case {"type": "gate", "command": command, "verdict": verdict}:
                yield from self.note(f"The gate `{command}` {verdict}.")
            case {"type": "halt", "reason": "limit", "text": text} | {"type": "retry", "reason": text}:
                yield from self.note(text)

    def _reply(self, number: int, content: list[Entry]) -> Iterator[Update]:
        """The entry has it all, since a client that is behind or comes late misses deltas."""
        streamed, self._streamed = self._streamed, {}
        for kind in ("reasoning", "text"):
            whole = "".join(each["text"] for each in content if each["type"] == kind)
            if whole.startswith(sent := streamed.get(kind, "")):
                if (rest := whole[len(sent) :]).strip():
                    yield self._chunk(kind, rest, is_new=not sent)
            elif not _is_within(whole, sent):
                yield self._chunk(kind, whole, is_new=True)
        for place, call in enumerate(each for each in content if each["type"] == "call"):
            code, self._is_in_text = _code(call["arguments"]), False
            self._cells[call["id"]] = (name := f"{number}.{place}", code)  # some providers repeat their ids
            yield schema.ToolCallStart(
                tool_call_id=name,
                title=clip(code.strip().partition("\n")[0], 100) or "Python",
                kind="execute",
                status="pending",
                content=[_shown(code, "python")],
                raw_input={"code": code},
            )

    def _chunk(self, kind: str, text: str, is_new: bool) -> Update:
        gap = "\n\n" * (is_new and kind == "text" and self._is_in_text)
        self._is_in_text = kind == "text"
        return _CHUNKS[kind](content=schema.TextContentBlock(text=gap + text))


def _is_within(whole: str, sent: str) -> bool:
    """A fenced model's code is streamed as text, and a key is redacted only in the entry."""
    return all("".join(part.split()) in "".join(sent.split()) for part in whole.split(MARKER))


def _code(arguments: str) -> str:
    try:
        return str(json.loads(arguments)["code"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return arguments


def _fenced(text: str, language: str = "") -> str:
    """Editors read text as Markdown."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _shown(text: str, language: str = "") -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=schema.TextContentBlock(text=_fenced(text, language)))


def _result(block: Entry) -> schema.ContentToolCallContent:
    return _shown(block["text"]) if "text" in block else schema.ContentToolCallContent(content=_typed(block))


def _typed(block: Entry) -> schema.TextContentBlock | schema.ImageContentBlock:
    if "text" not in block:
        return schema.ImageContentBlock(data=block["data"], mime_type=block["media_type"])
    attached = re.fullmatch(r'<file name="(.*)">\n(?s:.*)\n</file>\n', block["text"])
    return schema.TextContentBlock(text=f"@{attached[1]}\n" if attached else block["text"])


def _edit(name: str, path: str, diff: str) -> schema.ToolCallStart:
    """The log has a unified diff, and an editor wants each hunk's text before and after."""
    _, *parts = re.split(r"(?m)^@@ -\d+(?:,\d+)? \+(\d+).*\n?", diff)

    def side(hunk: str, sign: str) -> str:
        return "\n".join(row[1:] for row in hunk.split("\n") if row.startswith((" ", sign)))

    return schema.ToolCallStart(
        tool_call_id=name,
        title=f"Edit {path.rpartition('/')[2]}",
        kind="edit",
        status="completed",
        locations=[schema.ToolCallLocation(path=path, line=int(parts[0]) if parts else None)],
        content=[
            schema.FileEditToolCallContent(path=path, old_text=side(hunk, "-"), new_text=side(hunk, "+"))
            for hunk in parts[1::2]
        ],
    )
