"""The `[evolve]` table. docs/learning/improving.md describes each key."""

from typing import Annotated

from msgspec import Meta

from whorl.core.messages import Thinking
from whorl.core.settings import Positive, Words
from whorl.features.learning.harness.records import Kind
from whorl.lab.config import Dollars, Table
from whorl.lab.tomlfile import TomlFile


class Options(Table, frozen=True):
    rollouts: Positive | None = None
    tokens: Positive | None = None
    cost: Dollars | None = None
    model: Words | None = None
    thinking: Thinking | None = None
    entries: tuple[Words, ...] = ("*",)
    new: tuple[Kind, ...] = ("prompt", "memory")
    text_size: Annotated[int, Meta(ge=1, le=20_000)] = 2000
    code_size: Annotated[int, Meta(ge=1, le=200_000)] = 10_000
    growth: Annotated[int, Meta(ge=0)] = 12_000
    batch: Annotated[int, Meta(ge=1, le=100)] = 3
    grader_output: bool = True
    seed: int = 0
    capture: bool = False
    new_tasks: Positive = 1


def read(file: TomlFile) -> Options:
    return file.convert(file.data.get("evolve", {}), Options, "evolve")
