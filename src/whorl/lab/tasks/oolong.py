"""OOLONG (Bertsch et al., 2025): questions that take every line of a long context to answer."""

import ast
import contextlib
import datetime
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from whorl.core.errors import UsageError
from whorl.core.text import encodable
from whorl.lab.tasks import rows, sources
from whorl.lab.tasks.questions import Contexts, Key, Question
from whorl.lab.tasks.rows import Text, Where
from whorl.lab.tasks.task import Task

SYNTH = "oolongbench/oolong-synth"
PROMPT = "The data is in `context`, which begins by describing it.\n\n{}\n\n{}"
ENDING = "End your final message with the answer, in the form asked for, and put nothing after it."

_BOXED = r"Put the answer in \boxed{} in your final message, with commas between the items of a list."
_COMPARISONS = ("more common", "less common", "same frequency")
_SHORT = 20
_DAY = re.compile(r"datetime\.date\((\d+), *(\d+), *(\d+)\)")


class Options(sources.Source, frozen=True):
    subset: Literal["synth", "real"] = "synth"
    split: Annotated[str, Meta(pattern=r"^[\w-]+$")] = "validation"
    where: Where = {}


class _Real(Struct):
    context_window_text: Text
    question: Text
    answer: Text | int | float | Annotated[list[str | int | float], Meta(min_length=1)]
    id: Text | int | None = None


class _Synth(_Real, kw_only=True):
    answer_type: Text


@dataclass(frozen=True)
class Synth:
    gold: str | int | datetime.date
    is_count: bool = False

    def mark(self, answer: str, details: dict[str, Any]) -> float:
        given = _final_answer(answer)
        gold = self.gold
        details |= {"given": given[:200], "expected": str(gold)}
        if given == str(gold) or (given in _COMPARISONS and given in str(gold)):
            return 1.0
        with contextlib.suppress(ValueError, OverflowError):
            if self.is_count:
                return _nearness(_whole(given), int(str(gold)))
            if isinstance(gold, datetime.date):
                from dateutil import parser

                # What a date leaves out would otherwise be today's.
                day = parser.parse(given, default=datetime.datetime.min)
                return float(day == datetime.datetime.combine(gold, datetime.time()))
        return 0.0

    def reference(self) -> str:
        return f"Answer: {self.gold}"


@dataclass(frozen=True)
class Real:
    gold: str

    def mark(self, answer: str, details: dict[str, Any]) -> float:
        box = re.search(r"\\boxed\{\\text\{([^}]{0,2000}+)\}\}", answer)
        box = box or re.search(r"\\boxed\{++([^}]{0,2000}+)\}", answer)
        details |= {"given": (box[1] if box else answer)[:200], "expected": self.gold}
        match _typed(box[1]) if box else answer, _typed(self.gold):
            case int(given), int(gold):
                return _nearness(given, gold)
            case str(word), str(right):
                return float(word.strip().lower() == right.strip().lower())
            case list(items), list(wanted) if wanted:
                return len(set(items) & set(wanted)) / len(wanted)
        return 0.0

    def reference(self) -> str:
        return rf"\boxed{{{self.gold}}}"


def load(options: Options, base: Path) -> list[Task]:
    if options.subset == "real":
        found = sources.find(options, base, "oolongbench/oolong-real", f"dnd/{options.split}.jsonl")
    else:
        found = sources.find(options, base, SYNTH, f"data/{options.split}-*.parquet")
    kind = _Real if options.subset == "real" else _Synth
    ending = _BOXED if options.subset == "real" else ENDING
    contexts = Contexts()
    return [
        Question(
            id=name,
            prompt=PROMPT.format(encodable(row.question).strip(), ending),
            context=contexts.pack(row.context_window_text),
            key=_key(place, row),
            hidden=found.hidden,
        )
        for place, name, row in rows.named(rows.read(found.files, kind, options.where))
    ]


def _key(place: str, row: _Real) -> Key:
    gold: Any = row.answer
    if not isinstance(row, _Synth):
        return Real(", ".join(map(str, gold)) if isinstance(gold, list) else str(gold))
    kind = row.answer_type.upper().removeprefix("ANSWER_TYPE.")
    try:
        if isinstance(gold, str) and gold.startswith("["):  # Python's way of writing a list
            gold = ast.literal_eval(_DAY.sub(lambda day: f"'{day[1]}-{day[2]:0>2}-{day[3]:0>2}'", gold))
        gold = gold[0] if isinstance(gold, list) else gold
        if kind == "DATE":
            rows.library("dateutil", "Marking dates")
            return Synth(datetime.date.fromisoformat(gold))
        return Synth(_whole(str(gold)), is_count=True) if kind == "NUMERIC" else Synth(str(gold))
    except (ValueError, SyntaxError, TypeError, IndexError, RecursionError, MemoryError):
        shown = repr(row.answer)[:80]
        raise UsageError(f"{place}: {shown} is not an answer of the type {row.answer_type}.") from None


def _final_answer(answer: str) -> str:
    if ":" not in answer:
        return answer if len(answer) < _SHORT else (answer.split() or [""])[-1]
    given = re.sub(r"[*\[\]]", "", answer.rpartition(":")[2].strip())
    return next((phrase for phrase in _COMPARISONS if phrase in given and len(given) >= _SHORT), given)


def _whole(text: str) -> int:
    """Read a whole number, which may be written as `3.0`. Raises `ValueError`."""
    return int(re.sub(r"\.0+\s*$", "", text))


def _nearness(given: int, gold: int) -> float:
    return 0.75 ** min(abs(given - gold), 10_000)


def _typed(text: str) -> int | str | list[str]:
    with contextlib.suppress(ValueError):
        return _whole(text)
    return [item.strip() for item in text.split(",") if item.strip()] if "," in text else text
