"""OOLONG-Pairs (Zhang et al., 2025): list the pairs of users whose lines meet a condition."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from whorl.core.errors import UsageError
from whorl.core.text import encodable
from whorl.lab.tasks import oolong, rows, sources
from whorl.lab.tasks.questions import ANSWER_FILE, Contexts, Packed, Question
from whorl.lab.tasks.rows import Text, Where
from whorl.lab.tasks.task import Task

Pair = tuple[int, int]

ENDING = (
    "Give each pair as (id, id), and no other numbers. Put them in your final message or, if they are many, "
    f"in the file {ANSWER_FILE}, which is then marked in its place."
)

# The answers hold for one text of the contexts, so both are pinned.
_QUESTIONS_AT = "d1e1522b86ac0c169bbc890b0471408aaa29e8fa"
_CONTEXTS_AT = "f0d59eaf0febf130664cfceb710436c8e3216b2b"
_PAIR = r"(?<!\d)(\d{1,18})\s*,\s*(\d{1,18})(?!\d)"


class Options(sources.Source, frozen=True):
    context_len: Annotated[int, Meta(ge=1)] = 32768
    contexts: Text | None = None
    """OOLONG's rows, for questions that have no context of their own."""


class _Row(Struct):
    question: Text
    answer: list[str | Pair]
    id: Text | int | None = None
    context_window_text: Text | None = None


class _Window(Struct):
    context_window_text: Text


@dataclass(frozen=True)
class Pairs:
    gold: Packed

    @classmethod
    def of(cls, pairs: Iterable[Pair]) -> "Pairs":
        return cls(Packed.of(f"({low},{high})" for low, high in sorted(map(_ordered, pairs))))

    def mark(self, answer: str, details: dict[str, Any]) -> float:
        given = _pairs_in(answer)
        gold = _pairs_in(self.gold.text())
        right = len(given & gold)
        details |= {"given": len(given), "expected": len(gold), "right": right}
        return 2 * right / (len(given) + len(gold)) if given or gold else 1.0

    def reference(self) -> str:
        return self.gold.text()


def load(options: Options, base: Path) -> list[Task]:
    name = f"data/oolong-pairs-{options.context_len}.json"
    found = sources.find(options, base, "mit-oasys/oolong-pairs", name, revision=_QUESTIONS_AT)
    contexts = Contexts()
    shared = ""
    hidden = found.hidden
    tasks: list[Task] = []
    for place, name, row in rows.named(rows.read(found.files, _Row)):
        if not (row.context_window_text or shared):
            if options.path and not options.contexts:
                raise UsageError(f"{place}: it has no context_window_text, and tasks.contexts is not set.")
            shared, more = _shared_context(options, base)
            hidden += more
        context = row.context_window_text or shared
        tasks.append(
            Question(
                id=name,
                prompt=oolong.PROMPT.format(encodable(row.question).strip(), ENDING),
                context=contexts.pack(context),
                key=Pairs.of(_gold(place, row, context)),
                takes_file=True,
                hidden=hidden,
            )
        )
    return tasks


def _shared_context(options: Options, base: Path) -> tuple[str, tuple[str, ...]]:
    """Return OOLONG's context, and its files' paths, which must be hidden since they hold the labels."""
    source = sources.Source(options.contexts)
    found = sources.find(source, base, oolong.SYNTH, "data/validation-*.parquet", revision=_CONTEXTS_AT)
    where: Where = {"dataset": "trec_coarse", "context_len": options.context_len}
    return next(rows.read(found.files, _Window, where))[1].context_window_text, found.hidden


def _gold(place: str, row: _Row, context: str) -> set[Pair]:
    gold = set[Pair]()
    for item in row.answer:
        pairs = _pairs_in(item) if isinstance(item, str) else {_ordered(item)}
        if len(pairs) != 1:
            raise UsageError(f"{place}: {repr(item)[:80]} in the answer is not a pair of ids.")
        gold |= pairs
    users = set(map(int, re.findall(r"User: (\d{1,18})", context)))
    if unknown := {user for pair in gold for user in pair} - users:
        raise UsageError(f"{place}: the answer names the user {min(unknown)}, who is not in the context.")
    return gold


def _pairs_in(text: str) -> set[Pair]:
    found = re.findall(rf"\(\s*{_PAIR}\s*\)", text) or re.findall(_PAIR, text)
    return {_ordered((int(one), int(other))) for one, other in found}


def _ordered(pair: Pair) -> Pair:
    return min(pair), max(pair)
