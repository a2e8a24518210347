"""Marking a final message by its text or by its number."""

import re
import unicodedata
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

_LABEL = re.compile(r"(?i)\banswer[*_]{0,2}[ \t]?:[*_]{0,2}")
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*+\})*+)\}")
_WRAPPED = re.compile(r"(\*\*|\*|`|\"|'|\$)(.+)\1")
_PLAIN_MARKS = str.maketrans("\u2018\u2019\u201c\u201d\u2212\uff0e", "''\"\"-.")
_TEX_FRACTION = re.compile(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}")
_NUMBER = re.compile(
    r"(?<![\w.^])(?P<sign>-?)[$\u20ac\xa3]?"
    r"(?P<digits>(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)"
    r"(?P<power>[eE][-+]?\d{1,3}(?!\d))?(?: ?/ ?(?P<divisor>[1-9]\d*))?"
)
_LONGEST_ANSWER = 4000
"""Characters. Python refuses to read a number with many more digits."""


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

    def mark(self, answer: str, details: dict[str, Any]) -> float:
        given = final_answer(answer)
        details |= {"given": given[:200], "expected": str(self.accepted[0])}
        number = only_number(given)
        tolerance = Fraction(str(self.tolerance))
        return float(
            number is not None
            and any(abs(number - right) <= tolerance * abs(right) for right in self.accepted)
        )

    def reference(self) -> str:
        return f"Answer: {self.accepted[0]}"


def final_answer(message: str) -> str:
    """Return the line after the last `Answer:`, or else the last `\\boxed{}`, or else the last line."""
    *before, rest = _LABEL.split(message)
    lines = rest.strip().splitlines() or [""]
    boxes = _BOXED.findall(lines[0] if before else rest)
    return str(boxes[-1] if boxes else lines[0 if before else -1]).strip()


def only_number(text: str) -> Fraction | None:
    """Return the number in a text, or None if it has none, or several that differ."""
    if len(text) > _LONGEST_ANSWER:
        return None
    text = _TEX_FRACTION.sub(r"\1/\2", text.translate(_PLAIN_MARKS))
    text = re.sub(r"(?<=\d)(?:[ \xa0\u202f']|\{,\})(?=\d{3}(?!\d))", "", text)  # between thousands
    numbers = {
        Fraction(found["sign"] + found["digits"].replace(",", "") + (found["power"] or ""))
        / int(found["divisor"] or 1)
        for found in _NUMBER.finditer(text)
    }
    return numbers.pop() if len(numbers) == 1 else None


def _comparable(text: str) -> str:
    """Return a text without its letter case, its spacing, a final full stop, and quotes around it."""
    text = " ".join(unicodedata.normalize("NFC", text.translate(_PLAIN_MARKS).casefold()).split())
    for _ in range(3):
        text = text.removesuffix(".") or text
        if wrapped := _WRAPPED.fullmatch(text):
            text = wrapped[2].strip()
    return text
