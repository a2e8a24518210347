"""Lets a model with no native tool calls run cells, by writing them as fenced code blocks."""

import ast
import functools
import itertools
import json
import re
import secrets
import warnings
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import TypeVar

from msgspec import Struct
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
from whorl.models.request import Request, Response

_OUTPUT = "[cell output]"
_ERROR = "[cell failed]"
_CUT_OFF = "Your code block was cut off by the output limit and did not run. Write a shorter one."
_REPEAT = "# Not run: the same code as the cell before."
_REPEAT_ADVICE = (
    "You already ran that code, and its output is above. If that finishes the task, give the answer in "
    "words. If not, write different code (to run the same again, add a comment)."
)
_MAX_REPEATS = 2
_MOST_INNER_FENCES = 200

_PYTHON = {"python", "python3", "py", "py3", "ipython", "ipython3"}
_SHELL = {"bash", "sh", "shell", "zsh"}
_OPENING = re.compile(
    r"^(?P<indent>[ \t]*+)(?:[^`\n]*:[ \t]*(?=`+\w))??"
    r"(?P<fence>`{3,}+|~{3,}+)[ \t]*+(?P<tag>\w*+)[^`\n]*(\n|\Z)",
    re.MULTILINE,
)
# Python's strings and comments. `tokenize` will not do: a cell may hold magics and syntax errors.
_QUOTES = re.compile(
    r"""#[^\n]*|("{3}|'{3})(?:\\.|[^\\])*?(?:\1|(?P<open>\Z))|(["'])(?:\\.|[^\\\n])*?(?:\3|\n)""", re.DOTALL
)
_INTENT = re.compile(r"\b(let me|let's|I'll|I will|I need|again|still)\b", re.IGNORECASE)
_Part = TypeVar("_Part")


def fence_request(request: Request) -> Request:
    """The same conversation with no tool. A longer history renders to an extension of a shorter one."""
    if request.tool is None:
        return request
    messages: list[UserMessage | AssistantMessage] = []
    for message in _render(request.messages):
        match messages[-1:], message:
            case [UserMessage() as last], UserMessage():
                messages[-1] = UserMessage(_join(last.content, message.content))
            case [AssistantMessage() as last], AssistantMessage():
                messages[-1] = replace(last, content=_join(last.content, message.content))
            case _:
                messages.append(message)
    # A model that goes on to imagine the output is stopped, since on a CPU every token is slow.
    stop = (*request.stop, f"\n{_OUTPUT}", f"\nUser: {_OUTPUT}")
    return replace(request, messages=tuple(messages), instructions=_prompt(), tool=None, stop=stop)


def unfence_response(response: Response, request: Request) -> Response:
    """Turns the reply's first runnable block into a call. `request` is the original, with its tool."""
    if request.tool is None or response.fault:
        return response
    message = response.message
    text = text_of(message.content).replace("\r\n", "\n")
    cells = _recent_cells(request.messages)
    shown = "\n".join(text_of(result.content) for _, result in cells)
    block = next((block for block in _blocks(text) if block.runs(shown)), None)
    if block is None or (message.stop == "length" and not block.closed):
        return response

    reasoning = tuple(part for part in message.content if isinstance(part, Reasoning))
    before, code = text[: block.start].strip(), block.cell
    real = [(call, result) for call, result in cells if not call.is_repeat]
    is_repeat = bool(real) and code.strip() == code_of(real[-1][0]).strip()
    if is_repeat:
        words = "\n\n".join(part for part in (before, text[block.end :].strip()) if part)
        if message.stop != "length" and _reports(words, real[-1][1], request.messages):
            return replace(response, message=replace(message, content=(*reasoning, Text(words)), stop="stop"))
        if sum(call.is_repeat for call, _ in cells[-_MAX_REPEATS:]) == _MAX_REPEATS:
            advice = "Reword the task, or use a stronger model."
            return replace(
                response, fault=Fault("repetition", f"The model keeps writing the same cell. {advice}")
            )
        # Running it again could repeat a side effect. The call is made so that the loop asks again.
        code = _REPEAT
    arguments = json.dumps({"code": code})
    call = ToolCall(f"call_{secrets.token_hex(12)}", request.tool.name, arguments, is_repeat=is_repeat)
    content = (*reasoning, Text(before), call) if before else (*reasoning, call)
    return replace(response, message=replace(message, content=content, stop="tool"))


@functools.cache
def _prompt() -> str:
    return resources.files("whorl.models").joinpath("prompts/fenced.md").read_text("utf-8").strip()


