"""What a snapshot holds, and how two differ.

A snapshot is a commit with no parent. Its tree `files` holds the project as git would show it. Its tree
`extra` holds ignored files and git's own folders. `notes` has what a tree cannot say.
Paths are bytes, relative to the workspace's root.
"""

import os
import stat
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from whorl.core import repository
from whorl.core.text import escaped_controls
from whorl.features.checkpoints.workspace.git import StoreGit

LINK = stat.S_IFLNK
"""The mode of every symbolic link, whose own permissions mean nothing."""


class Item(Struct, frozen=True, array_like=True, gc=False):
    """A file, link or folder, as a snapshot knows it."""

    mode: int
    blob: bytes = b""
    """The id of a file's content or a link's target. A folder has none.

    For a file that the store does not hold, it is `@`, the size and the time of the last change.
    """

    @classmethod
    def unsaved(cls, path: bytes, found: os.stat_result) -> "Item":
        """Describe a file that the store does not hold, by its size and time."""
        time = 0 if repository.is_object(path) else found.st_mtime_ns  # git touches objects that it reuses
        return cls(found.st_mode, b"@%d-%d" % (found.st_size, time))

    @property
    def unsaved_size(self) -> int | None:
        """The size of a file that the store does not hold. None for anything else."""
        return int(self.blob[1:].partition(b"-")[0]) if self.blob.startswith(b"@") else None

    @property
    def is_saved(self) -> bool:
        """Whether the store holds its content."""
        return bool(self.blob) and not self.blob.startswith(b"@")

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def git_mode(self) -> int:
        """The nearest mode that a git tree can hold."""
        if self.mode == LINK:
            return LINK
        return 0o100755 if self.mode & stat.S_IXUSR else 0o100644


class Notes(Struct):
    """What the trees of a snapshot cannot say."""

    modes: dict[bytes, int]
    """Of folders, and of files whose mode git would round off."""
    ignored: list[bytes]
    left_out: dict[bytes, str]
    version: int = 1
    extra: dict[bytes, Item] = {}
    """What the tree `extra` cannot hold as it is: folders, unsaved files, and modes that git rounds off."""
    skipped: list[bytes] = []
    git_folder: bytes = b""


class Freshness(Struct, frozen=True):
    """How up to date a snapshot is. It is not stored."""

    walk: bytes = b""
    """Names the last walk of the whole workspace."""
    walked_at: int = 0
    """In nanoseconds. Whatever last changed before then is as the snapshot has it."""
    smallest_unsaved: int = 0
    """A file of this many bytes or more may be too large for the snapshot."""
    changed: frozenset[bytes] = frozenset()
    """The paths that have been saved anew since the walk."""
    times: dict[bytes, int] = {}
    """By absolute path. A newer file is also as the snapshot has it, if this is its time of change."""


class Snapshot(Struct, frozen=True):
    """The state of a workspace at one time."""

    id: str = ""
    items: dict[bytes, Item] = {}
    ignored: set[bytes] = set()
    left_out: dict[bytes, str] = {}
    """What the user would expect it to hold, with the reason why it does not."""
    extra: dict[bytes, Item] = {}
    """What an undo needs and a diff does not show: ignored files, git's folders and unsaved files."""
    skipped: set[bytes] = set()
    """Folders that were not looked into."""
    git_folder: bytes = b""
    """The way from the root to its git folder, if that is outside it, as for a linked worktree."""
    crowded: set[bytes] = set()
    """Those of `skipped` that hold too many files. They are not counted again, and not stored."""
    freshness: Freshness = Freshness()

    def get(self, path: bytes) -> Item | None:
        return self.items.get(path) or self.extra.get(path)

    def skipped_folder_of(self, path: bytes) -> bytes | None:
        """Return the folder at or above `path` that was not looked into, if there is one."""
        return next((folder for folder in path_and_parents(path) if folder in self.skipped), None)

    def large_files(self, top: bytes, is_folder: bool) -> dict[bytes, Item]:
        """Return the files at or below `top` whose content the store lacks."""
        extra = self.extra
        paths = [path for path in extra if path.startswith(top + b"/")] if is_folder else [top]
        return {path: extra[path] for path in paths if path in extra and extra[path].unsaved_size is not None}

    def why_unknown(self, path: bytes) -> str | None:
        """Return why `items` cannot tell what was at `path`, if it cannot."""
        for place in path_and_parents(path):
            if place in self.ignored or place in self.left_out:
                return self.left_out.get(place, "ignored")
        return None

    def notes(self) -> Notes:
        modes = {path: item.mode for path, item in self.items.items() if item.mode != item.git_mode}
        extra = {
            path: item for path, item in self.extra.items() if not item.is_saved or item.mode != item.git_mode
        }
        return Notes(
            dict(sorted(modes.items())),
            sorted(self.ignored),
            dict(sorted(self.left_out.items())),
            extra=dict(sorted(extra.items())),
            skipped=sorted(self.skipped),
            git_folder=self.git_folder,
        )


