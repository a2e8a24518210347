"""Marking a final message by its text or by its number."""

import re
import unicodedata
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from whorl.lab.tasks.answers.numbers import only_number

_LABEL = re.compile(
    r"(?i)(?<![\w*`])(?P<opening>[*_`]{0,3})(?:[^\W_]+ ){0,8}?answer(?P<closing>[*_`]{0,3})[ \t]?:"
    r"(?P<after>[*_`]{1,3}(?=\s))?"
)
_FENCE = re.compile(r"(?m)^[ \t]*(?:```\w*|\$\$|\\[\[\]])[ \t\r]*$")
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+)\}")
_WRAPPED = re.compile(
    r"(\*\*|\*|`|\"|'|\$)(.+)\1|_([^_].*)_|\\\((.+)\\\)|\\(?:text|textbf|mathrm)\{([^{}]+)\}"
)
_PLAIN_MARKS = str.maketrans("\u2018\u2019\u201c\u201d\u2212\uff0e", "''\"\"-.")


@dataclass(frozen=True)
class Exact:
    accepted: tuple[str, ...]

    def mark(self, answer: str, details: dict[str, Any]) -> float:
        given = final_answer(answer)
        details |= {"given": given[:200], "expected": self.accepted[0][:200]}
        return float(_comparable(given) in map(_comparable, self.accepted))

    def reference(self) -> str:
        return f"Answer: {' '.join(self.accepted[0].split())}"


@dataclass(frozen=True)
class Number:
    accepted: tuple[Fraction, ...]
    tolerance: float = 0.0
    """The share of the right number by which an answer may miss it."""
    decimal: str = "."
    """The questions' decimal mark, which an answer may use in place of a point."""

    def mark(self, answer: str, details: dict[str, Any]) -> float:
        given = final_answer(answer)
        details |= {"given": given[:200], "expected": str(self.accepted[0])}
        number = only_number(given)
        if number is None:
            number = only_number(given, self.decimal)
        tolerance = Fraction(str(self.tolerance))
        return float(
            number is not None
            and any(abs(number - right) <= tolerance * abs(right) for right in self.accepted)
        )

    def reference(self) -> str:
        return f"Answer: {self.accepted[0]}"


def final_answer(message: str) -> str:
    """Return the line after the last `Answer:`, or else the last `\\boxed{}`, or else the last line."""
    labels = list(_LABEL.finditer(message))
    rest = message[labels[-1].end() :] if labels else message
    lines = _FENCE.sub("", rest).strip().splitlines() or [""]
    if boxes := _BOXED.findall(lines[0] if labels else rest):
        return str(boxes[-1]).strip()
    return _without_closing(labels[-1], lines[0].strip()) if labels else lines[-1].strip()


def _without_closing(label: re.Match[str], line: str) -> str:
    """Remove from the line after a label the end of any Markdown that began before it."""
    marks = "" if label["closing"] or label["after"] else label["opening"][::-1]
    before, found, after = line.rpartition(marks) if marks else ("", "", line)
    return (before if found and before else after).strip()


def _comparable(text: str) -> str:
    """Return a text without its letter case, its spacing, a final full stop, and quotes around it."""
    text = " ".join(unicodedata.normalize("NFC", text.translate(_PLAIN_MARKS).casefold()).split())
    for _ in range(3):
        text = text.removesuffix(".") or text
        if wrapped := _WRAPPED.fullmatch(text):
            text = wrapped[wrapped.lastindex or 0].strip()
    return text
