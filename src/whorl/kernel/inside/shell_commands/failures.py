"""Failed commands whose exit codes no code has read. The model is told of them when the cell ends."""

import os
from collections import Counter
from dataclasses import dataclass

from whorl.core.text import count

_MOST_SHOWN = 5


@dataclass(eq=False)
class FailedCommand:
    command: str
    exit_code: int
    timed_out: bool
    last_output: str
    """Empty once the cell has read the output."""

    def describe(self) -> str:
        how = "timed out, with" if self.timed_out else "failed with"
        return f"`{self.command}` {how} exit code {self.exit_code}"


unread: dict[FailedCommand, None] = {}
"""A set that keeps its order. Any thread may add to it, or take from it."""
latest_cell: int | None = None
"""The last cell that was given the result of a failed command."""
os.register_at_fork(after_in_child=unread.clear)


def take_notes() -> list[str]:
    """Empty `unread`. Return a note for each of the first few, with repeats counted, and one for the rest."""
    failures = list(unread)
    for failure in failures:
        unread.pop(failure, None)
    times = Counter(failure.describe() for failure in failures)
    latest = {failure.describe(): failure for failure in failures}
    notes = []
    for description in list(times)[:_MOST_SHOWN]:
        repeats = f" ({times[description]:,} times)" if times[description] > 1 else ""
        output = latest[description].last_output
        ending = f" Its last output:\n{output}" if output else ""
        notes.append(f"{description}{repeats}.{ending}")
    if rest := list(times)[_MOST_SHOWN:]:
        number = sum(times[description] for description in rest)
        codes = ", ".join(map(str, sorted({latest[description].exit_code for description in rest})))
        notes.append(f"{count(number, 'more command')} failed, with exit code {codes}.")
    return notes
