"""The cells that a session has run, each with the number by which users name it."""

from collections.abc import Iterable

from msgspec import Struct

from whorl.core.log.entries import CellResult, CellStarted, CellStatus, ChangeSet, Entry, Input, Reply
from whorl.core.log.transcript import code_of, shown_text


class Cell(Struct, frozen=True):
    """A cell that has ended."""

    number: int
    """The id of its `CellStarted`."""
    result: int
    code: str
    status: CellStatus
    request: str
    """The user's latest message before it."""
    changed: tuple[str, ...]
    """The files that the user was shown it to change."""


def cells_of(entries: Iterable[Entry]) -> list[Cell]:
    """Return the cells among the entries of a branch, or of a whole log."""
    cells = []
    request = ""
    code: dict[str, str] = {}
    started: CellStarted | None = None
    changed: dict[str, None] = {}
    for entry in entries:
        match entry:
            case Input(source="user"):
                request = shown_text(entry)
            case Reply():
                code = {call.id: code_of(call) for call in entry.message.calls}
            case CellStarted():
                started = entry
                changed = {}
            case ChangeSet():
                changed |= dict.fromkeys(entry.paths)
            case CellResult() if started and started.call_id == entry.call_id:
                source = code.get(entry.call_id, "")
                cells.append(Cell(started.id, entry.id, source, entry.status, request, tuple(changed)))
                started = None
    return cells
