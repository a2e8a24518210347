"""Steps: what a session did to the files between two snapshots, or what an undo does to them.

A step is a commit with no parent. It holds the list `changes`, and the trees `old` and `new` with both
versions of each file. So a turn can be undone without any of the snapshots that were taken during it.
"""

from collections.abc import Iterator, Mapping, Sequence

import msgspec
from msgspec import Struct

from whorl.features.checkpoints.workspace import commits, keeping
from whorl.features.checkpoints.workspace.errors import Pruned
from whorl.features.checkpoints.workspace.git import StoreGit
from whorl.features.checkpoints.workspace.snapshot import Change, escaped


class Step(Struct, frozen=True):
    changes: list[Change] = []
    """Folders come before what is in them."""
    not_made: list[Change] = []
    """In a session's step, changes that may be someone else's. In an undo's, those that it leaves out."""
    lost: dict[bytes, str] = {}
    """What was destroyed and cannot be brought back, each with the reason."""
    removed_unsaved: list[bytes] = []
    """Those of `lost` that went away, perhaps to live on under another name."""
    moved_in: list[bytes] = []
    """Older files and folders that came from a place which is not saved."""
    added_unsaved: dict[bytes, str] = {}
    """New folders that no snapshot looks into, and that an undo therefore leaves. Each has the reason."""

    @property
    def is_empty(self) -> bool:
        return not (self.changes or self.not_made or self.lost or self.added_unsaved)

    def reversed(self) -> "Step":
        """Return the step whose undoing makes this one again."""
        return Step([change.reversed() for change in self.changes])


def combined(steps: Sequence[Step]) -> list[Change]:
    """Return the changes that lead from before the first of the steps to after the last."""
    first = {change.path: change.old for step in reversed(steps) for change in step.changes}
    last = {change.path: change.new for step in steps for change in step.changes}
    return [Change(path, first[path], last[path]) for path in sorted(first) if first[path] != last[path]]


def write(git: StoreGit, step: Step, contents: Mapping[bytes, bytes] = {}) -> str:
    """Store a step, and return its id. `contents` has the blobs that it names and the store lacks."""
    name, _ = commits.write(git, contents.values(), _edits(step))
    keeping.keep(git.store, name, keeping.STEPS)
    return name


def read(git: StoreGit, names: Sequence[str]) -> list[Step]:
    """Read steps, and count them as just used. Raises `Pruned`."""
    if not all(keeping.renew(git.store, name, keeping.STEPS) for name in names):
        raise Pruned
    return read_without_renewing(git, names)


def read_without_renewing(git: StoreGit, names: Sequence[str]) -> list[Step]:
    with git.reading() as content:
        return [msgspec.msgpack.decode(content(f"{name}:changes".encode()), type=Step) for name in names]


def _edits(step: Step) -> Iterator[bytes]:
    for change in (*step.not_made, *step.changes):
        for tree, item in ((b"old/", change.old), (b"new/", change.new)):
            if item and item.is_saved:
                yield commits.add(tree + escaped(change.path), item)
    yield commits.add_content(b"changes", msgspec.msgpack.encode(step))
