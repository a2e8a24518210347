"""What a refused request might be refused for, as a list of omissions to try. The smallest come first."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from whorl.core.log.context import Context, Item
from whorl.core.log.entries import Omission
from whorl.core.messages import AssistantMessage, Fault, Image, ToolResult
from whorl.models.model import ADAPTERS
from whorl.models.request import Request
from whorl.models.spec import Access, ModelSpec

_PARTS = 3
"""Into how many parts a group of suspects is split, so that most of it can stay."""
_OPTIONAL_FIELDS: dict[str, dict[str, Any]] = {
    "stream_options": {"supportsUsageInStreaming": False},
    "max_completion_tokens": {"maxTokensField": "max_tokens"},
    "max_tokens": {"maxTokensField": "max_completion_tokens"},
    "max_output_tokens": {"supportsMaxOutputTokens": False},
    "prompt_cache": {"supportsPromptCacheKey": False},
    "session_id": {"cacheKeyField": None},
    r"\bttl\b": {"supportsLongCacheRetention": False},
    r"\bcustom": {"supportsFreeformTools": False},
    "alternat|successive|after role": {"requiresAlternatingRoles": True},
    r"cache_control(?!\S*ttl)": {"supportsCacheControl": False, "cacheControlFormat": None},
    "summary": {"supportsReasoningSummary": False},
    "eager_input_streaming": {"supportsEagerToolInputStreaming": False},
    "developer": {"supportsDeveloperRole": False},
}
"""The `compat` that does without each field, by a pattern for how errors name it.

Fields that protect the user, such as `store`, are never here.
"""
_STATUSES_FOR_A_BODY = (None, 400, 403, 406, 415, 422, 451)
"""Others are about the address or the account. A rejection with 403 is a firewall's, and None a stream's."""
_USUAL_LEVELS = ("low", "medium", "high")


@dataclass
class Suspects:
    """The evidence about one refusal."""

    context: Context
    spec: ModelSpec
    request: Request
    fault: Fault
    complaints: str
    """Everything that the provider has said since the refusal."""
    last_reply: int
    """The entry of the latest reply. The provider accepted all that came before it."""
    is_persistent: bool
    """Whether the provider refused an earlier message too. One refusal alone may be a passing error."""
    is_repeated: bool
    """Whether a second try at this request has been refused."""
    accepts_thinking: bool
    """Whether the model has replied at its present thinking level."""

    @property
    def needs_repeating(self) -> bool:
        """Whether the new outputs are suspects once the request has been refused a second time."""
        return self._may_be_for_outputs and not (self.is_repeated or self.is_persistent)

    @property
    def _may_be_for_outputs(self) -> bool:
        is_for_body = self.fault.kind == "rejected" and self.fault.status in _STATUSES_FOR_A_BODY
        return is_for_body and bool(_outputs(self._new_items))

    @property
    def _new_items(self) -> list[Item]:
        return [item for item in self.context.items if item.entry >= self.last_reply]

    def omissions(self) -> list[Omission]:
        """Return the omissions that are worth a request, in the order in which to try them."""
        if self.fault.kind == "overflow":
            return [omission for omission in self._for_size() if omission.images]
        if self.fault.kind == "refusal":
            return [omission for omission in self._of_content() if omission != Omission()]
        # A server that names a field can name the next one only once that is gone, so these add up.
        named = self._without([field for field in _OPTIONAL_FIELDS if re.search(field, self.complaints)])
        guesses = (Omission(), *self._of_form(), *self._of_content(), *self._last_resorts())
        omissions = (replace(guess, compat=named | guess.compat) for guess in guesses)
        return [omission for omission in omissions if omission != Omission()]

    def _for_size(self) -> Iterator[Omission]:
        images = _with_images(self.context.items)
        yield Omission(images=tuple(entry for entry in images if entry < self.last_reply))
        yield Omission(images=images[:-1])
        yield Omission(images=images)

    def _of_form(self) -> Iterator[Omission]:
        """Yield the omissions that take nothing from the conversation's text or images."""
        yield Omission(reasoning=self._sends_reasoning)
        if self.is_persistent:
            yield from (Omission(compat=self._without([field])) for field in _OPTIONAL_FIELDS)
        if self.accepts_thinking and not self.is_persistent:
            return
        for levels in (("minimal", *_USUAL_LEVELS), _USUAL_LEVELS):
            compat = {"thinkingLevels": list(levels)}
            if self._changes_request(compat):
                yield Omission(compat=compat)
        yield Omission(thinking=self._sends_thinking)

    def _of_content(self) -> Iterator[Omission]:
        items = self.context.items
        new = self._new_items
        if self.spec.sees:
            yield from (Omission(images=part) for part in _parts(_with_images(new)))
        outputs = _outputs(new)
        is_confirmed = self.is_persistent or (self.is_repeated and self._may_be_for_outputs)
        if outputs and (is_confirmed or self.fault.kind == "refusal"):
            yield from (Omission(messages=part) for part in _parts(outputs))
            yield Omission(messages=(self.last_reply, *outputs))  # Code often holds what it prints.
        if self.is_persistent:
            yield from (Omission(messages=part) for part in _parts(self._other_than_task(new)))
            yield Omission(images=_with_images(items) if self.spec.sees else ())
            yield from (Omission(messages=part) for part in _parts(_outputs(items)))

    def _last_resorts(self) -> Iterator[Omission]:
        if self.is_persistent:
            compat = self._without(list(_OPTIONAL_FIELDS))
            yield Omission(compat=compat)
            images = _with_images(self.context.items) if self.spec.sees else ()
            yield Omission((), images, self._sends_reasoning, self._sends_thinking, compat)

    def _other_than_task(self, items: Sequence[Item]) -> tuple[int, ...]:
        """Return the items' entries, except the user's latest message: a reply without it answers nothing."""
        task = max((item.entry for item in self.context.items if item.is_request), default=0)
        return tuple(item.entry for item in items if item.entry != task)

    def _without(self, fields: Sequence[str]) -> dict[str, Any]:
        """Return the `compat` that takes these fields out of the request, of those that are in it."""
        changes = filter(self._changes_request, (_OPTIONAL_FIELDS[field] for field in fields))
        return {key: value for change in changes for key, value in change.items()}

    @property
    def _sends_thinking(self) -> bool:
        return self._body(self.spec) != self._body(replace(self.spec, reasoning=False))

    @property
    def _sends_reasoning(self) -> bool:
        replies = (item.message for item in self.context.items if isinstance(item.message, AssistantMessage))
        return any(
            block.replay for reply in replies if reply.model == self.spec.name for block in reply.content
        )

    def _changes_request(self, compat: dict[str, Any]) -> bool:
        return self._body(self.spec) != self._body(replace(self.spec, compat=self.spec.compat | compat))

    def _body(self, spec: ModelSpec) -> bytes:
        return msgspec.json.encode(ADAPTERS[spec.api].post(spec, Access(), self.request).body)


def _with_images(items: Sequence[Item]) -> tuple[int, ...]:
    return tuple(
        item.entry for item in items if any(isinstance(part, Image) for part in item.message.content)
    )


def _outputs(items: Sequence[Item]) -> tuple[int, ...]:
    results = ((item.entry, item.message) for item in items)
    return tuple(
        entry for entry, result in results if isinstance(result, ToolResult) and not result.is_silent
    )


def _parts(entries: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """Yield each part of the entries, the newest first, and then all of them."""
    size = max(1, -(-len(entries) // _PARTS))
    for end in range(len(entries), 0, -size):
        yield entries[max(0, end - size) : end]
    yield entries
