"""Lets a model with no native tool calls run cells, by writing them as fenced code blocks."""

import json
import re
import secrets
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import TypeVar

from msgspec.structs import replace

from whorl.core.log.transcript import code_of
from whorl.core.messages import (
    AssistantMessage,
    Fault,
    Message,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
    text_of,
)
from whorl.models.code_blocks import OPENING_FENCE, code_blocks
from whorl.models.request import Request, Response

_PROMPT = resources.files("whorl.models").joinpath("prompts/fenced.md").read_text("utf-8").strip()
_OUTPUT = "[cell output]"
_ERROR = "[cell failed]"
_CUT_OFF = "Your code block was cut off by the output limit and did not run. Write a shorter one."
_REPEAT = "# Not run: the same code as the cell before."
_REPEAT_ADVICE = (
    "You already ran that code, and its output is above. If that finishes the task, give the answer in "
    "words. If not, write different code (to run the same again, add a comment)."
)
_STUCK = "The model keeps writing the same cell. Reword the task, or use a stronger model."
_MAX_REPEATS = 2
_INTENT = re.compile(r"\b(let me|let's|I'll|I will|I need|again|still)\b", re.IGNORECASE)
_Part = TypeVar("_Part")


def fence_request(request: Request) -> Request:
    """Rewrite a request to use code blocks and no tool. A longer history extends a shorter one's text."""
    if request.tool is None:
        return request
    messages: list[UserMessage | AssistantMessage] = []
    for message in _as_text_messages(request.messages):
        match messages[-1:], message:
            case [UserMessage() as last], UserMessage():
                messages[-1] = UserMessage(_join(last.content, message.content))
            case [AssistantMessage() as last], AssistantMessage():
                messages[-1] = replace(last, content=_join(last.content, message.content))
            case _:
                messages.append(message)
    # A model that goes on to imagine the output is stopped, since on a CPU every token is slow.
    stop = (*request.stop, f"\n{_OUTPUT}", f"\nUser: {_OUTPUT}")
    return replace(request, messages=tuple(messages), instructions=_PROMPT, tool=None, stop=stop)


def unfence_response(response: Response, request: Request) -> Response:
    """Turn the reply's first runnable block into a call. `request` is the original, with its tool."""
    if request.tool is None or response.fault:
        return response
    message = response.message
    text = text_of(message.content).replace("\r\n", "\n")
    cells = _recent_cells(request.messages)
    shown = "\n".join(text_of(result.content) for _, result in cells)
    block = next((block for block in code_blocks(text) if block.runs(shown)), None)
    if block is None or (message.stop == "length" and not block.closed):
        return response

    reasoning = tuple(part for part in message.content if isinstance(part, Reasoning))
    before = text[: block.start].strip()
    code = block.cell
    ran = [(call, result) for call, result in cells if not call.is_repeat]
    is_repeat = bool(ran) and code.strip() == code_of(ran[-1][0]).strip()
    if is_repeat:
        words = "\n\n".join(part for part in (before, text[block.end :].strip()) if part)
        if message.stop != "length" and _states_result(words, ran[-1][1], request.messages):
            return replace(response, message=replace(message, content=(*reasoning, Text(words)), stop="stop"))
        if sum(call.is_repeat for call, _ in cells[-_MAX_REPEATS:]) == _MAX_REPEATS:
            return replace(response, fault=Fault("repetition", _STUCK))
        # Running it again could repeat a side effect. The call is made so that the loop asks again.
        code = _REPEAT
    arguments = json.dumps({"code": code})
    call = ToolCall(f"call_{secrets.token_hex(12)}", request.tool.name, arguments, is_repeat=is_repeat)
    content = (*reasoning, Text(before), call) if before else (*reasoning, call)
    return replace(response, message=replace(message, content=content, stop="tool"))


def _as_text_messages(history: Sequence[Message]) -> Iterator[UserMessage | AssistantMessage]:
    repeats = set()
    for message in history:
        match message:
            case UserMessage():
                yield message
            case ToolResult() if message.call_id in repeats:
                yield UserMessage((Text(_REPEAT_ADVICE),))
            case ToolResult():
                heading = Text(_ERROR if message.is_error else _OUTPUT)
                yield UserMessage(_join((heading,), message.content, "\n"))
            case AssistantMessage():
                if repeated := {call.id for call in message.calls if call.is_repeat}:
                    # Showing a small model its repeat would make the next one likelier.
                    repeats |= repeated
                    continue
                prose = text_of(message.content)
                if text := "\n".join(part for part in (prose, *map(_fence, message.calls)) if part):
                    reasoning = (part for part in message.content if isinstance(part, Reasoning))
                    yield AssistantMessage((*reasoning, Text(text)), message.model)
                unclosed = (block for block in code_blocks(prose) if not block.closed)
                if message.stop == "length" and any(block.runs("") for block in unclosed):
                    yield UserMessage((Text(_CUT_OFF),))


def _join(first: tuple[_Part, ...], second: tuple[_Part, ...], gap: str = "\n\n") -> tuple[_Part | Text, ...]:
    """Fuses the texts that meet, because adapters and templates differ in what they put between two."""
    match first[-1:], second[:1]:
        case [Text() as left], [Text() as right]:
            return (*first[:-1], Text(left.text + gap + right.text), *second[1:])
    return (*first, *second)


def _fence(call: ToolCall) -> str:
    code = code_of(call)
    fence = "`" * (1 + max(map(len, re.findall("```+", code)), default=2))
    return f"{fence}python\n{code}\n{fence}"


def _recent_cells(history: Sequence[Message]) -> list[tuple[ToolCall, ToolResult]]:
    """Return the call and result of each cell since the user last spoke."""
    start = max((at for at, message in enumerate(history) if isinstance(message, UserMessage)), default=0)
    replies = (message for message in history[start:] if isinstance(message, AssistantMessage))
    results = (message for message in history[start:] if isinstance(message, ToolResult))
    calls = {call.id: call for reply in replies for call in reply.calls}
    return [(calls[result.call_id], result) for result in results if result.call_id in calls]


def _states_result(words: str, result: ToolResult, history: Sequence[Message]) -> bool:
    """Whether the words around a repeated cell state its result, which they cannot have known otherwise."""
    output = text_of(result.content[:1])  # without Whorl's lines below it
    last_line = output.strip().rpartition("\n")[2]
    asked = " ".join(text_of(message.content) for message in history if isinstance(message, UserMessage))
    found = _terms(last_line)
    news = {term for term in found if term[-1].isdigit()} or found - _terms(asked) or found
    if result.is_error or result.is_silent or OPENING_FENCE.search(words) or _INTENT.search(words):
        return False
    return bool(news) and news <= _terms(words)


def _terms(text: str) -> set[str]:
    plain = re.sub(r"(?<=\d),(?=\d{3}\b)|^[ \t]*\d+[.)] ", "", text.casefold(), flags=re.MULTILINE)
    return set(re.findall(r"\w+(?:\.\d+)?", plain))
