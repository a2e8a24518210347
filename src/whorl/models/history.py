"""Repairing a history so that a provider accepts it, whatever happened in the session."""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from whorl.core.messages import (
    AssistantMessage,
    Block,
    Content,
    Image,
    Message,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)
from whorl.core.text import encodable
from whorl.models.spec import ModelSpec

_UNSEEN = Text("[An image was here. This model cannot see images.]")
_EMPTY = (Text("(empty)"),)
_NO_RESULT = (Text("This call has no recorded result."),)
_STRAY_RESULT = Text("Output of an earlier call:")
_IMAGES = Text("Images from the cell above:")
_MISSING_START = UserMessage((Text("(The start of this conversation is not shown.)"),))
_CONTINUE = UserMessage((Text("Continue."),))

_PORTABLE_ID = re.compile(r"[\w-]{1,40}", re.ASCII)
# Some models, such as Kimi with its `functions.name:0`, call badly once they see other ids than their own.
_OWN_ID = re.compile(r"[\w.:-]{1,64}", re.ASCII)
_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")
_NOT_IN_NAME = re.compile(r"[^\w-]", re.ASCII)
_OBJECT = msgspec.json.Decoder(dict)


def repair(messages: Sequence[Message], spec: ModelSpec) -> tuple[Message, ...]:
    """Return a history that the model accepts.

    It starts with the user and leaves the next word to the model. Each call has an id of its own and is
    followed at once by exactly one result. No text is blank. A longer history repairs to an extension of the
    shorter one, so that prompt caches and signatures hold.
    """
    return _Repair(spec).of(messages)


class RepairCache:
    """Does `repair` for one conversation, going through only the new messages while it just grows."""

    def __init__(self) -> None:
        self._last: _Repair | None = None

    def of(self, messages: Sequence[Message], spec: ModelSpec) -> tuple[Message, ...]:
        last, self._last = self._last, None  # a repair that fails halfway must not be reused
        if last is None or last.spec != spec or not last.is_extended_by(messages):
            last = _Repair(spec)
        repaired = last.of(messages)
        self._last = last
        return repaired


class _Repair:
    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self._ids = _CallIds(mistral=spec.compat.get("toolCallIdFormat") == "mistral")
        self._seen: tuple[Message, ...] = ()
        self._repaired: list[Message] = []
        """The repaired history up to the latest reply. The next three fields describe what follows it."""
        self._sent_as: dict[str, list[str]] = {}  # from a call's id in the log to those that it is sent with
        self._results: dict[str, ToolResult | None] = {}
        self._later_inputs: list[Message] = []

    def is_extended_by(self, messages: Sequence[Message]) -> bool:
        return tuple(messages[: len(self._seen)]) == self._seen

    def of(self, messages: Sequence[Message]) -> tuple[Message, ...]:
        for message in messages[len(self._seen) :]:
            if isinstance(message, AssistantMessage):
                self._add_reply(message)
                continue
            content = _visible(message.content, self.spec)
            if isinstance(message, UserMessage):
                self._later_inputs.append(UserMessage(content))
            elif unanswered := self._sent_as.get(message.call_id):
                id = unanswered.pop(0)
                self._results[id] = ToolResult(id, content, message.is_error, message.is_silent)
            else:
                self._later_inputs.append(UserMessage((_STRAY_RESULT, *content)))
        self._seen = tuple(messages)
        return (*self._repaired, *self._rest_of_turn())

    def _add_reply(self, message: AssistantMessage) -> None:
        own = message.model == self.spec.name
        is_verbatim = own and bool(self.spec.compat.get("verbatimReplies"))
        blocks = list(message.content) if is_verbatim else _sendable(message.content, own)
        if not blocks:
            return
        self._repaired += self._rest_of_turn()
        self._sent_as = {}
        self._results = {}
        self._later_inputs = []
        for at, block in enumerate(blocks):
            if isinstance(block, ToolCall):
                call = block if is_verbatim else _well_formed(block, self._ids.next(block.id, own))
                blocks[at] = call
                self._sent_as.setdefault(block.id, []).append(call.id)
                self._results[call.id] = None
        # Only Anthropic's protocol lets the model that paused go on without a word from the user.
        resumes = own and self.spec.api == "anthropic-messages"
        stop = "stop" if message.stop == "pause" and not resumes else message.stop
        self._repaired.append(AssistantMessage(tuple(blocks), message.model, stop))

    def _rest_of_turn(self) -> list[Message]:
        results = (result or ToolResult(id, _NO_RESULT, True) for id, result in self._results.items())
        if rest := [*results, *self._later_inputs]:
            return rest
        if not self._repaired:
            return [_MISSING_START]
        last = self._repaired[-1]
        return [] if isinstance(last, AssistantMessage) and last.stop == "pause" else [_CONTINUE]


def images_after_results(messages: Iterable[Message]) -> Iterator[Message]:
    """Repeat the images of results in a user message, for protocols whose results hold only text."""
    images: list[Image] = []
    for message in messages:
        if isinstance(message, ToolResult):
            images += [block for block in message.content if isinstance(block, Image)]
        elif images:
            yield UserMessage((_IMAGES, *images))
            images = []
        yield message
    if images:
        yield UserMessage((_IMAGES, *images))


class _CallIds:
    """Gives each call a unique id that the provider accepts. An id depends only on the earlier calls."""

    def __init__(self, mistral: bool) -> None:
        self._mistral = mistral
        self._taken: set[str] = set()

    def next(self, id: str, own: bool) -> str:
        usual_shape = _OWN_ID if own else _PORTABLE_ID
        shape = _MISTRAL_ID if self._mistral else usual_shape
        while id in self._taken or not shape.fullmatch(id):
            digest = hashlib.sha256(f"{len(self._taken)} {id}".encode()).hexdigest()
            id = digest[:9] if self._mistral else f"call_{digest[:24]}"
        self._taken.add(id)
        return id


def _sendable(content: tuple[Block, ...], replayed: bool) -> list[Block]:
    blocks = [block for block in content if not _is_blank(block)]
    if not replayed:
        return [replace(block, replay=None) for block in blocks if not isinstance(block, Reasoning)]
    # Reasoning that led to nothing was cut short, and providers refuse a reply that ends in it.
    while blocks and isinstance(blocks[-1], Reasoning):
        blocks.pop()
    return blocks


def _well_formed(call: ToolCall, id: str) -> ToolCall:
    name = _NOT_IN_NAME.sub("_", call.name)[:64] or "unnamed"
    return ToolCall(id, name, _as_object(call.arguments), call.replay, call.is_repeat)


def _as_object(arguments: str) -> str:
    with contextlib.suppress(ValueError, RecursionError):
        _OBJECT.decode(arguments)
        return arguments
    # A call with a raw line break in a string is run, so it should not read as if it had been refused.
    with contextlib.suppress(ValueError, RecursionError):
        value = json.loads(arguments, strict=False)
        if isinstance(value, dict):
            return encodable(json.dumps(value, ensure_ascii=False, allow_nan=False))
    return json.dumps({"invalid_json": arguments})


def _visible(content: Content, spec: ModelSpec) -> Content:
    blocks = (_UNSEEN if isinstance(block, Image) and not spec.sees else block for block in content)
    return tuple(block for block in blocks if not _is_blank(block)) or _EMPTY


def _is_blank(block: Block | Image) -> bool:
    return isinstance(block, Text) and (not block.text or block.text.isspace())
