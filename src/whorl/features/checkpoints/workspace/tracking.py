"""Saving a workspace again and again, with one walk of it for all the sessions of this process.

After the walk, a save looks only at the paths that the caller or the watcher names. Neither is trusted
to name everything: each snapshot's `Freshness` lets the supervisor tell if a file is newer than its copy.
"""

import contextlib
import enum
import os
import threading
import time
import weakref
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from whorl.core.git import GitError
from whorl.core.settings import Settings
from whorl.features.checkpoints.workspace import keeping, saving
from whorl.features.checkpoints.workspace.git import StoreGit
from whorl.features.checkpoints.workspace.rescanning import Rescan, changes_rules, ignores_tracked_file
from whorl.features.checkpoints.workspace.saving import Index
from whorl.features.checkpoints.workspace.scanning import Listing, Rules, Scan, TooManyFiles
from whorl.features.checkpoints.workspace.snapshot import Freshness, Item, Notes, Snapshot
from whorl.features.checkpoints.workspace.watching import Watcher
from whorl.features.checkpoints.writes.journal import may_have_changed_since

_MOST_CHANGED = 5000
"""Once this many paths have changed since the walk, the next save walks again."""
_SMALLEST_WATCHED = 100_000
"""Bytes of an index, which is about 1,000 files. A smaller workspace is walked in a moment."""


class Look(enum.Enum):
    """How much of the workspace a save must see."""

    NAMED = enum.auto()
    """The paths that the caller names."""
    CHANGED = enum.auto()
    """All that has changed, by the watcher if there is one."""
    EVERYTHING = enum.auto()
    """Every file, since no supervisor would notice one that was missed."""


@dataclass(frozen=True)
class Request:
    """What a session asks of a save."""

    session: str
    rules: Rules
    settings: Settings
    last: Snapshot | None
    is_checkpoint: bool
    look: Look
    paths: Collection[bytes]
    time: float
    """When it was made, by the monotonic clock. A walk that began later serves it."""

    @property
    def limits(self) -> object:
        return self.rules, self.settings.checkpoint_file_size, self.settings.checkpoint_size


@dataclass
class _Known:
    """What the latest walk found, with the changes since."""

    index: Index
    notes: Notes
    freshness: Freshness
    listings: dict[bytes, Listing]
    limits: object
    began: float
    room_for_ignored: int
    holds_rebuildable: bool
    """Whether it holds a folder only because a turn began with it, which the next checkpoint leaves out."""
    holder: str
    """The session whose ref keeps the snapshot."""


