"""Turning entries into the items that front ends draw. Features describe theirs, and this does the rest."""

import json
import logging
from collections.abc import Sequence
from typing import Protocol

from whorl.client import items
from whorl.core.log import entries
from whorl.core.log.entries import Entry
from whorl.core.log.session_summary import Named
from whorl.core.messages import Attached, Block, Content, Image, Reasoning, Text, ToolCall, text_of
from whorl.core.text import encodable

_logger = logging.getLogger(__name__)


class DescribesEntries(Protocol):
    """The part of a feature's class that describes entries."""

    def item_for(self, entry: Entry) -> items.Item | None: ...


class Describer:
    """Makes the item of any entry. It needs only the features' classes, so the log need not be loaded."""

    def __init__(self, features: Sequence[DescribesEntries]) -> None:
        self._features = features

    def item_for(self, entry: Entry) -> items.Item | None:
        item = self._ask_features(entry)
        if isinstance(entry, entries.Input) and entry.source != "user":
            if not isinstance(item, items.Event):
                item = items.Event.of_text("note", text_of(entry.content), level="transcript")
            return items.Prompt(entry.source, _parts(entry.content), item)
        return item or _built_in_item(entry)

    def status_for(self, entry: Entry) -> str | None:
        """Return the status line that goes with an entry, if it has one."""
        item = self._ask_features(entry)
        if isinstance(item, items.Event) and item.level == "status":
            return item.text
        return None

    def _ask_features(self, entry: Entry) -> items.Item | None:
        for feature in self._features:
            try:
                if item := feature.item_for(entry):
                    return item
            except Exception:  # a plugin's fault must not keep a session from being shown
                _logger.exception("%r could not describe the entry %d", feature, entry.id)
        return None


def _built_in_item(entry: Entry) -> items.Item | None:
    """Return the item of an entry that belongs to no feature."""
    match entry:
        case entries.Input():
            return items.Message(_parts(entry.content), entry.key)
        case entries.Reply():
            return items.Reply([_reply_part(block) for block in entry.message.content], _usage(entry))
        case entries.Failure():
            return items.Failure(entry.fault.kind, entry.fault.message)
        case entries.CellStarted():
            return items.CellStart(entry.call_id)
        case entries.CellResult():
            parts = _parts(entry.content)
            return items.CellResult(entry.call_id, parts, entry.status, entry.seconds, entry.is_silent)
        case entries.Halt():
            return items.Halt(entry.reason, entry.text, entry.cause)
        case Named():
            return items.Title(entry.name)
        case entries.Notice():
            return items.Event("note", f"Notice: {entry.source}", entry.text, "record")
        case entries.Preamble():
            return items.Event("note", "System prompt", entry.text, "record")
        case entries.ModelChosen():
            name = f"{entry.model}:{entry.thinking}" if entry.thinking else entry.model
            return items.Event("note", "Model", name, "record")
    return None


def _parts(content: Content) -> list[items.Text | items.File | items.Image]:
    return [_part(block) for block in content]


def _part(block: Text | Image) -> items.Text | items.File | items.Image:
    match block:
        case Image():
            return items.Image(block.media_type, block.data)
        case Text(attached=Attached(kind="file" | "image" | "variable", label=label)):
            return items.File(label, block.text)
        case _:
            return items.Text(block.text)


def _reply_part(block: Block) -> items.Text | items.Reasoning | items.Cell:
    match block:
        case Text():
            return items.Text(block.text)
        case Reasoning():
            return items.Reasoning(block.text)
        case ToolCall():
            code, language = _code(block)
            return items.Cell(block.id, encodable(code), language, block.name)


def _code(call: ToolCall) -> tuple[str, str]:
    """Return a call's code and its language. An imported session has calls of other tools."""
    try:
        arguments = json.loads(call.arguments, strict=False)
    except (ValueError, RecursionError):
        return call.arguments, "json"
    match call.name, arguments:
        case _, {"code": str(code)}:
            return code, "bash" if code.lstrip().startswith("%%bash") else "python"
        case "bash", {"command": str(command)}:
            return command, "bash"
    try:
        return json.dumps(arguments, indent=2, ensure_ascii=False), "json"
    except RecursionError:
        return call.arguments, "json"


def _usage(reply: entries.Reply) -> str:
    price = f" · ${reply.cost:.4f}" if reply.cost else ""
    return f"{reply.model} · {reply.usage.prompt:,} in, {reply.usage.output:,} out{price}"