def _render(history: Sequence[Message]) -> Iterator[UserMessage | AssistantMessage]:
    repeats = set()
    for message in history:
        match message:
            case UserMessage():
                yield message
            case ToolResult() if message.call_id in repeats:
                yield UserMessage((Text(_REPEAT_ADVICE),))
            case ToolResult():
                yield UserMessage(
                    _join((Text(_ERROR if message.is_error else _OUTPUT),), message.content, "\n")
                )
            case AssistantMessage():
                if repeated := {call.id for call in message.calls if call.is_repeat}:
                    # Showing a small model its repeat would make the next one likelier.
                    repeats |= repeated
                    continue
                prose = text_of(message.content)
                if text := "\n".join(part for part in (prose, *map(_fence, message.calls)) if part):
                    reasoning = (part for part in message.content if isinstance(part, Reasoning))
                    yield AssistantMessage((*reasoning, Text(text)), message.model)
                if message.stop == "length" and any(b.runs("") and not b.closed for b in _blocks(prose)):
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
    recent = history[start:]
    calls = {call.id: call for m in recent if isinstance(m, AssistantMessage) for call in m.calls}
    return [(calls[m.call_id], m) for m in recent if isinstance(m, ToolResult) and m.call_id in calls]


def _reports(words: str, result: ToolResult, history: Sequence[Message]) -> bool:
    """Whether the words around a repeated cell state its result, which they cannot have known otherwise."""
    last_line = text_of(result.content).strip().rpartition("\n")[2]
    asked = " ".join(text_of(message.content) for message in history if isinstance(message, UserMessage))
    found = _terms(last_line)
    news = {term for term in found if term[-1].isdigit()} or found - _terms(asked) or found
    if result.is_error or result.is_silent or _OPENING.search(words) or _INTENT.search(words):
        return False
    return bool(news) and news <= _terms(words)


def _terms(text: str) -> set[str]:
    plain = re.sub(r"(?<=\d),(?=\d{3}\b)|^[ \t]*\d+[.)] ", "", text.casefold(), flags=re.MULTILINE)
    return set(re.findall(r"\w+(?:\.\d+)?", plain))


class _Block(Struct, frozen=True):
    start: int
    end: int
    tag: str
    body: str
    closed: bool

    @property
    def cell(self) -> str:
        if self.tag not in _SHELL or self.body.startswith(("%", "!")):
            return self.body
        return f"%%bash\n{self.body}"

    def runs(self, shown: str) -> bool:
        """An untagged block is as likely to quote a result, so it runs only if it is plainly a program."""
        if self.tag:
            return self.tag in _PYTHON | _SHELL and (bool(self.body.strip()) or not self.closed)
        return self.body.strip() not in shown and _is_program(self.body)


def _blocks(text: str) -> Iterator[_Block]:
    position = 0
    while opening := _OPENING.search(text, position):
        fence, tag, start = opening["fence"], opening["tag"].lower(), opening.end()
        margin = re.compile(rf"^[ \t]{{0,{len(opening['indent'])}}}", re.MULTILINE)
        closer = re.compile(rf"^[ \t]*{fence[0]}{{{len(fence)},}}[ \t]*$", re.MULTILINE)
        closings = itertools.islice(closer.finditer(text, start), _MOST_INNER_FENCES + 1)
        # Models seldom lengthen a fence around code that itself holds one, as when it writes a README.
        bodies = ((closing, margin.sub("", text[start : closing.start()])) for closing in closings)
        whole = ((closing, body) for closing, body in bodies if not _ends_inside_text(body, tag))
        closing, body = next(whole, None) or (None, margin.sub("", text[start:]))
        position = closing.end() if closing else len(text)
        yield _Block(opening.start("fence"), position, tag, body.strip("\n"), closing is not None)


def _ends_inside_text(body: str, tag: str) -> bool:
    """Whether the body stops inside a triple-quoted string, a here-document or a nested block."""
    if tag in _SHELL or body.startswith("%%bash"):
        documents = re.finditer(r"(?<!<)<<-?\s*['\"]?([A-Za-z_]\w*)['\"]?(?!.{0,200}\)\))", body)
        ends = {word[1]: word.start() for word in re.finditer(r"^[ \t]*(\w+)$", body, re.MULTILINE)}
        return any(ends.get(each[1], -1) < each.end() for each in documents)
    if tag not in _PYTHON or body.startswith("%%"):
        tags = [opening["tag"] for opening in _OPENING.finditer(body) if len(opening["fence"]) == 3]
        return sum(map(bool, tags)) > tags.count("")
    return any(token.lastgroup == "open" for token in _QUOTES.finditer(body))


def _is_program(code: str) -> bool:
    if re.match(r"%%bash\b|![\w./]", code):
        return True
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    imports = any(isinstance(statement, ast.Import | ast.ImportFrom) for statement in statements)
    return imports or bool(re.search(r"\b(print|bash|edit)\(", code))