class Tracker:
    """What this process knows of one workspace. Its methods block, and need the store's lock."""

    _by_store: "weakref.WeakValueDictionary[Path, Tracker]" = weakref.WeakValueDictionary()

    def __init__(self) -> None:
        self.queue = threading.Lock()
        """Taken before the store's lock, which can only be polled."""
        self._known: _Known | None = None
        self._watcher: Watcher | None = None

    @classmethod
    def of(cls, store: Path) -> "Tracker":
        return cls._by_store.setdefault(store, cls())

    def save(self, git: StoreGit, request: Request, walk: Callable[[Rules], tuple[Scan, Index]]) -> Snapshot:
        """Save the workspace, and keep the snapshot as the session's latest."""
        # After a failure nothing is known, since the watcher's events have been used up.
        known, self._known = self._known, None
        now = keeping.file_time(git.store)
        watched = self._watcher.changed() if self._watcher else None
        paths = {*request.paths, *(watched or ())}
        if known and not _can_serve(git, known, request, is_watched=watched is not None):
            known = None
        if known and not self._rescan(git, known, request, paths, now):
            known = None
        if known and watched is None and self._watcher:
            self._watcher = None  # it has missed something, so the next checkpoint walks
        known = known or self._walk(git, request, walk, now)
        keeping.keep_latest(git.store, request.session, known.index.snapshot.id)
        known.holder = request.session
        self._known = known
        return replace(known.index.snapshot, freshness=known.freshness)

    def _walk(
        self, git: StoreGit, request: Request, walk: Callable[[Rules], tuple[Scan, Index]], now: int
    ) -> _Known:
        began = time.monotonic()
        root = request.rules.root
        if not self._watcher and _is_large(git.store, root):
            with contextlib.suppress(OSError):
                self._watcher = Watcher(root)
        scan, index = walk(self._watched(request.rules))
        snapshot = index.snapshot
        smallest = _smallest_unsaved(snapshot.extra.values(), request.settings)
        return _Known(
            index=index,
            notes=snapshot.notes(),
            freshness=Freshness(os.urandom(8), now, smallest),
            listings=_trusted(scan.listings, now),
            limits=request.limits,
            began=began,
            room_for_ignored=request.rules.most_files - len(scan.found_ignored),
            holds_rebuildable=scan.holds_rebuildable,
            holder=request.session,
        )

    def _rescan(self, git: StoreGit, known: _Known, request: Request, paths: set[bytes], now: int) -> bool:
        """Bring `known` up to date with these paths. Return False if that takes a walk."""
        old, rules = known.index.snapshot, request.rules
        if len(paths) + len(known.freshness.changed) + len(known.freshness.times) > _MOST_CHANGED:
            return False
        try:
            scan = Rescan(git, self._watched(rules), old, known.listings, paths)
            known.room_for_ignored -= sum(1 for path in scan.found_ignored if not old.get(path))
            if known.room_for_ignored < 0 or not scan.crowded <= old.crowded:
                return False
            known.holds_rebuildable |= scan.holds_rebuildable
            if request.is_checkpoint and known.holds_rebuildable:
                return False
            times = _times_of_newer(scan, known.freshness.walked_at, now)
            index, known.notes, changed = saving.save_changes(
                scan, request.settings, known.index, known.notes
            )
        except (TooManyFiles, GitError, FileNotFoundError, NotADirectoryError):
            return False
        new = index.snapshot
        if len(new.items) > rules.most_files or changes_rules(git, rules.root, new, changed):
            return False
        if ignores_tracked_file(git, rules.root, old, new):
            return False
        known.index = index
        for folder in scan.lost_folders:
            del known.listings[folder]
        known.listings |= _trusted(scan.listings, now)
        smallest = _smallest_unsaved(list(filter(None, map(new.extra.get, changed))), request.settings)
        known.freshness = replace(
            known.freshness,
            smallest_unsaved=min(smallest, known.freshness.smallest_unsaved),
            changed=known.freshness.changed | changed,
            times=known.freshness.times | times,
        )
        return True

    def _watched(self, rules: Rules) -> Rules:
        return replace(rules, before_listing=self._watcher.watch) if self._watcher else rules


def _can_serve(git: StoreGit, known: _Known, request: Request, is_watched: bool) -> bool:
    """Tell whether a rescan can give what a request asks for."""
    snapshot, last = known.index.snapshot, request.last
    if known.limits != request.limits or keeping.latest(git.store, known.holder) != snapshot.id:
        return False
    if request.is_checkpoint and known.holds_rebuildable:
        return False
    if last and not request.is_checkpoint and any(map(last.get, snapshot.skipped - last.skipped)):
        return False  # another session's checkpoint has left out what this turn began by saving
    if known.began > request.time or request.look is Look.NAMED:
        return True
    return is_watched and request.look is Look.CHANGED


def _trusted(listings: dict[bytes, Listing], now: int) -> dict[bytes, Listing]:
    """Take its version from each folder that could change again without getting a new one."""
    return {
        folder: Listing((0, 0), listing.paths) if may_have_changed_since(listing.version[1], now) else listing
        for folder, listing in listings.items()
    }


def _times_of_newer(scan: Scan, walked_at: int, now: int) -> dict[bytes, int]:
    """Return the time of change of each path that a scan found to be newer than the walk, and at rest."""
    found = scan.found | scan.found_ignored | scan.found_in_git
    return {
        os.path.normpath(os.path.join(scan.root, path)): status.st_ctime_ns
        for path, status in found.items()
        if may_have_changed_since(status.st_ctime_ns, walked_at)
        and not may_have_changed_since(status.st_ctime_ns, now)
    }


def _smallest_unsaved(items: Collection[Item], settings: Settings) -> int:
    sizes = [item.unsaved_size for item in items if item.unsaved_size is not None]
    return min([int(settings.checkpoint_file_size * saving.MEGABYTE), *sizes])


def _is_large(store: Path, root: bytes) -> bool:
    indexes = (store / saving.INDEX, Path(os.fsdecode(root), ".git", "index"))
    return any(index.is_file() and index.stat().st_size >= _SMALLEST_WATCHED for index in indexes)
