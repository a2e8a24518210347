"""What the model sees, computed from the current branch of the log."""

import json
from bisect import bisect_left

from msgspec import Struct
from msgspec.structs import replace

from whorl.core.log.entries import (
    CellResult,
    Compacted,
    Entry,
    Hidden,
    Input,
    Masked,
    ModelChosen,
    Notice,
    Preamble,
    Reply,
)
from whorl.core.log.fold import Fold
from whorl.core.messages import AssistantMessage, Content, Message, Reasoning, Text, ToolResult, UserMessage


class Item(Struct, frozen=True, array_like=True):
    """A message in the context, with the id of the entry that it comes from."""

    entry: int
    message: Message
    is_request: bool = False
    """Whether the user wrote it."""


class Context(Fold):
    """The model, system prompt and messages for the next request."""

    model: str | None = None
    thinking: str | None = None
    preamble: str | None = None
    items: list[Item] = []
    past: list[int] = []
    """Every entry that has ever been an item. `history[i]` is the entry `past[i]`."""

    @property
    def messages(self) -> tuple[Message, ...]:
        return tuple([item.message for item in self.items])

    def position(self, entry: int) -> int:
        """Return the index under which the model finds an entry in `history`."""
        return bisect_left(self.past, entry)

    def apply(self, entry: Entry) -> None:
        match entry:
            case ModelChosen():
                self.model = entry.model
                self.thinking = entry.thinking
            case Preamble():
                self.preamble = entry.text
            case Hidden():
                self._hide(set(entry.entries))
            case Masked():
                self.preamble = entry.preamble or self.preamble
                self._replace(entry.messages, is_start_changed=entry.preamble is not None)
        if message := message_of(entry):
            item = Item(entry.id, message, isinstance(entry, Input) and entry.source == "user")
            self.past.append(entry.id)
            if isinstance(entry, Compacted):
                self._compact(entry, item)
            else:
                self.items.append(item)

    def _compact(self, entry: Compacted, summary: Item) -> None:
        # By place and not by id, because an earlier summary has a later id than what it kept.
        cut = next((at + 1 for at, item in enumerate(self.items) if item.entry == entry.through), 0)
        requests = [item for item in self.items[:cut] if item.entry in entry.requests]
        self.items = [*requests, summary, *map(_without_reasoning, self.items[cut:])]

    def _hide(self, entries: set[int]) -> None:
        hidden = (item for item in self.items if item.entry in entries)
        self._replace({item.entry: _pointer(item.message, self.position(item.entry)) for item in hidden})

    def _replace(self, messages: dict[int, Message], is_start_changed: bool = False) -> None:
        changed = is_start_changed
        for at, item in enumerate(self.items):
            if item.entry in messages:
                changed = True
                item = replace(item, message=messages[item.entry])
            self.items[at] = _without_reasoning(item) if changed else item


def message_of(entry: Entry) -> Message | None:
    """Return the message that the model sees for an entry, if it sees one."""
    match entry:
        case Input(source="user"):
            return UserMessage(entry.content)
        case Input():
            return UserMessage(_labelled(entry.source, entry.content))
        case Notice():
            return UserMessage(_labelled(entry.source, (Text(entry.text),)))
        case Compacted():
            return UserMessage(_labelled("compaction", (Text(f"{entry.summary}\n\n{entry.state}".strip()),)))
        case Reply():
            return entry.message
        case CellResult():
            return ToolResult(entry.call_id, entry.for_model, entry.status != "ok", entry.is_silent)
    return None


def _labelled(source: str, content: Content) -> Content:
    """Mark words that are not the user's, so that the model does not give them the user's authority."""
    text = "\n".join(block.text for block in content if isinstance(block, Text))
    text = text.replace("</notice>", "<\\/notice>")
    images = (block for block in content if not isinstance(block, Text))
    return (Text(f'<notice from="{source}">\n{text}\n</notice>'), *images)


def _without_reasoning(item: Item) -> Item:
    """Drop an item's reasoning, which providers refuse once the history before it has changed."""
    message = item.message
    if not isinstance(message, AssistantMessage):
        return item
    blocks = (replace(block, replay=None) for block in message.content if not isinstance(block, Reasoning))
    return replace(item, message=replace(message, content=tuple(blocks)))


def _pointer(message: Message, position: int) -> Message:
    """Return a message that only says where in `history` the original is."""
    note = f"Hidden: history[{position}]"
    if isinstance(message, AssistantMessage) and message.calls:
        arguments = json.dumps({"code": f"# {note}"})
        return replace(message, content=tuple(replace(call, arguments=arguments) for call in message.calls))
    return replace(message, content=(Text(f"[{note}]"),))
