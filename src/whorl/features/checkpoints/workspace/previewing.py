"""Finding how a few paths differ from a snapshot, at a cost that does not grow with the workspace."""

import os
from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from whorl.core.settings import Settings
from whorl.features.checkpoints.workspace import diffs, saving
from whorl.features.checkpoints.workspace.git import StoreGit
from whorl.features.checkpoints.workspace.scanning import Rules, Scan
from whorl.features.checkpoints.workspace.snapshot import Change, Snapshot, path_and_parents

MOST_PATHS = 1000
"""For more, a snapshot is the better way."""


class _NarrowScan(Scan):
    """Walks only to some paths. What an earlier snapshot did not ignore is not ignored now."""

    def __init__(self, git: StoreGit, rules: Rules, earlier: Snapshot, paths: Collection[bytes]) -> None:
        places = {place for path in paths for place in path_and_parents(path)}
        self._entries: dict[bytes, list[bytes]] = {}
        for place in places:
            self._entries.setdefault(os.path.dirname(place), []).append(place)
        never_ignored = {place for place in places if place in earlier.items}
        super().__init__(git, replace(rules, most_files=len(places)), earlier.crowded, never_ignored, earlier)

    def _tracked(self, tree: bytes) -> Iterable[bytes]:
        return ()

    def _list(self, folder: bytes) -> Iterator[bytes]:
        return iter(self._entries.get(folder.removesuffix(b"/"), ()))


def changes_at(
    git: StoreGit, rules: Rules, old: Snapshot, paths: set[bytes], settings: Settings
) -> list[Change]:
    """Return the old and new state of the paths that are shown. The store gets their new contents."""
    scan = _NarrowScan(git, rules, old, paths)
    new = saving.store_contents(scan, settings)
    changes = [Change(path, old.get(path), new.get(path)) for path in sorted(paths)]
    # The scan leaves out some files that exist, such as ignored ones.
    known = [
        change for change in changes if change.new or not os.path.lexists(rules.root + b"/" + change.path)
    ]
    return diffs.shown_among(known, old, new)
