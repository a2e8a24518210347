"""Picking out, from all that differs between two snapshots, what a session did."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec import Struct

from whorl.core import rebuildable
from whorl.features.checkpoints.workspace.snapshot import (
    Change,
    Item,
    Snapshot,
    differences,
    path_and_parents,
)
from whorl.features.checkpoints.workspace.steps import Step
from whorl.features.checkpoints.writes.journal import Record
from whorl.kernel.supervision.write_calls import Action

_MOVES = (Action.MOVE, Action.MOVE_IN)
_HARMLESS = (Action.APPEND, Action.CHANGE_MODE, Action.CREATE)
_REBUILDABLE = "dependency and build folders are not saved"


class Evidence(Struct, frozen=True):
    """What is known of a session's writes. Paths are relative to the workspace's root."""

    records: Sequence[Record] = ()
    doubted: frozenset[bytes] = frozenset()
    """Paths that the session may have changed, or someone else may."""
    owns_all: bool = False
    """A cell ran that could not be watched, so whatever changed meanwhile counts as its work."""
    doubts_all: bool = False
    """Something of the session's that could not be watched was running in the background."""
    written_earlier: frozenset[bytes] = frozenset()
    """Paths whose content the session wrote earlier in this turn, and which are no loss."""
    destroyed: Mapping[bytes, bool] = {}
    """Older files that it harmed where nothing is saved, each with whether it is gone.

    Those outside the workspace have absolute paths.
    """

    @property
    def is_empty(self) -> bool:
        return not (self.records or self.doubted or self.owns_all or self.doubts_all or self.destroyed)


def step_between(
    old: Snapshot, new: Snapshot, evidence: Evidence, is_kept: Callable[[bytes, Item], bool]
) -> Step:
    """Work out the session's step between two snapshots.

    `is_kept` says whether the store has put aside a file that was too large for a snapshot.
    """
    touched = {record.path for record in evidence.records}
    moved = {record.path for record in evidence.records if record.action in _MOVES}

    def is_own(path: bytes) -> bool:
        if path in evidence.doubted:
            return False
        return evidence.owns_all or path in touched or not moved.isdisjoint(path_and_parents(path))

    changes = []
    not_made = []
    for change in differences(old, new):
        if is_own(change.path):
            changes.append(change)
        elif evidence.doubts_all or change.path in evidence.doubted:
            not_made.append(change)

    losses = [
        *_lost_files(old, changes, evidence, is_kept),
        *_lost_in_skipped_folders(old, evidence),
        *_lost_folders(old, new, is_own),
        *_lost_in_unsaved_places(old, evidence),
    ]
    new_folders = [folder for folder in new.skipped - old.skipped if not (old.get(folder) or new.get(folder))]
    return Step(
        changes,
        not_made,
        lost={loss.path: loss.reason for loss in losses},
        removed_unsaved=sorted({loss.path for loss in losses if loss.may_live_on}),
        moved_in=sorted({record.path for record in evidence.records if record.action == Action.MOVE_IN}),
        added_unsaved={
            folder: new.left_out.get(folder, _REBUILDABLE)
            for folder in new_folders
            if is_own(folder) and not rebuildable.is_cache(folder)
        },
    )


class _Loss(Struct, frozen=True):
    """Something that the session destroyed and that an undo cannot bring back."""

    path: bytes
    reason: str
    may_live_on: bool
    """It went away, perhaps to another name."""


def _lost_files(
    old: Snapshot, changes: list[Change], evidence: Evidence, is_kept: Callable[[bytes, Item], bool]
) -> Iterator[_Loss]:
    """Yield the files that were too large to save, and were harmed without being put aside."""
    harmed = {record.path for record in evidence.records if record.action not in _HARMLESS}
    for change in changes:
        if not change.old or change.old.unsaved_size is None or change.path in evidence.written_earlier:
            continue
        is_harmed = not change.new or change.path in harmed or evidence.owns_all
        if is_harmed and not is_kept(change.path, change.old):
            reason = old.left_out.get(change.path, "too large to save")
            yield _Loss(change.path, reason, may_live_on=not change.new)


def _lost_in_skipped_folders(old: Snapshot, evidence: Evidence) -> Iterator[_Loss]:
    """Yield the older files that were harmed in folders that the snapshot had to leave out."""
    first_records = {record.path: record for record in reversed(evidence.records)}
    for record in evidence.records:
        folder = old.skipped_folder_of(record.path)
        was_there = first_records[record.path].existed and record.path not in evidence.written_earlier
        if folder in old.left_out and was_there and record.action not in _HARMLESS:
            assert folder
            yield _Loss(record.path, old.left_out[folder], may_live_on=record.action != Action.WRITE)


def _lost_folders(old: Snapshot, new: Snapshot, is_own: Callable[[bytes], bool]) -> Iterator[_Loss]:
    """Yield the skipped folders that the session has removed."""
    for folder in old.skipped - new.skipped:
        if is_own(folder) and not new.get(folder) and not rebuildable.is_cache(folder):
            reason = old.left_out.get(folder, _REBUILDABLE)
            yield _Loss(folder, reason, may_live_on=folder in old.left_out)


def _lost_in_unsaved_places(old: Snapshot, evidence: Evidence) -> Iterator[_Loss]:
    """Yield the losses outside the project and in dependency folders. A rebuilt file is no loss."""
    for path, is_gone in evidence.destroyed.items():
        if os.path.isabs(path):
            yield _Loss(path, "it is outside the project", may_live_on=is_gone)
        elif is_gone and not any(map(rebuildable.is_cache, path_and_parents(path))):
            yield _Loss(old.skipped_folder_of(path) or path, _REBUILDABLE, may_live_on=False)
