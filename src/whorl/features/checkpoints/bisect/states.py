"""The states through which a session's files have come to be as they are."""

import itertools
from collections.abc import Collection, Mapping

from msgspec import Struct

from whorl.features.checkpoints.folds import NOT_BY_CELL, RecordedStep, Saved
from whorl.features.checkpoints.stores import Stores
from whorl.features.checkpoints.workspace.errors import StoreError
from whorl.features.checkpoints.workspace.snapshot import Change, Item, Snapshot, differences
from whorl.features.checkpoints.workspace.store import Store


class State(Struct, frozen=True):
    """The files at the start, after a piece of the session's work, or now."""

    snapshot: str
    """Empty for the files as they are now."""
    steps: tuple[RecordedStep, ...] = ()
    """The work that led to it: a cell's, or what the session did between two cells."""

    @property
    def cell(self) -> int:
        return self.steps[0].cell if self.steps else 0


class Files(Struct, frozen=True):
    """A snapshot, with other contents for some paths."""

    snapshot: Snapshot
    instead: Mapping[bytes, Item | None] = {}

    def get(self, path: bytes) -> Item | None:
        return self.instead[path] if path in self.instead else self.snapshot.get(path)

    def changes_to(self, other: "Files") -> list[Change]:
        """List what differs. This blocks."""
        paths = {change.path for change in differences(self.snapshot, other.snapshot)}
        paths.update(self.instead, other.instead)
        changes = (Change(path, self.get(path), other.get(path)) for path in sorted(paths))
        return [change for change in changes if change.old != change.new]


def of_session(saved: Saved, prompts: Collection[int], stores: Stores) -> tuple[Store, list[State]]:
    """Return the states, oldest first, without the work that has been taken back. Raises `StoreError`.

    `prompts` are those of the current branch.
    """
    if why := saved.why_not_recorded(0):
        raise StoreError(why)
    steps = saved.standing
    if not all(step.snapshot for step in steps):
        raise StoreError(NOT_BY_CELL)
    turns = {*prompts, *(step.prompt for step in steps)}
    checkpoints = (each for prompt, each in saved.by_prompt.items() if prompt in turns and each.snapshot)
    first = next(checkpoints, None)
    if not (first and first.snapshot):
        raise StoreError("this session has saved no files yet")
    store = stores.only([first.root, *(step.root for step in steps)])
    groups = (tuple(group) for _, group in itertools.groupby(steps, _piece_of_work))
    return store, [State(first.snapshot), *(State(group[-1].snapshot, group) for group in groups), State("")]


def _piece_of_work(step: RecordedStep) -> tuple[int, int]:
    return step.prompt, step.cell
