"""Finding a shell command's quotes, comments and here-documents, and the references to Python values in it.

`shlex` knows neither `$(...)` nor here-documents, and no parser of bash accepts `{name.upper()}`.
The rest of the grammar is left to bash itself.
"""

import re
import shlex
from dataclasses import dataclass
from enum import Enum, auto

_BRACED = r"\{(?P<expression>(?P<root>[^\W\d]\w*)(?:\.\w+|\[[^][{}\n]*\]|\([^{}\n]*\))*)\}"
_REFERENCE = re.compile(rf"{_BRACED}|\$(?P<name>[A-Za-z]\w*)")
_INERT = re.compile(r"""\\.|\$\$|\$\{(?:[^{}'"`$\n]*\})?|<<<""", re.DOTALL)
_COMMENT = re.compile(r"(?<![^\s;&|(])(?<!\\.)#[^\n]*")
_SINGLE_QUOTED = re.compile(r"'[^']*'|\$'(?:\\.|[^\\'])*'", re.DOTALL)
_HERE_DOCUMENT = re.compile(r"""<<(?P<dash>-?)[ \t]*(?P<word>(?:'[^']*'|"[^"\\]*"|\\.|[^\s;&|<>()'"\\])+)""")


class Quoting(Enum):
    NONE = auto()
    SINGLE = auto()
    DOUBLE = auto()
    DOCUMENT = auto()
    """The body of a here-document whose delimiter has no quotes."""


@dataclass(frozen=True)
class Reference:
    """`{expression}` or `$name`, whether or not Python has such a variable."""

    start: int
    end: int
    name: str
    expression: str
    is_braced: bool
    quoting: Quoting


class Unfinished(Exception):
    """The text ends too early. The message names what is missing."""


class Scanner:
    """Reads shell text from left to right, and collects its references."""

    def __init__(self, text: str, position: int = 0) -> None:
        self.text = text
        self.position = position
        self.references: list[Reference] = []
        self._documents: list[re.Match[str]] = []
        """The here-documents whose bodies start on the next line."""

    @property
    def is_at_end(self) -> bool:
        return self.position >= len(self.text)

    def read_line(self) -> None:
        """Read past the next line end that nothing encloses, and its here-documents. Raises `Unfinished`."""
        self._read_code("\n")

    def _read_code(self, closer: str, is_arithmetic: bool = False) -> None:
        while not self.is_at_end:
            if self._take("\n"):
                self._read_documents()
                if closer == "\n":
                    return
            elif self._take(closer):
                return
            elif self._match(_INERT) or self._read_substitution() or self._read_quotes():
                continue
            elif self._take("("):
                self._read_code(")", is_arithmetic or self.text.startswith("(", self.position))
            elif reference := self._match(_REFERENCE):
                self._record(reference, Quoting.NONE)
            elif is_arithmetic or not (self._match(_COMMENT) or self._open_document()):
                self.position += 1
        raise Unfinished("a line after its last backslash" if closer == "\n" else f"a closing {closer}")

    def _read_substitution(self) -> bool:
        if self._take("$("):
            self._read_code(")", is_arithmetic=self.text.startswith("(", self.position))
        elif self._take("`"):
            self._read_code("`")
        else:
            return False
        return True

    def _read_quotes(self) -> bool:
        if quoted := self._match(_SINGLE_QUOTED):
            for reference in _REFERENCE.finditer(self.text, quoted.start(), quoted.end()):
                self._record(reference, Quoting.SINGLE)
        elif self._take("'"):
            raise Unfinished("a closing '")
        elif self._take('"'):
            while not self._take('"'):
                if self.is_at_end:
                    raise Unfinished('a closing "')
                self._step_in_text(Quoting.DOUBLE)
        else:
            return False
        return True

    def _step_in_text(self, quoting: Quoting) -> None:
        """Move on in text where the shell expands `$` and backticks, and nothing else."""
        if self._match(_INERT) or self._read_substitution():
            return
        if reference := _REFERENCE.match(self.text, self.position):
            self._record(reference, quoting)
        self.position += 1

    def _open_document(self) -> bool:
        if opening := self._match(_HERE_DOCUMENT):
            self._documents.append(opening)
        return opening is not None

    def _read_documents(self) -> None:
        documents, self._documents = self._documents, []
        for opening in documents:
            delimiter = "".join(shlex.split(opening["word"]))
            tabs = r"\t*" if opening["dash"] else ""
            last_line = re.compile(rf"^{tabs}{re.escape(delimiter)}\n", re.MULTILINE)
            ending = last_line.search(self.text, self.position)
            if ending is None:
                raise Unfinished(f"a line that holds only {delimiter}, to end its here-document")
            if delimiter == opening["word"]:
                body = Scanner(self.text[: ending.start()], self.position)
                while not body.is_at_end:
                    body._step_in_text(Quoting.DOCUMENT)
                self.references += body.references
            self.position = ending.end()

    def _record(self, match: re.Match[str], quoting: Quoting) -> None:
        name = match["root"] or match["name"]
        expression = match["expression"] or name
        is_braced = match["root"] is not None
        self.references.append(Reference(match.start(), match.end(), name, expression, is_braced, quoting))

    def _take(self, word: str) -> bool:
        is_next = self.text.startswith(word, self.position)
        if is_next:
            self.position += len(word)
        return is_next

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.position):
            self.position = match.end()
        return match


def replaced(text: str, replacements: list[tuple[Reference, str]]) -> str:
    """Return the text with each of these references replaced. They come in the order of the text."""
    pieces = []
    position = 0
    for reference, replacement in replacements:
        pieces += [text[position : reference.start], replacement]
        position = reference.end
    return "".join(pieces) + text[position:]
