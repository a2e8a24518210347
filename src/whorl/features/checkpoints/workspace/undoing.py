"""Working out the changes that take back a session's steps, and leave everyone else's work as it is."""

import contextlib
import os
import stat
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec import Struct

from whorl.core import repository
from whorl.features.checkpoints.workspace import merging, restoring
from whorl.features.checkpoints.workspace.git import StoreGit, blob_id
from whorl.features.checkpoints.workspace.snapshot import Change, Item, Snapshot, path_and_parents, shown
from whorl.features.checkpoints.workspace.steps import Step

_CHANGED_SINCE = "someone else has changed it since"
_NOT_KNOWN = "Whorl cannot tell whose change it is"
_SHARED_WITH_OTHERS = (b"refs/remotes/", b"refs/heads/whorl/")
"""Refs that mirror a remote or hold a sub-agent's work. An undo brings them back, and never moves them."""


class Plan(Struct, frozen=True):
    """What an undo will do."""

    step: Step
    left: dict[bytes, str] = {}
    """What stays as it is, each with the reason."""
    merged: dict[bytes, bytes] = {}
    """Contents that the store lacks, by their ids."""


@dataclass
class Planner:
    """Makes one `Plan`, for the workspace as the snapshot `now` has it."""

    git: StoreGit
    root: bytes
    before: Snapshot | None
    """Git's own files in the state to return to. None if it was pruned, or the steps change none of them."""
    now: Snapshot
    content: Callable[[bytes], bytes]

    def __post_init__(self) -> None:
        self._wanted: dict[bytes, Item | None] = {}
        """What each path that the session changed should come to hold."""
        self._original: dict[bytes, Item | None] = {}
        """What each path held before the first step that names it."""
        self._left: dict[bytes, str] = {}
        self._merged: dict[bytes, bytes] = {}

    def plan(self, steps: Sequence[Step]) -> Plan:
        """Plan how to take back `steps`, which are in the order in which they were made."""
        for step in reversed(steps):
            for change in step.not_made:
                self._original[change.path] = change.old
                self._left.setdefault(change.path, _NOT_KNOWN)
            for change in step.changes:
                self._original[change.path] = change.old
                self._take_back(change)
        self._keep_only_copies(steps)
        self._keep_history()
        now = self.now.get
        changes = [Change(path, now(path), item) for path, item in sorted(self._wanted.items())]
        changes = [change for change in changes if change.old != change.new]
        left = {path: why for path, why in self._left.items() if now(path) != self._original[path]}
        not_made = [Change(path, None, self._original[path]) for path in sorted(left)]
        left = {path: why for path, why in left.items() if self._is_file(path)}
        for step in steps:
            left |= {path: why for path, why in step.added_unsaved.items() if path in self.now.skipped}
            left |= step.lost
        return Plan(Step(changes, not_made), left, self._merged)

    def _take_back(self, change: Change) -> None:
        """Plan to reverse one change, by a merge if someone else has changed the file since."""
        path = change.path
        present = self._planned(path)
        if self._left.get(path) == _NOT_KNOWN:
            return
        if not present and self._take_back_packed_ref(change):
            return
        if present == change.old:
            return
        folder = self.now.skipped_folder_of(path)
        if folder and not self.now.get(path):
            self._left[path] = self.now.left_out.get(folder, "it is in a dependency or build folder now")
        elif present == change.new or self._is_still_on_disk(change):
            self._wanted[path] = change.old
        elif merged := self._merge(present, change):
            self._wanted[path] = merged
        else:
            self._left[path] = _CHANGED_SINCE

    def _is_still_on_disk(self, change: Change) -> bool:
        """Tell whether a file is as a change left it, though only one of two snapshots had room for it."""
        now = self.now.get(change.path)
        if change.path in self._wanted or not (now and change.new) or now.is_saved == change.new.is_saved:
            return False
        with contextlib.suppress(OSError):
            return restoring.item_at(os.path.join(self.root, change.path), change) == change.new
        return False

    def _take_back_packed_ref(self, change: Change) -> bool:
        """Take back a change to a ref that `git gc` has since moved into `packed-refs`, if this is one."""
        parts = repository.split(change.path, self.now.git_folder)
        if not (parts and change.new):
            return False
        folder, name = parts
        if not name.startswith(b"refs/") or self._is_shared(name):
            return False
        path = folder + b"/packed-refs"
        packed = self._planned(path)
        commit = merging.read_packed_refs(self._read(packed)).get(name)
        if not packed or commit != self._read(change.new).strip():
            return False
        if change.old:
            earlier = self._read(change.old).strip()
        elif self.before:
            earlier = merging.read_packed_refs(self._read(self.before.get(path))).get(name, b"")
        else:
            return False
        before = b"%b %b" % (earlier, name) if earlier else b""
        merged = merging.packed_refs(self._read(packed), b"%b %b" % (commit, name), before)
        self._wanted[path] = self._new_item(packed.mode, merged)
        return True

    def _merge(self, present: Item | None, change: Change) -> Item | None:
        """Return the file without the session's change, or None if that clashes with someone else's."""
        sides = (present, change.new, change.old)
        if not present or any(item and not (item.is_saved and stat.S_ISREG(item.mode)) for item in sides):
            return None
        now, after, before = (self._read(item) for item in sides)
        inner = self._path_in_git_folder(change.path)
        merged: bytes | None = None
        if inner is None or inner == b"config":
            merged = merging.text(self.git, now, after, before) if all(sides) else None
        elif inner.startswith(b"logs/"):
            merged = merging.reflog(now, after, before)
        elif inner == b"packed-refs":
            merged = merging.packed_refs(now, after, before)
        elif os.path.basename(inner) == b"index":
            merged = merging.index(self.git, now, after, before)
        if merged is None:
            return None
        if change.old and change.new and present.mode == change.new.mode:  # nobody has changed the mode since
            return self._new_item(change.old.mode, merged)
        return self._new_item(present.mode, merged)

    def _keep_only_copies(self, steps: Sequence[Step]) -> None:
        """Keep what the turn added, if it may be all that is left of something that was not saved."""
        moved_in = {path for step in steps for path in step.moved_in}
        removed = [path for step in steps for path in step.removed_unsaved]
        for path, item in list(self._wanted.items()):
            if self._path_in_git_folder(path) is not None or not self.now.get(path):
                continue
            if not moved_in.isdisjoint(path_and_parents(path)):
                self._leave(path, "it was moved here, and this is its only copy")
            elif removed and item is None:
                self._leave(path, f"it may be the only copy of {shown(removed[0])}")

    def _keep_history(self) -> None:
        """Keep git's objects and reflog, unless the turn made the whole repository."""
        by_folder: dict[bytes, dict[bytes, bytes]] = {}
        for path in {*self._wanted, *self._left}:
            if parts := repository.split(path, self.now.git_folder):
                folder, inner = parts
                by_folder.setdefault(folder, {})[path] = inner
        for folder, paths in by_folder.items():
            head = folder + b"/HEAD"
            if head in self._original and self._original[head] is None:  # the turn made the repository
                self._remove_whole_or_not_at_all(folder)
                continue
            for path, inner in paths.items():
                self._keep_object_or_shared_ref(path, inner)
            # If the turn removed objects, its lines in the log may name commits that are gone.
            if not any(repository.is_object(path) and not self.now.get(path) for path in paths):
                self._keep_reflog_lines(folder + b"/logs/HEAD")
            self._keep_checked_out_branch(folder)
            self._bring_back_objects(folder)

    def _keep_checked_out_branch(self, folder: bytes) -> None:
        """Keep a branch that the turn made, if someone else has switched to it."""
        head = self._planned(folder + b"/HEAD")
        if self.before and head == self.before.get(folder + b"/HEAD"):
            return
        name = self._read(head).strip().removeprefix(b"ref: ")
        branch = folder + b"/" + name
        packed_refs = merging.read_packed_refs(self._read(self._planned(folder + b"/packed-refs")))
        if self._is_to_be_removed(branch) and self.now.get(branch) and name not in packed_refs:
            self._leave(branch, "it is checked out")
            self._wanted.pop(folder + b"/logs/" + name, None)

    def _bring_back_objects(self, folder: bytes) -> None:
        """Restore missing objects, since a `git gc` may have dropped the commits of a ref that comes back."""
        if not self.before:
            return
        for path, item in self.before.extra.items():
            is_object = path.startswith(folder + b"/objects/") and repository.is_object(path)
            if is_object and not self.now.get(path):
                self._wanted[path] = item

    def _remove_whole_or_not_at_all(self, folder: bytes) -> None:
        """Keep all of a repository that the turn made, if any file of it must stay."""
        inside = [path for path in self.now.extra if (path + b"/").startswith(folder + b"/")]
        if not all(map(self._is_to_be_removed, inside)):
            for path in inside:
                self._drop_from_plan(path)
            self._left[folder + b"/HEAD"] = "someone else has used this new repository, so all of it stays"

    def _keep_object_or_shared_ref(self, path: bytes, inner: bytes) -> None:
        if not self.now.get(path):
            return
        is_in_objects = inner.partition(b"/")[0] in (b"objects", b"lfs")
        is_object = is_in_objects and not inner.startswith(b"objects/info/")
        if (is_object and not self._wanted.get(path)) or self._is_shared(inner):
            self._drop_from_plan(path)

    def _keep_reflog_lines(self, path: bytes) -> None:
        present = self.now.get(path)
        if present and present.is_saved and path in self._wanted:
            both = merging.reflog(self._read(present), b"", self._read(self._wanted[path]))
            self._wanted[path] = self._new_item(present.mode, both)

    def _is_shared(self, inner: bytes) -> bool:
        """Tell whether a file of git's belongs to a remote, a sub-agent or another worktree."""
        if inner.startswith(b"worktrees/"):
            return inner.split(b"/")[1] != repository.own_worktree(os.fsdecode(self.root))
        ref = inner.removeprefix(b"logs/")  # a reflog goes with its ref
        return inner == b"worktrees" or (ref + b"/").startswith(_SHARED_WITH_OTHERS)

    def _planned(self, path: bytes) -> Item | None:
        """Return what a path will hold, by the plan so far."""
        return self._wanted.get(path, self.now.get(path))

    def _is_to_be_removed(self, path: bytes) -> bool:
        return path in self._wanted and self._wanted[path] is None

    def _drop_from_plan(self, path: bytes) -> None:
        """Leave a path as it is, without telling the user."""
        self._wanted.pop(path, None)
        self._left.pop(path, None)

    def _leave(self, path: bytes, reason: str) -> None:
        del self._wanted[path]
        self._left[path] = reason

    def _is_file(self, path: bytes) -> bool:
        return any(item and item.blob for item in (self.now.get(path), self._original[path]))

    def _path_in_git_folder(self, path: bytes) -> bytes | None:
        parts = repository.split(path, self.now.git_folder)
        return parts[1] if parts else None

    def _read(self, item: Item | None) -> bytes:
        if not item or not item.is_saved:
            return b""
        return self._merged[item.blob] if item.blob in self._merged else self.content(item.blob)

    def _new_item(self, mode: int, data: bytes) -> Item:
        item = Item(mode, blob_id(data))
        self._merged[item.blob] = data
        return item
