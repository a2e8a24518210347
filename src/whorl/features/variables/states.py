"""Which saved state of the variables belongs to which point in a session's log."""

import os
from pathlib import Path
from typing import NamedTuple

from whorl.agent.interfaces import StateNotKept
from whorl.core.log import lines
from whorl.core.log.entries import CellStarted, Entry
from whorl.core.log.fold import Fold
from whorl.core.log.store import Log
from whorl.kernel.saved import Unreadable
from whorl.kernel.store import Store, number_of

CELLS_REMEMBERED = 200


class VariablesTaken(Entry, frozen=True, tag="variables_taken"):
    """From here on, the variables are those of a saved state."""

    state: int
    """The number of its file, or 0 for no variables."""
    as_of: int = 0
    """The last cell whose effects it holds."""

    forks_from_any_branch = True
    has_effects = True


class RecentCells(Fold):
    """The last state that was taken, and the latest cells since. Only such an entry moves variables back."""

    whole_file = True

    taken: VariablesTaken = VariablesTaken(0)
    numbers: list[int] = []

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, CellStarted):
            self.numbers.append(entry.id)
            del self.numbers[:-CELLS_REMEMBERED]
        elif isinstance(entry, VariablesTaken):
            self.taken = entry
            self.numbers = []


class State(NamedTuple):
    number: int
    """Of its file, or 0 for no variables."""
    cell: int
    """The last cell whose effects it holds."""


def newest_first(store: Store, taken: VariablesTaken) -> list[State]:
    """Return the states that a new kernel may load: those since `taken`, and then that one. This blocks."""
    later = [State(number_of(path), cell) for cell, path in store.snapshots() if cell >= taken.id]
    return [*later, State(taken.state, taken.as_of)] if taken.state else later


def present(store: Store, taken: VariablesTaken, cells: list[int]) -> State:
    """Return the state after `taken` and the `cells` that followed. Raises `StateNotKept`. This blocks."""
    state = next(iter(newest_first(store, taken)), State(0, 0))
    if cells and (state.number == taken.state or state.cell < cells[-1]):
        raise StateNotKept(f"The variables after cell {cells[-1]} were not saved.")
    return _checked(store, state)


def present_in(folder: Path) -> State:
    """Return the present state of the session with this folder. Raises `StateNotKept`. This blocks."""
    recent = RecentCells()
    with folder.with_name(f"{folder.name}.jsonl").open("rb") as file:
        for entry in lines.entries(file.fileno(), os.fstat(file.fileno()).st_size):
            recent.apply(entry)
    return present(Store(folder / "kernel"), recent.taken, recent.numbers)


def after(store: Store, log: Log, entry: int) -> State:
    """Return the state that there was just after an entry. Raises `StateNotKept`. This blocks."""
    tree = log.tree()
    if entry and entry not in tree:
        raise StateNotKept(f"There is no entry {entry}.")
    earlier = (log.read(number) for number in reversed(tree.ids) if number <= entry)
    last = next((found for found in earlier if isinstance(found, CellStarted | VariablesTaken)), None)
    if isinstance(last, VariablesTaken):
        return _checked(store, State(last.state, last.as_of))
    wanted = last.id if last else 0
    for cell, path in store.snapshots():
        if cell == wanted:
            return _checked(store, State(number_of(path), cell))
    if last:
        raise StateNotKept(f"The variables after cell {wanted} were not saved, or were removed to make room.")
    return State(0, 0)


def _checked(store: Store, state: State) -> State:
    try:
        if state.number:
            store.check(state.number)
    except Unreadable as error:
        raise StateNotKept(f"A file of the variables after cell {state.cell} {error}.") from None
    return state
