"""LongBench v2 (Bai et al., 2024): a choice of four answers about a long text."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from whorl.core.text import encodable
from whorl.lab.tasks import rows, sources
from whorl.lab.tasks.questions import Contexts, Question
from whorl.lab.tasks.rows import Text, Where
from whorl.lab.tasks.task import Task

_PROMPT = """This question is about the text in `context`.

{}

(A) {}
(B) {}
(C) {}
(D) {}

Choose one. Your final message must say "The correct answer is (X)", with its letter for X."""


class Options(sources.Source, frozen=True):
    where: Where = {}


class _Row(Struct, rename={"id": "_id"}):
    context: Text
    question: Text
    choice_A: str | int | float
    choice_B: str | int | float
    choice_C: str | int | float
    choice_D: str | int | float
    answer: Literal["A", "B", "C", "D"]
    id: Text | int | None = None


@dataclass(frozen=True)
class Choice:
    gold: str

    def mark(self, answer: str, details: dict[str, Any]) -> float:
        plain = answer.replace("*", "")
        found = re.search(r"The correct answer is \(([A-D])\)", plain)
        found = found or re.search("The correct answer is ([A-D])", plain)
        given = found[1] if found else None
        details |= {"given": given, "expected": self.gold}
        return float(given == self.gold)

    def reference(self) -> str:
        return f"The correct answer is ({self.gold})"


def load(options: Options, base: Path) -> list[Task]:
    found = sources.find(options, base, "zai-org/LongBench-v2", "data.json")
    contexts = Contexts()
    return [
        Question(
            id=name,
            prompt=encodable(
                _PROMPT.format(row.question.strip(), row.choice_A, row.choice_B, row.choice_C, row.choice_D)
            ),
            context=contexts.pack(row.context),
            key=Choice(row.answer),
            hidden=found.hidden,
        )
        for _, name, row in rows.named(rows.read(found.files, _Row, options.where))
    ]
