"""A reply while it streams in. Every adapter writes into one, so that all replies end the same way."""

import json
import os
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Literal

from whorl.core.events import Delta, Emit
from whorl.core.messages import AssistantMessage, Block, Fault, Reasoning, Stop, Text, ToolCall, Usage
from whorl.core.text import clip, encodable
from whorl.models.provider_errors import ProviderFault
from whorl.models.repetition import RepetitionDetector

Kind = Literal["text", "reasoning", "arguments"]

_MOST_IDENTICAL_CALLS = 32
_MOST_PARTS = 10_000
_MOST_CHARACTERS = 16_000_000
UNFINISHED = Fault("incomplete", "The reply ended before the model had finished.")


@dataclass
class Part:
    """One block of a reply. A call is a part of the kind "arguments", and only it has an id and a name."""

    kind: Kind
    emit: Emit
    grow: Callable[[int], None]
    id: str = ""
    name: str = ""
    replay: dict[str, Any] = field(default_factory=dict)
    pieces: list[str] = field(default_factory=list)
    _half_pair: str = ""
    _repetitions: RepetitionDetector = field(default_factory=RepetitionDetector)

    def add(self, piece: str | None) -> None:
        """Append a piece of text. Raises `ProviderFault` if the part loops, or the reply is too long."""
        if not piece:
            return
        # Servers that count in UTF-16 can split one character between two deltas.
        piece = self._half_pair + piece
        self._half_pair = piece[-1] if "\ud800" <= piece[-1] <= "\udbff" else ""
        if piece := encodable(piece.removesuffix(self._half_pair)):
            self.grow(len(piece))
            self.pieces.append(piece)
            self.emit(Delta(self.kind, piece))
            if phrase := self._repetitions.feed(piece):
                raise _stuck(repr(clip(phrase, 60)))

    def add_arguments(self, piece: str | None) -> None:
        """Append a piece of a call's arguments. From some servers, each piece repeats all those before it."""
        if piece and piece.startswith("{") and self.pieces:
            so_far = "".join(self.pieces)
            # Some also close the string and the object each time.
            repeated = so_far if piece.startswith(so_far) else so_far.rstrip('"} ')
            if piece.startswith(repeated):
                self.pieces = [repeated]
                self._half_pair = ""
                piece = piece[len(repeated) :]
        self.add(piece)

    def complete(self, whole: str | None) -> None:
        """Take the part's final text, of which the deltas may have brought all, some or none."""
        whole = encodable(whole or "")
        streamed = "".join(self.pieces)
        if whole and whole.startswith(streamed):
            self._half_pair = ""
            self.add(whole[len(streamed) :])


class PartialReply:
    """The blocks, token counts and ending of a reply, as far as they have arrived."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._by_key: dict[Hashable, Part] = {}
        self._last_call: Part | None = None
        self._calls: Counter[str] = Counter()
        self._length = 0
        self.parts: list[Part] = []
        self.usage = Usage()
        self.cost: float | None = None
        """USD, if the provider said."""
        self.ending: Stop | Fault | None = None
        """None until the provider says that the reply is over."""
        self.version = ""

    def note_version(self, event: dict[str, Any]) -> None:
        """Record the provider's name for the model that answers, if the event gives it."""
        body = event.get("message") or event.get("response") or event
        if not self.version and isinstance(body, dict):
            name = body.get("model") or body.get("modelVersion")
            self.version = encodable(name[:200]) if isinstance(name, str) else ""

    def open(self, key: Hashable, kind: Kind) -> Part:
        """Start a new part, which takes over `key` from any earlier one."""
        if len(self.parts) == _MOST_PARTS:
            raise _endless(f"{_MOST_PARTS:,} blocks")
        self._by_key[key] = part = Part(kind, self._emit, self.grow)
        self.parts.append(part)
        if kind == "arguments":
            self._count_last_call()
            self._last_call = part
        return part

    def grow(self, characters: int) -> None:
        """Count more characters toward the limit on a reply's length."""
        self._length += characters
        if self._length > _MOST_CHARACTERS:
            raise _endless(f"{_MOST_CHARACTERS:,} characters")

    def _count_last_call(self) -> None:
        if arguments := "".join(self._last_call.pieces if self._last_call else ()):
            self._calls[arguments] += 1
            if self._calls[arguments] >= _MOST_IDENTICAL_CALLS:
                raise _stuck(f"the call {clip(arguments, 60)!r}")

    def find(self, key: Hashable) -> Part | None:
        return self._by_key.get(key)

    def part(self, key: Hashable, kind: Kind) -> Part:
        """Return the part that `key` stands for, opening it if need be."""
        part = self.find(key)
        return part if part and part.kind == kind else self.open(key, kind)

    def end(self, ending: Stop | Fault) -> None:
        """Record how the reply ended. A worse ending is kept, since some gateways always add a plain stop."""
        is_worse = isinstance(ending, Fault) or (self.ending, ending) == ("tool", "length")
        if self.ending in (None, "stop") or is_worse:
            self.ending = ending

    def outcome(self, model: str, fault: Fault | None) -> tuple[AssistantMessage, Fault | None]:
        """Return the message that has arrived so far, and a fault unless it is a whole reply."""
        call_ids: set[str] = set()
        blocks = tuple(filter(None, (_block(part, call_ids) for part in self.parts)))
        ending = fault or self.ending or UNFINISHED
        if isinstance(ending, Fault):
            return AssistantMessage(blocks, model), ending
        stop: Stop = "tool" if call_ids and ending != "length" else ending
        return AssistantMessage(blocks, model, stop), None


def _stuck(what: str) -> ProviderFault:
    message = f"The model got stuck repeating {what}, so its reply was stopped."
    return ProviderFault(Fault("repetition", message))


def _endless(limit: str) -> ProviderFault:
    return ProviderFault(Fault("repetition", f"The reply went past {limit}, so it was stopped."))


def _block(part: Part, ids: set[str]) -> Block | None:
    text = "".join(part.pieces)
    replay = None
    if part.replay:  # as the log will give it back
        replay = json.loads(
            encodable(json.dumps(part.replay, ensure_ascii=False)), parse_constant=lambda _: None
        )
    if part.kind == "text":
        return Text(text, replay) if text else None
    if part.kind == "reasoning":
        return Reasoning(text, replay) if text or replay else None
    call_id = encodable(str(part.id))
    if not call_id or call_id in ids:
        call_id = f"call_{os.urandom(12).hex()}"
    ids.add(call_id)
    return ToolCall(call_id, encodable(str(part.name)), text, replay)
