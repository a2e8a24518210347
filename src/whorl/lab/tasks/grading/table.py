"""How a task is graded: the `[grade]` table of its task.toml."""

import math
from pathlib import PurePath
from typing import Annotated

from msgspec import Meta, Struct

from whorl.core.settings import Words

_ALWAYS_SHOWN = ("build", "check", "measure", "baseline", "target", "correctness")


class Grading(Struct, frozen=True, forbid_unknown_fields=True):
    """The `[grade]` table of a task's task.toml."""

    build: str | None = None
    check: str | None = None
    measure: str | None = None
    baseline: Annotated[float, Meta(gt=0)] | None = None
    target: Annotated[float, Meta(gt=0)] | None = None
    correctness: Annotated[float, Meta(ge=0, le=1)] = 0.5
    """The share of the score that passing the check earns."""
    tests: Words | None = None
    """The built-in grader's command. It runs with the task's tests folder laid over the workspace."""
    must_pass: tuple[Words, ...] = ()
    """The ids of the tests that decide, in place of the exit code."""
    expect_failures: bool = False
    """Whether tests may fail in a run that earns the whole score."""
    may_change: tuple[Words, ...] = ()
    """Globs for the tests and settings that are graded as the agent left them."""
    protect: tuple[Words, ...] = ()
    """Globs for more files that are graded as they were at the start."""
    range: tuple[float, float] = (0, 1)
    """The lowest and the highest score."""
    moved_from: Words | None = None
    """A folder whose path, in `tests` and in the hidden tests, stands for the workspace."""

    def __post_init__(self) -> None:
        if self.measure and (None in (self.baseline, self.target) or self.baseline == self.target):
            raise ValueError("measure needs a baseline and a different target")
        if self.tests and self.check:
            raise ValueError("give tests or check, and not both")
        if not -math.inf < self.range[0] < self.range[1] < math.inf:
            raise ValueError("range needs the lowest score, and then a higher one")
        if self.measure and self.range != (0, 1):
            raise ValueError("with measure, the range is 0 to 1")
        for pattern in (*self.may_change, *self.protect):
            if PurePath(pattern).is_absolute() or ".." in PurePath(pattern).parts:
                raise ValueError(f"{pattern} is not a path from the top of the workspace")

    def __repr__(self) -> str:
        """Leave out the later keys that are not set, since tasks' stored digests hash this text."""
        usual = Grading()
        values = {name: getattr(self, name) for name in self.__struct_fields__}
        shown = [name for name in values if name in _ALWAYS_SHOWN or values[name] != getattr(usual, name)]
        return f"Grading({', '.join(f'{name}={values[name]!r}' for name in shown)})"
