"""Translating the lines of a pi session into Whorl's entries, with the same tree and the same contexts."""

import base64
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from whorl.core.errors import UsageError
from whorl.core.images import image_block
from whorl.core.log.context import message_of
from whorl.core.log.entries import (
    CellResult,
    Compacted,
    Entry,
    Failure,
    Input,
    Notice,
    Reply,
    Rewound,
    ShellRan,
)
from whorl.core.messages import (
    AssistantMessage,
    Block,
    Content,
    Fault,
    Image,
    Reasoning,
    Stop,
    Text,
    ToolCall,
    Usage,
    text_of,
)
from whorl.core.text import as_shown
from whorl.features.exchange import pi

_INTERRUPTED = 130


@dataclass
class Translation:
    """The entries and settings of a session, as far as its lines have been taken."""

    time: float
    entries: list[Entry] = field(default_factory=list)
    """The entry with id n is at index n - 1."""
    skipped: dict[str, list[int]] = field(default_factory=dict)
    """Line numbers, by what was skipped."""
    labels: dict[int, str] = field(default_factory=dict)
    name: str = ""
    model: tuple[str, str] | None = None
    thinking: str | None = None
    _head: int = 0
    _line_number: int = 0
    _spans: dict[str, tuple[int, int]] = field(default_factory=dict)
    """For each line's id: the first entry that it could have become, and the head after it."""
    _kept_from: dict[int, int] = field(default_factory=dict)
    """For each compaction, the entry from which the context is kept."""

    def take(self, line: pi.Line) -> None:
        self._line_number = line.number
        self.time = line.time or self.time
        if line.id in self._spans:
            self._skip("an entry with the id of an earlier one")
            return
        old_head = self._head
        first = len(self.entries) + 1
        self._head = 0 if line.parent is None else self._spans.get(line.parent, (0, old_head))[1]
        self.append(*self._entries(line.body))
        if line.id:
            self._spans[line.id] = first, self._head
        if isinstance(line.body, pi.Skipped) and line.time is None:  # damage must not choose the branch
            self._head = old_head

    def append(self, *entries: Entry) -> None:
        if entries and self._head != len(self.entries):
            entries = (Rewound(len(self.entries)), *entries)
        for entry in entries:
            number = len(self.entries) + 1
            self.entries.append(replace(entry, id=number, parent=self._head, time=self.time))
            self._head = number

    def _entries(self, body: object) -> Iterator[Entry]:
        match body:
            case pi.User():
                yield Input(self._content(body.content) or (Text(""),))
            case pi.Assistant():
                self.model = body.provider, body.model
                yield _reply(body)
            case pi.ToolResult():
                content = self._content(body.content)
                shown = tuple(
                    Text(as_shown(part.text)) if isinstance(part, Text) else part for part in content
                )
                yield CellResult(body.tool_call_id, shown, "error" if body.is_error else "ok", _seconds(body))
            case pi.Bash(exclude_from_context=True):
                self._skip("a `!!` command, which the model must not see")
            case pi.Bash():
                output = as_shown(body.output)
                code = body.exit_code or (_INTERRUPTED if body.cancelled else 0)
                yield ShellRan(body.command, output, code)
                yield Notice("shell", f"The user ran `{body.command}` (exit code {code}):\n{output}")
            case pi.Custom():
                content = (Text(f"{body.custom_type or 'message'}:"), *self._content(body.content))
                has_image = any(isinstance(part, Image) for part in content)
                yield Input(content, "extension") if has_image else Notice("extension", text_of(content))
            case pi.BranchSummary() if body.summary:
                yield Notice("tree", f"Notes on the branch that the user left:\n{body.summary}")
            case pi.Compaction():
                yield self._compaction(body)
            case pi.ModelChange():
                self.model = body.provider, body.model_id
            case pi.ThinkingChange():
                self.thinking = body.thinking_level
            case pi.Label() if body.target_id in self._spans:
                self.labels[self._spans[body.target_id][1]] = body.label
            case pi.Label():
                self._skip("a label for an entry that is not there")
            case pi.Info():
                self.name = body.name
            case pi.Skipped():
                self._skip(body.reason)

    def _compaction(self, body: pi.Compaction) -> Compacted:
        """Translate a compaction. pi names the first entry kept, Whorl the last in context that is not."""
        following = len(self.entries) + 1
        first = self._spans.get(body.first_kept_entry_id, (following, 0))[0]
        earlier = 0
        at = self._head
        while at:
            entry = self.entries[at - 1]
            if isinstance(entry, Compacted):
                earlier = earlier or at
            elif at < first and message_of(entry):
                break
            at = entry.parent
        floor = self._kept_from.get(earlier, 0)
        own_id = following if self._head == len(self.entries) else following + 1  # after a `Rewound`
        self._kept_from[own_id] = max(first, floor)
        return Compacted(body.summary, earlier if at < floor else at)

    def _content(self, content: pi.Content) -> Content:
        if isinstance(content, str):
            return (Text(content),)
        return tuple(Text(part.text) if isinstance(part, pi.Text) else self._image(part) for part in content)

    def _image(self, image: pi.Image) -> Image | Text:
        try:
            return image_block(base64.b64decode(image.data), "It")
        except (ValueError, UsageError):
            self._skip("only an image, which cannot be read")
            return Text("[An image was here. It could not be read.]")

    def _skip(self, what: str) -> None:
        self.skipped.setdefault(what, []).append(self._line_number)


def _reply(body: pi.Assistant) -> Reply | Failure:
    used = body.usage or pi.Usage()
    usage = Usage(used.input or 0, used.output or 0, used.cache_read or 0, used.cache_write or 0)
    # Prime Agent adds sub-agents' tokens to the parts, which then do not measure the context.
    usage = replace(usage, estimated=usage.total > (used.total_tokens or usage.total))
    model = "/".join(filter(None, (body.provider, body.model)))
    cost = used.cost.total if used.cost else None
    said = (pi.Text(body.content),) if isinstance(body.content, str) else body.content
    blocks = tuple(map(_block, said))
    if body.stop_reason in ("error", "aborted"):
        told = "\n\n".join(filter(None, (body.error_message or "The reply broke off.", text_of(blocks))))
        fault = Fault("cancelled" if body.stop_reason == "aborted" else "incomplete", told)
        return Failure(fault, model=model, usage=usage, cost=cost)
    stop: Stop = "tool" if any(isinstance(block, ToolCall) for block in blocks) else "stop"
    if body.stop_reason == "length":
        stop = "length"
    # With no author, its reasoning goes back to no model: that was signed under another system prompt.
    return Reply(AssistantMessage(blocks, "", stop), model=model, usage=usage, cost=cost)


def _block(block: pi.Text | pi.Thinking | pi.ToolCall) -> Block:
    match block:
        case pi.Text():
            return Text(block.text)
        case pi.Thinking():
            return Reasoning(block.thinking)
        case pi.ToolCall(arguments=str()):
            return ToolCall(block.id, block.name, block.arguments)
    return ToolCall(block.id, block.name, json.dumps(block.arguments or {}, ensure_ascii=False))


def _seconds(body: pi.ToolResult) -> float:
    match body.details:
        case {"durationMs": taken} if re.fullmatch(r"\d{1,12}(\.\d+)?", str(taken)):
            return float(taken) / 1000
    return 0.0