class Change(Struct, frozen=True):
    """What a path held before, and what it holds after. None stands for nothing."""

    path: bytes
    old: Item | None
    new: Item | None

    def reversed(self) -> "Change":
        return Change(self.path, self.new, self.old)

    @property
    def verb(self) -> str | None:
        """What happened to a file. None if only a folder is concerned."""
        was_file = self.old and self.old.blob
        is_file = self.new and self.new.blob
        if was_file:
            return "changed" if is_file else "deleted"
        return "added" if is_file else None


class Difference(Struct, frozen=True):
    """How two snapshots differ."""

    changes: list[Change]
    """Folders come before what is in them."""
    unknown: dict[bytes, str]
    """Files that may differ too, with the reason why one of the snapshots cannot tell."""

    @property
    def files(self) -> list[Change]:
        return [change for change in self.changes if change.verb]


def compare(old: Snapshot, new: Snapshot) -> Difference:
    """Compare two snapshots. A file that one of them did not look at is neither added nor deleted."""
    changes = []
    unknown = old.left_out | new.left_out
    for path in old.items.keys() | new.items.keys():
        before, after = old.items.get(path), new.items.get(path)
        if before == after:
            continue
        change = Change(path, before, after)
        reason = (not before and old.why_unknown(path)) or (not after and new.why_unknown(path))
        if not reason:
            changes.append(change)
        elif change.verb:
            unknown[path] = reason
    return Difference(sorted(changes, key=lambda change: change.path), unknown)


def differences(old: Snapshot, new: Snapshot) -> list[Change]:
    """List all changes. A file in a folder that one snapshot skipped is neither added nor deleted."""
    if old.freshness.walk and old.freshness.walk == new.freshness.walk:
        paths = old.freshness.changed | new.freshness.changed
    else:
        before, after = old.items | old.extra, new.items | new.extra
        paths = frozenset(path for path, _ in before.items() ^ after.items())
    changes = [Change(path, old.get(path), new.get(path)) for path in sorted(paths)]
    return [
        change
        for change in changes
        if change.old != change.new
        and (change.old or not old.skipped_folder_of(change.path))
        and (change.new or not new.skipped_folder_of(change.path))
    ]


def load(git: StoreGit, name: str, trees: tuple[str, ...] = ("files", "extra")) -> Snapshot:
    """Read a snapshot from the store, or only some of its trees."""
    notes = msgspec.msgpack.decode(git.run("cat-file", "blob", f"{name}:notes"), type=Notes)
    items = {path: Item(mode) for path, mode in notes.modes.items()}
    extra = dict(notes.extra)
    for row in git.run("ls-tree", "-r", "-z", name, *trees).split(b"\0")[:-1]:
        header, _, place = row.partition(b"\t")
        tree, _, path = place.partition(b"/")
        mode, _, blob = header.split()
        if tree == b"files":
            items[path] = Item(notes.modes.get(path, int(mode, 8)), blob)
        else:
            extra.setdefault(_unescaped(path), Item(int(mode, 8), blob))
    return Snapshot(
        name, items, set(notes.ignored), notes.left_out, extra, set(notes.skipped), notes.git_folder
    )


def escaped(path: bytes) -> bytes:
    """Return a path that a git tree can hold: `%` goes before `.git`, `..` and names that begin with `%`."""
    return b"/".join(map(_escaped_name, path.split(b"/")))


def _escaped_name(name: bytes) -> bytes:
    is_special = name.lower() in (b".git", b"..") or name.startswith(b"%")
    return b"%" + name if is_special else name


def _unescaped(path: bytes) -> bytes:
    return b"/".join(name.removeprefix(b"%") for name in path.split(b"/"))


def path_and_parents(path: bytes) -> Iterator[bytes]:
    """Yield the path, then each folder above it."""
    while path:
        yield path
        path = path.rpartition(b"/")[0]


def shown(path: bytes) -> str:
    """Return a path as one line that is safe to print."""
    return escaped_controls(path.decode(errors="backslashreplace").replace("\n", "\\n"))
