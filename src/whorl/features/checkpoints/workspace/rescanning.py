"""Scanning only what may have changed since an earlier scan, at a cost that follows the changes."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping

from whorl.core import rebuildable, repository
from whorl.features.checkpoints.workspace.git import StoreGit
from whorl.features.checkpoints.workspace.scanning import Listing, Rules, Scan, folder_version, tracked_in
from whorl.features.checkpoints.workspace.snapshot import Snapshot, path_and_parents
from whorl.features.checkpoints.writes.journal import status_of

_RULE_FILES = (b".gitignore", *rebuildable.MARKERS)


class Rescan(Scan):
    """Walks only to some paths. A folder on the way is listed again if its entries may have changed.

    What the earlier snapshot did not ignore is not ignored now, unless a file has become a folder or the
    reverse, since some rules are only for folders.
    """

    def __init__(
        self,
        git: StoreGit,
        rules: Rules,
        earlier: Snapshot,
        listings: Mapping[bytes, Listing],
        paths: Iterable[bytes],
    ) -> None:
        self._earlier_listings = listings
        self._wanted: dict[bytes, list[bytes]] = {}
        for place in {place for path in paths for place in path_and_parents(path)}:
            if os.path.basename(place) not in (b".", b".."):
                self._wanted.setdefault(os.path.dirname(place), []).append(place)
        self._entered: set[bytes] = set()
        self.covered: set[bytes] = {b"."}
        """The paths on which this scan, and not the earlier one, now has the say."""
        super().__init__(git, rules, earlier.crowded, set(), earlier)
        self._cover_lost_folders()

    def _tracked(self, tree: bytes) -> Iterable[bytes]:
        return ()

    def _may_be_ignored(self, path: bytes) -> bool:
        earlier = self.earlier.items.get(path)
        now = status_of(self.root + b"/" + path) if earlier else None
        return not (earlier and now and earlier.is_folder == stat.S_ISDIR(now.st_mode))

    def _list(self, folder: bytes) -> Iterator[bytes]:
        name = folder.removesuffix(b"/")
        self._entered.add(name)
        self.covered.add(name)
        earlier = self._earlier_listings.get(name)
        if earlier and earlier.version == folder_version(os.stat(os.path.join(self.root, folder))):
            paths = [path for path in self._wanted.get(name, ()) if os.path.lexists(self.root + b"/" + path)]
        else:
            paths = list(super()._list(folder))
            self.covered.update(earlier.paths if earlier else ())
        self.covered.update(paths)
        return iter(paths)

    def _cover_lost_folders(self) -> None:
        """Cover all that was below the folders which are gone, or are no longer looked into."""
        waiting = list(self.covered - self._entered)
        while waiting:
            if listing := self._earlier_listings.get(waiting.pop()):
                self.covered.update(listing.paths)
                waiting += listing.paths

    @property
    def lost_folders(self) -> set[bytes]:
        return {path for path in self.covered - self._entered if path in self._earlier_listings}


def changes_rules(git: StoreGit, root: bytes, snapshot: Snapshot, changed: Iterable[bytes]) -> bool:
    """Tell whether changes to these paths may alter how a scan treats other paths."""
    for path in changed:
        folder, inner = repository.split(path, snapshot.git_folder) or (None, None)
        if os.path.basename(path) in _RULE_FILES or inner in (b"", b"info/exclude"):
            return True
        if folder and os.path.basename(path) == b"index":
            if b"/modules/" in folder:  # nothing here says where that submodule's files are
                return True
            checkout = b"" if folder == snapshot.git_folder else folder.removesuffix(b".git")
            if _tracks_ignored_file(git, root, checkout, snapshot):
                return True
    return False


def ignores_tracked_file(git: StoreGit, root: bytes, old: Snapshot, new: Snapshot) -> bool:
    """Tell whether a rescan has ignored a path that git tracks, as when a committed `dist` is built again."""
    checkouts = {_checkout_around(root, path) for path in new.ignored - old.ignored}
    return any(_tracks_ignored_file(git, root, checkout, new) for checkout in checkouts)


def _checkout_around(root: bytes, path: bytes) -> bytes:
    """Return the path of the innermost checkout around a path. It is empty or ends in a slash."""
    folders = path_and_parents(os.path.dirname(path))
    return next(
        (folder + b"/" for folder in folders if os.path.lexists(root + b"/" + folder + b"/.git")), b""
    )


def _tracks_ignored_file(git: StoreGit, root: bytes, checkout: bytes, snapshot: Snapshot) -> bool:
    tracked = (checkout + path for path in tracked_in(git, os.path.join(root, checkout)))
    others = (path for path in tracked if path not in snapshot.items)
    return any(not snapshot.ignored.isdisjoint(path_and_parents(path)) for path in others)
