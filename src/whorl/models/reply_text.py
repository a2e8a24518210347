"""Reading the reasoning and tool calls that some servers leave in a reply's text."""

import json
import re
import secrets
from collections.abc import Iterator

from msgspec.structs import replace

from whorl.core.events import Delta, Emit, Event
from whorl.core.messages import Block, Fault, Reasoning, Text, ToolCall, text_of
from whorl.core.text import encodable
from whorl.models.request import Response, Tool

_OPEN = "<think>"
_CLOSE = "</think>"
# A tag counts only at the start of a line and outside code blocks. Anywhere else it is being quoted.
_CODE = r"^[ \t]*(?P<fence>`{3,}+).*?(?:^[ \t]*(?P=fence)|\Z)"
_THOUGHT = re.compile(rf"{_CODE}|(?:\A\s*|^){_OPEN}(?P<tagged>.*?)(?:{_CLOSE}\s*|\Z)", re.M | re.S)
_LONE_CLOSE = re.compile(rf"{_CODE}|(?P<tagged>{_OPEN}|^{_CLOSE}$|(?<=[.!?。]){_CLOSE})", re.M | re.S)
_CALL_TAG = (
    r"<(?:\w+:)?(?:tool|function)_calls?>|<function=|<invoke name=|\[TOOL_CALLS\]|<\|python_tag\|>"
    r"|<[|\uff5c]tool.calls?.(?:section.)?begin[|\uff5c]>"
)
_CALL_START = re.compile(
    rf"{_CODE}|(?P<tagged>^[ \t]*(?:{_CALL_TAG})"
    rf'|(?:(?<=[.:!] )|(?<=[.:!]))<tool_call>(?=\s*\{{)|\A\s*\{{\s*"name")',
    re.M | re.S,
)
_ONLY_JSON_BLOCK = re.compile(r'\A\s*```json\n(\s*\{\s*"name".*\})\s*```\s*\Z', re.S)
_BETWEEN_CALLS = re.compile(rf"(?:{_CALL_TAG}|</tool_call>|[\s\[\],;])*")
_UNREAD_CALL = Fault(
    "empty",
    "The model wrote a tool call as text, which the server did not parse. Turn on the server's tool-call "
    'parser, or set "tools": "fenced" for this model in models.json.',
)


class LiveThoughts:
    """Passes on a reply's events, with the text between leading `<think>` tags labelled as reasoning."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._awaited = _OPEN
        """The tag that may come next, or nothing once the answer has begun."""
        self._held = ""

    def __call__(self, event: Event) -> None:
        if not (self._awaited and isinstance(event, Delta) and event.kind == "text"):
            self._emit(event)
            return
        self._held += event.text
        if self._awaited == _OPEN and self._held.lstrip().startswith(_OPEN):
            self._held = self._held.lstrip().removeprefix(_OPEN)
            self._awaited = _CLOSE
        if self._awaited == _CLOSE:
            self._pass_thought()
        elif not _OPEN.startswith(self._held.lstrip()):
            self._begin_answer(self._held)

    def _pass_thought(self) -> None:
        thought, closed, answer = self._held.partition(_CLOSE)
        if not closed:  # The end may be the start of the tag.
            thought, self._held = thought[: -len(_CLOSE)], thought[-len(_CLOSE) :]
        if thought:
            self._emit(Delta("reasoning", thought))
        if closed:
            self._begin_answer(answer.lstrip())

    def _begin_answer(self, text: str) -> None:
        self._awaited = ""
        if text:
            self._emit(Delta("text", text))


def with_thoughts_apart(response: Response) -> Response:
    """Turn the text between `<think>` tags into reasoning, which is no answer and never runs."""
    message = response.message
    if "think>" not in text_of(message.content):
        return response
    content = tuple(part for block in message.content for part in _split_thoughts(block))
    return replace(response, message=replace(message, content=content))


def _split_thoughts(block: Block) -> Iterator[Block]:
    if not isinstance(block, Text):
        yield block
        return
    text = block.text
    first_tag = next(_tagged(_LONE_CLOSE, text), None)
    if first_tag and first_tag[0] == _CLOSE:  # Some chat templates put the opening tag in the prompt.
        text = _OPEN + text
    answer = ""
    position = 0
    for thought in _tagged(_THOUGHT, text):
        answer += text[position : thought.start()]
        position = thought.end()
        if words := thought["tagged"].strip():
            yield Reasoning(words)
    if answer := answer + text[position:]:
        yield replace(block, text=answer)


def with_written_calls(response: Response, tool: Tool | None) -> Response:
    """Turn the calls that end a reply's text into real ones. A call that cannot be read is a fault."""
    message = response.message
    if tool is None or response.fault or message.calls or message.is_cut:
        return response
    text = _ONLY_JSON_BLOCK.sub(r"\1", text_of(message.content))
    start = next(_tagged(_CALL_START, text), None)
    if start is None:
        return response
    written = text[start.start() :]
    if tool.name not in written:
        return response
    try:
        calls = list(_calls(written, tool))
    except (ValueError, LookupError, TypeError, RecursionError):
        is_bare_json = written.lstrip().startswith("{")  # which is more likely an answer
        return response if is_bare_json else replace(response, fault=_UNREAD_CALL)
    reasoning = (block for block in message.content if isinstance(block, Reasoning))
    before = text[: start.start()].strip()
    content = (*reasoning, Text(before), *calls) if before else (*reasoning, *calls)
    return replace(response, message=replace(message, content=content, stop="tool"))


def _calls(text: str, tool: Tool) -> Iterator[ToolCall]:
    """Read a text that holds only tags and JSON calls of the tool. Anything else raises."""
    decoder = json.JSONDecoder(strict=False)
    position = 0
    while (gap := _BETWEEN_CALLS.match(text, position)) and gap.end() < len(text):
        call, position = decoder.raw_decode(text, gap.end())
        if call["name"] != tool.name:
            raise LookupError(call["name"])
        given = call["arguments" if "arguments" in call else "parameters"]
        arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
        yield ToolCall(f"call_{secrets.token_hex(12)}", tool.name, encodable(arguments))


def _tagged(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """Yield the matches of a pattern that are not code blocks."""
    return (found for found in pattern.finditer(text) if found["tagged"] is not None)
