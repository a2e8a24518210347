"""How a task is graded: the `[grade]` table of its task.toml."""

from typing import Annotated

from msgspec import Meta, Struct


class Grading(Struct, frozen=True, forbid_unknown_fields=True):
    """The `[grade]` table of a task's task.toml."""

    build: str | None = None
    check: str | None = None
    measure: str | None = None
    baseline: Annotated[float, Meta(gt=0)] | None = None
    target: Annotated[float, Meta(gt=0)] | None = None
    correctness: Annotated[float, Meta(ge=0, le=1)] = 0.5
    """The share of the score that passing the check earns."""

    def __post_init__(self) -> None:
        if self.measure and (None in (self.baseline, self.target) or self.baseline == self.target):
            raise ValueError("measure needs a baseline and a different target")
