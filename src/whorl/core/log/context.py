"""What the model sees, computed from the current branch of the log."""

import json
from bisect import bisect_left
from typing import Any, cast

from msgspec import Struct
from msgspec.structs import replace

from whorl.core.log.entries import (
    CellResult,
    Compacted,
    Entry,
    Forked,
    Halt,
    Hidden,
    Input,
    Masked,
    ModelChosen,
    Notice,
    Omission,
    OutputsReplaced,
    Preamble,
    Reply,
    Rewound,
    Trial,
)
from whorl.core.log.fold import Fold
from whorl.core.messages import (
    AssistantMessage,
    Content,
    Image,
    Message,
    Reasoning,
    Text,
    Thinking,
    ToolResult,
    UserMessage,
)

REFUSED = "Left out, because the provider refused it"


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
    trial: Omission | None = None
    """What the next request leaves out on trial. The other fields take it in once the model has replied."""
    refused: list[int] = []
    """The entries whose content a provider refused."""
    refused_thinking: list[str] = []
    """The levels that were refused, each as `provider/id:level`."""
    compat: dict[str, dict[str, Any]] = {}
    """For each model that has refused a parameter, the `compat` that does without it."""

    @property
    def messages(self) -> tuple[Message, ...]:
        items = self._items_without(self.trial) if self.trial else self.items
        return tuple([item.message for item in items])

    @property
    def accepted_thinking(self) -> Thinking | None:
        """The thinking level, unless the model has refused it."""
        is_refused = f"{self.model}:{self.thinking}" in self.refused_thinking
        return None if is_refused else cast(Thinking | None, self.thinking)

    @property
    def thinking_to_send(self) -> Thinking | None:
        return None if self.trial and self.trial.thinking else self.accepted_thinking

    def compat_for(self, model: str) -> dict[str, Any]:
        """Return what overrides a model's `compat` in the next request."""
        on_trial = self.trial.compat if self.trial and model == self.model else {}
        return self.compat.get(model, {}) | on_trial

    def position(self, entry: int) -> int:
        """Return the index under which the model finds an entry in `history`."""
        return bisect_left(self.past, entry)

    def apply(self, entry: Entry) -> None:
        match entry:
            case ModelChosen():
                self.model = entry.model
                self.thinking = entry.thinking
                self.trial = None
            case Trial():
                self.trial = entry.omission
            case Halt() | Rewound() | Forked():
                self.trial = None
            case Reply() if self.trial:
                self._keep_out(self.trial)
                self.trial = None
            case Preamble():
                self.preamble = entry.text
            case OutputsReplaced():
                self._replace_outputs(set(entry.entries))
            case Hidden():
                self._hide(set(entry.entries))
            case Masked():
                self.preamble = entry.preamble or self.preamble
                self.items = _replaced(self.items, entry.messages, entry.preamble is not None)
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
        pointers = {
            item.entry: _pointer(item.message, "Hidden", self.position(item.entry)) for item in hidden
        }
        self.items = _replaced(self.items, pointers)

    def _replace_outputs(self, entries: set[int]) -> None:
        old = (item for item in self.items if item.entry in entries and item.entry not in self.refused)
        pointers = {item.entry: _output_pointer(item.message, self.position(item.entry)) for item in old}
        self.items = _replaced(self.items, pointers)

    def _keep_out(self, omission: Omission) -> None:
        self.items = self._items_without(omission)
        self.refused += omission.messages
        if omission.thinking:
            self.refused_thinking.append(f"{self.model}:{self.thinking}")
        if self.model:
            self.compat[self.model] = self.compat_for(self.model)

    def _items_without(self, omission: Omission) -> list[Item]:
        """Return the items, with a note to the model in the place of each thing that is left out."""
        changed: dict[int, Message] = {}
        for item in self.items:
            message = item.message
            if item.entry in omission.messages:
                changed[item.entry] = _pointer(message, REFUSED, self.position(item.entry))
            elif item.entry in omission.images:
                note = Text(f"[An image was here. {REFUSED}.]")
                content = tuple(note if isinstance(block, Image) else block for block in message.content)
                changed[item.entry] = replace(message, content=content)
        return _replaced(self.items, changed, omission.reasoning)


def _replaced(items: list[Item], messages: dict[int, Message], is_start_changed: bool = False) -> list[Item]:
    """Return the items with some messages replaced, and with no reasoning from the first change on."""
    changed = is_start_changed
    result = []
    for item in items:
        if item.entry in messages:
            changed = True
            item = replace(item, message=messages[item.entry])
        result.append(_without_reasoning(item) if changed else item)
    return result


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


def _pointer(message: Message, why: str, position: int) -> Message:
    """Return a message that only says where in `history` the original is."""
    note = f"{why}: history[{position}]"
    if isinstance(message, AssistantMessage) and message.calls:
        arguments = json.dumps({"code": f"# {note}"})
        return replace(message, content=tuple(replace(call, arguments=arguments) for call in message.calls))
    return replace(message, content=(Text(f"[{note}]"),))


def _output_pointer(result: Message, position: int) -> Message:
    """Return a result that has, in the place of its output and images, the code that shows them again."""
    if any(isinstance(block, Image) for block in result.content):
        note = f"[Old output with images. To see it again: history[{position}].show()]"
    else:
        note = f"[Old output. To see it again: print(history[{position}].text)]"
    asides = (block for block in result.content[1:] if isinstance(block, Text))
    return replace(result, content=(Text(note), *asides))
