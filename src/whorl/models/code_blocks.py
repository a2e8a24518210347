"""Finding the fenced code blocks in a model's reply, and telling which of them are meant to be run."""

import ast
import itertools
import re
import warnings
from collections.abc import Iterator

from msgspec import Struct

_MOST_INNER_FENCES = 200

_PYTHON = {"python", "python3", "py", "py3", "ipython", "ipython3"}
_SHELL = {"bash", "sh", "shell", "zsh"}
OPENING_FENCE = re.compile(
    r"^(?P<indent>[ \t]*+)(?:[^`\n]*:[ \t]*(?=`+\w))??"
    r"(?P<fence>`{3,}+|~{3,}+)[ \t]*+(?P<tag>\w*+)[^`\n]*(\n|\Z)",
    re.MULTILINE,
)
# Python's strings and comments. `tokenize` will not do: a cell may hold magics and syntax errors.
_QUOTES = re.compile(
    r"""#[^\n]*|("{3}|'{3})(?:\\.|[^\\])*?(?:\1|(?P<open>\Z))|(["'])(?:\\.|[^\\\n])*?(?:\3|\n)""", re.DOTALL
)


class CodeBlock(Struct, frozen=True):
    """A fenced block: where it is in the text, its language tag and its code."""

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
        """Return whether to run it. An untagged block may quote output that was `shown`, or be no program."""
        if self.tag:
            return self.tag in _PYTHON | _SHELL and (bool(self.body.strip()) or not self.closed)
        return self.body.strip() not in shown and _is_program(self.body)


def code_blocks(text: str) -> Iterator[CodeBlock]:
    position = 0
    while opening := OPENING_FENCE.search(text, position):
        fence = opening["fence"]
        tag = opening["tag"].lower()
        start = opening.end()
        margin = re.compile(rf"^[ \t]{{0,{len(opening['indent'])}}}", re.MULTILINE)
        closer = re.compile(rf"^[ \t]*{fence[0]}{{{len(fence)},}}[ \t]*$", re.MULTILINE)
        closings = itertools.islice(closer.finditer(text, start), _MOST_INNER_FENCES + 1)
        # Models seldom lengthen a fence around code that itself holds one, as when it writes a README.
        bodies = ((closing, margin.sub("", text[start : closing.start()])) for closing in closings)
        whole = ((closing, body) for closing, body in bodies if not _ends_inside_text(body, tag))
        closing, body = next(whole, None) or (None, margin.sub("", text[start:]))
        position = closing.end() if closing else len(text)
        yield CodeBlock(opening.start("fence"), position, tag, body.strip("\n"), closing is not None)


def _ends_inside_text(body: str, tag: str) -> bool:
    """Whether the body stops inside a triple-quoted string, a here-document or a nested block."""
    if tag in _SHELL or body.startswith("%%bash"):
        documents = re.finditer(r"(?<!<)<<-?\s*['\"]?([A-Za-z_]\w*)['\"]?(?!.{0,200}\)\))", body)
        ends = {word[1]: word.start() for word in re.finditer(r"^[ \t]*(\w+)$", body, re.MULTILINE)}
        return any(ends.get(document[1], -1) < document.end() for document in documents)
    if tag not in _PYTHON or body.startswith("%%"):
        tags = [opening["tag"] for opening in OPENING_FENCE.finditer(body) if len(opening["fence"]) == 3]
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
