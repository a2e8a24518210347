"""Reading a file of questions and answers as tasks."""

import contextlib
import re
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from whorl.core.errors import UsageError
from whorl.core.text import encodable, unix_lines, without_escapes
from whorl.lab.tasks import rows, sources
from whorl.lab.tasks.answers.judging import Judged
from whorl.lab.tasks.answers.matching import Exact, Number
from whorl.lab.tasks.answers.numbers import only_number
from whorl.lab.tasks.questions import Contexts, Packed
from whorl.lab.tasks.rows import Text, Where
from whorl.lab.tasks.task import Attempt, Task, Work, digest_of

_ENDINGS = {
    "exact": "End your final message with the line `Answer: X`, where X is the answer alone.",
    "number": "End your final message with the line `Answer: X`, where X is the number alone.",
    "model": "Give the answer in your final message.",
}
_WITH_CONTEXT = "This question is about the text in `context`."
_DECIMAL_COMMA = re.compile(r"\d,(?:\d{1,2}|\d{4,})(?![\d,])|(?<![\d,])0,\d|\d\.\d{3}[,.]\d")
_DECIMAL_POINT = re.compile(r"\d\.(?:\d{1,2}|\d{4,})(?![\d.])|(?<![\d.])0\.\d|\d,\d{3}[,.]\d")
_SPREADSHEET_ERROR = re.compile(r"#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)")

_Answer = str | int | float | bool


class Columns(Struct, frozen=True, forbid_unknown_fields=True):
    question: Text = "question"
    answer: Text = "answer"
    id: Text = "id"
    context: Text = "context"

    def __post_init__(self) -> None:
        if len(set(msgspec.structs.astuple(self))) < len(self.__struct_fields__):
            raise ValueError("question, answer, id and context each need a column of their own")


class Options(Struct, frozen=True, forbid_unknown_fields=True):
    path: Text
    columns: Columns = Columns()
    where: Where = {}
    grade: Literal["exact", "number", "model"] = "exact"
    judge: Text | None = None
    tolerance: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    decimal: Literal[".", ","] | None = None

    def __post_init__(self) -> None:
        if bool(self.judge) != (self.grade == "model"):
            raise ValueError('grade = "model" and judge, which names that model, go together')
        if (self.tolerance or self.decimal) and self.grade != "number":
            raise ValueError('tolerance and decimal go with grade = "number"')


@dataclass(frozen=True, kw_only=True)
class PlainQuestion(Task):
    context: Packed | None
    key: Exact | Number | Judged

    @property
    def source(self) -> str:
        return self.context.digest if self.context else ""

    @contextlib.asynccontextmanager
    async def attempt(self, workspace: Path) -> AsyncIterator[Attempt]:
        key = self.key

        async def grade(work: Work) -> float:
            if isinstance(key, Judged):
                return await key.grade(work, attempt.details)
            return 0.0 if work.answer is None else key.mark(work.answer, attempt.details)

        async def solve(*_: object) -> str:
            return key.reference()

        attempt = Attempt(grade, {"context": self.context.text()} if self.context else {}, solve=solve)
        yield attempt


def load(options: Options, base: Path) -> list[Task]:
    found = sources.find(sources.Source(options.path), base, "", "*.jsonl")
    read = list(rows.named(rows.read(found.files, _row_type(options.columns), options.where)))
    answers = {place: _accepted(place, row.answer) for place, _, row in read}
    is_table = any(path.suffix.lower() in (".csv", ".tsv") for path in found.files)
    decimal = options.decimal or (_decimal_mark(answers) if is_table and options.grade == "number" else ".")
    contexts = Contexts()
    tasks: list[Task] = []
    for place, name, row in read:
        question = _tidy(row.question)
        if not question:
            raise UsageError(f"{place}: the question is empty.")
        context = contexts.pack(row.context) if row.context else None
        prompt = "\n\n".join(
            filter(None, (_WITH_CONTEXT if context else "", question, _ENDINGS[options.grade]))
        )
        key = _key(options, place, question, answers[place], decimal)
        task = PlainQuestion(
            id=name,
            prompt=prompt,
            digest=digest_of(prompt, context, key),
            start_digest=digest_of(prompt, context),
            hidden=found.hidden,
            judge=options.judge or "",
            context=context,
            key=key,
        )
        tasks.append(task)
    return tasks


def _row_type(columns: Columns) -> Any:
    """Return the type of a row that has these columns. An id or context column must exist if it is named."""
    fields: list[Any] = [("question", str), ("answer", _Answer | list[_Answer])]
    for name, kind in (("id", Text | int), ("context", str)):
        is_named = getattr(columns, name) != name
        fields.append((name, kind) if is_named else (name, kind | None, None))
    return msgspec.defstruct("Row", fields, rename=msgspec.structs.asdict(columns), kw_only=True)


def _tidy(text: str) -> str:
    """Return a cell's text without what an export or a terminal has left in it."""
    return encodable(without_escapes(unix_lines(text))).replace("\0", "").strip()


def _accepted(place: str, answer: _Answer | list[_Answer]) -> tuple[str, ...]:
    """Return a row's right answers as texts."""
    given = answer if isinstance(answer, list) else [answer]
    texts = tuple(_tidy(str(each)) for each in given)
    if not (texts and all(texts)):
        raise UsageError(f"{place}: the answer is empty.")
    for text in filter(_SPREADSHEET_ERROR.fullmatch, texts):
        raise UsageError(f"{place}: the answer {text} is a spreadsheet's error.")
    return texts


def _key(
    options: Options, place: str, question: str, accepted: Sequence[str], decimal: str
) -> Exact | Number | Judged:
    if options.judge:
        return Judged(options.judge, question, tuple(accepted))
    if options.grade == "exact":
        return Exact(tuple(accepted))
    return Number(tuple(_number(place, text, decimal) for text in accepted), options.tolerance, decimal)


def _final_part(answer: str) -> str:
    """Return what follows `####`, with which GSM8K ends a worked answer, or else the whole."""
    return answer.rpartition("####")[2]


def _number(place: str, answer: str, decimal: str) -> Fraction:
    number = only_number(_final_part(answer), decimal)
    if number is None:
        raise UsageError(f"{place}: the answer {answer[-80:]!r} is not one number.")
    return number


def _decimal_mark(answers: dict[str, tuple[str, ...]]) -> str:
    """Return the decimal mark that a table's answers show. Raises `UsageError` if that is unclear."""
    texts = {place: _final_part(accepted[0]) for place, accepted in answers.items()}
    has_comma = any(map(_DECIMAL_COMMA.search, texts.values()))
    if has_comma != any(map(_DECIMAL_POINT.search, texts.values())):
        return "," if has_comma else "."
    for place, text in texts.items():
        if re.search(r"\d,\d", text):
            problem = f"the comma in {text.strip()[:80]!r} may mark decimals or thousands"
            raise UsageError(f'{place}: {problem}. Set tasks.decimal to "," or ".".')
    return "."
