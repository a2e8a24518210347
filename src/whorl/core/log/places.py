"""The places in a session's tree that a user can name and go on from. All of this blocks."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from msgspec import Struct

from whorl.core.errors import UsageError, suggest
from whorl.core.log.entries import (
    CellResult,
    CellStarted,
    Entry,
    Forked,
    Halt,
    Input,
    Labelled,
    Reply,
    Rewound,
)
from whorl.core.log.fold import Fold
from whorl.core.log.store import Log
from whorl.core.messages import Text

_LONGEST_NUMBER = 17
_NOT_RUN = (Text("[This cell was not run: the user went back to before it.]"),)


class Labels(Fold):
    whole_file = True

    entries: dict[str, int] = {}

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, Labelled):
            self.entries[entry.label] = entry.entry


class Place(Struct, frozen=True):
    """The moment just after an entry."""

    entry: int
    cell: int = 0
    """The number of the cell that the entry ends, which is the id of its `CellStarted`."""
    is_in_attempt: bool = False
    """Whether it is in the middle of an attempt that the session took, whose states were not kept."""

    def __str__(self) -> str:
        if self.cell:
            return f"cell {self.cell}"
        return f"entry {self.entry}" if self.entry else "the start"


def named(log: Log, reference: str) -> int:
    """Return the entry that a number or a label names. For a cell's number, that is the cell's result."""
    labels = log.fold(Labels).entries
    is_number = reference.isdecimal() and len(reference) <= _LONGEST_NUMBER
    number = int(reference) if is_number else labels.get(reference, -1)
    if number and number not in log.tree():
        hint = suggest(reference, labels) or " /tree lists them."
        raise UsageError(f"There is no entry or label {reference}.{hint}")
    if not isinstance(log.read(number), CellStarted):
        return number
    for entry in after(log, number):
        if isinstance(entry, CellResult):
            return entry.id
        if isinstance(entry, Rewound | Forked):
            break
    raise UsageError(f"Cell {number} has not ended.")


def at(log: Log, number: int) -> Place:
    """Describe the place after an entry. An attempt's last answer stands for the taking of that attempt."""
    has_user_spoken = False
    for entry in _back_from(log, number):
        has_user_spoken |= isinstance(entry, Input) and entry.source == "user"
        if isinstance(entry, Reply):
            return _in_attempt(log, number) if entry.is_copy else Place(number)
        if isinstance(entry, CellStarted):
            result = log.read(number)
            is_its_result = isinstance(result, CellResult) and result.call_id == entry.call_id
            return Place(number, entry.id if is_its_result else 0)
        if entry.has_effects and not isinstance(log.read(number), CellResult):
            is_brief = not has_user_spoken and _in_attempt(log, number).is_in_attempt
            return Place(number, is_in_attempt=is_brief)
    return Place(number)


def results_of_cells_not_run(log: Log, number: int) -> list[CellResult]:
    """Return a result for each cell that the model had asked for, and that had not run as of an entry."""
    answered = []
    for entry in _back_from(log, number):
        if isinstance(entry, CellResult):
            answered.append(entry.call_id)
        elif isinstance(entry, Reply):
            calls = entry.message.calls[len(answered) :]
            return [CellResult(call.id, _NOT_RUN, "refused") for call in calls]
        elif isinstance(entry, Halt):
            break
    return []


def after(log: Log, number: int) -> Iterator[Entry]:
    """Yield the entries that were logged after one, on any branch."""
    ids = log.tree().ids
    return filter(None, map(log.read, ids[bisect_right(ids, number) :]))


def _back_from(log: Log, number: int) -> Iterator[Entry]:
    """Yield an entry and those before it on its branch, newest first."""
    tree = log.tree()
    while number in tree:
        if entry := log.read(number):
            yield entry
        number = tree.parents[bisect_left(tree.ids, number)]


def _in_attempt(log: Log, number: int) -> Place:
    """An attempt's conversation is copied first, and an entry with effects then takes its variables."""
    for entry in after(log, number):
        if isinstance(entry, CellResult) or (isinstance(entry, Reply) and entry.is_copy):
            return Place(number, is_in_attempt=True)
        if isinstance(entry, Reply | Rewound | Forked):
            break
        if entry.has_effects:
            return Place(entry.id)
    return Place(number)
