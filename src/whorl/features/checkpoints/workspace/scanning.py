"""Finding what a snapshot should hold.

Git only says what is ignored and what is tracked. The walk is ours, because git's cannot be bounded,
stops at nested repositories and does not see empty folders.
"""

import contextlib
import functools
import itertools
import os
import stat
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, NamedTuple

from msgspec import Struct

from whorl.core import rebuildable
from whorl.core.git import GitError
from whorl.core.repository import git_folder
from whorl.features.checkpoints.workspace.errors import StoreError, reason_of
from whorl.features.checkpoints.workspace.git import StoreGit
from whorl.features.checkpoints.workspace.snapshot import Snapshot, path_and_parents

_BATCH = 1000
_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)


class TooManyFiles(StoreError):
    """The workspace is over `checkpointFiles`. `paths` are those that were found until then."""

    def __init__(self, message: str, paths: Iterable[bytes]) -> None:
        super().__init__(message)
        self.paths = paths


class Rules(Struct, frozen=True):
    """Where and how far a scan goes."""

    root: bytes
    most_files: int
    private: frozenset[bytes]
    """Whorl's own paths, which are left out."""
    before_listing: Callable[[bytes], None] | None = None


class Listing(NamedTuple):
    """The entries of a folder, as they were while it had this version."""

    version: tuple[int, int]
    paths: list[bytes]


def folder_version(status: os.stat_result) -> tuple[int, int]:
    return status.st_ino, status.st_ctime_ns


@dataclass
class Scan:
    """Walks a workspace as it is made, and sorts the files and folders by how a snapshot treats them."""

    git: StoreGit
    rules: Rules
    known_crowded: set[bytes]
    """The walk leaves out these folders."""
    never_ignored: set[bytes]
    earlier: Snapshot
    """No folder that this holds is skipped as one that can be rebuilt."""

    def __post_init__(self) -> None:
        self.root = self.rules.root
        self.most_files = self.rules.most_files
        self.found: dict[bytes, os.stat_result] = {}
        """The project as git would show it."""
        self.found_ignored: dict[bytes, os.stat_result] = {}
        self.found_in_git: dict[bytes, os.stat_result] = {}
        self.ignored: set[bytes] = set()
        self.skipped: set[bytes] = set()
        self.crowded: set[bytes] = set()
        self.left_out: dict[bytes, str] = {}
        self.listings: dict[bytes, Listing] = {}
        self.holds_rebuildable = False
        """Whether it went into a folder only because `earlier` holds it."""
        self._git_folders: list[bytes] = []
        checkouts = [b""]
        while checkouts:
            checkouts += self._walk(checkouts.pop())
        self._take_ignored()
        self.found_ignored[b"."] = os.stat(self.root)  # for its permissions
        self.git_folder = outer_git_folder(self.root)
        for folder in filter(None, (*self._git_folders, self.git_folder)):
            self.found_in_git.update(self._all_below(folder, is_git=True))

    def _walk(self, top: bytes) -> list[bytes]:
        """Walk one checkout, whose path is empty or ends in a slash. Return the checkouts nested in it."""
        tree = os.path.join(self.root, top)
        for path in self._tracked(tree):
            for place in path_and_parents(top + path):
                if place in self.never_ignored:
                    break
                self.never_ignored.add(place)
        folders: list[bytes] = [top]
        nested: list[bytes] = []
        with ignore_rules(self.git, tree) as ignored_among:
            while folders:
                paths = itertools.chain.from_iterable(map(self._list_outside_git, folders))
                folders = []  # those of the next level
                while batch := list(itertools.islice(paths, _BATCH)):
                    untracked = [path[len(top) :] for path in batch if self._may_be_ignored(path)]
                    self.ignored.update(top + path for path in ignored_among(untracked))
                    for path in batch:
                        if path in self.ignored or not self._take(path):
                            continue
                        if os.path.lexists(os.path.join(self.root, path, b".git")):
                            nested.append(path + b"/")
                        else:
                            folders.append(path + b"/")
                    self._check_limits()
        return nested

    def _tracked(self, tree: bytes) -> Iterable[bytes]:
        return tracked_in(self.git, tree)

    def _may_be_ignored(self, path: bytes) -> bool:
        return path not in self.never_ignored

    def _check_limits(self) -> None:
        self.git.raise_if_stopped()
        if len(self.found) > self.most_files:
            why = f"{os.fsdecode(self.root)} holds more than {self.most_files:,} files (checkpointFiles)"
            raise TooManyFiles(why, self.found)

    def _take(self, path: bytes) -> bool:
        """Note a path that no rule ignores. Return whether it is a folder to go into."""
        status = self._status(path)
        if status is None:
            if path not in self.left_out and os.path.lexists(self.root + b"/" + path):
                self.ignored.add(path)
            return False
        self.found[path] = status
        return stat.S_ISDIR(status.st_mode)

    def _take_ignored(self) -> None:
        """Note the ignored files, within their own limit. A folder that does not fit is left out whole."""
        for top in sorted(self.ignored):
            room = max(self.most_files - len(self.found_ignored), 1)
            found = dict(itertools.islice(self._all_below(top, is_git=False), room + 1))
            if len(found) > room:
                self._leave_out_crowded(top)
            else:
                self.found_ignored |= found

    def _all_below(self, top: bytes, is_git: bool) -> Iterator[tuple[bytes, os.stat_result]]:
        """Yield `top` and everything below it, except folders that can be rebuilt and git's lock files."""
        waiting = [top]
        while waiting:
            path = waiting.pop()
            status = None if is_git and path.endswith(b".lock") else self._status(path)
            if status is None:
                continue
            if stat.S_ISDIR(status.st_mode):
                self.git.raise_if_stopped()
                if not is_git and self._is_rebuildable(path):
                    self.skipped.add(path)
                    continue
                waiting += self._list(path + b"/")
            yield path, status

    def _is_rebuildable(self, folder: bytes) -> bool:
        if b"/.git/" in folder:
            return False
        is_build = folder in self.ignored and rebuildable.is_build(folder)
        if not (is_build or rebuildable.is_dependency_or_cache(self.root + b"/" + folder)):
            return False
        is_held = self.earlier.get(folder) is not None
        self.holds_rebuildable |= is_held
        return not is_held

    def _status(self, path: bytes) -> os.stat_result | None:
        """Return a path's status, or None if a snapshot cannot or must not hold it."""
        try:
            status = os.lstat(self.root + b"/" + path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            self._leave_out(path, reason_of(error))
            return None
        kind = stat.S_IFMT(status.st_mode)
        if path in self.rules.private:
            self.skipped.add(path)
        elif path in self.known_crowded:
            self._leave_out_crowded(path)
        elif kind == stat.S_IFDIR and not os.access(self.root + b"/" + path, os.R_OK | os.X_OK):
            self._leave_out(path, "permission denied")
            self.found_ignored[path] = status  # so that an undo can give it its permissions back
        elif kind in _KINDS:
            return status
        return None

    def _list_outside_git(self, folder: bytes) -> Iterator[bytes]:
        for path in self._list(folder):
            if path[len(folder) :].lower() == b".git":
                self._git_folders.append(path)
            else:
                yield path

    def _list(self, folder: bytes) -> Iterator[bytes]:
        if self.rules.before_listing:
            self.rules.before_listing(folder)
        place = os.path.join(self.root, folder)
        try:
            listing = self.listings[folder.removesuffix(b"/")] = Listing(folder_version(os.stat(place)), [])
            with os.scandir(place) as entries:
                for entry in entries:
                    listing.paths.append(folder + entry.name)
                    yield listing.paths[-1]
        except OSError as error:
            if not folder:
                raise
            if not isinstance(error, FileNotFoundError | NotADirectoryError):  # it has just been removed
                self._leave_out(folder[:-1], reason_of(error))

    def _leave_out(self, folder: bytes, reason: str) -> None:
        self.left_out[folder] = reason
        self.skipped.add(folder)

    def _leave_out_crowded(self, folder: bytes) -> None:
        self.crowded.add(folder)
        self._leave_out(folder, f"no room in the {self.most_files:,} files of checkpointFiles")


def tracked_in(git: StoreGit, tree: bytes) -> list[bytes]:
    """Return the paths that a checkout's git tracks."""
    repository = os.path.join(tree, b".git")
    if os.path.exists(repository):
        with contextlib.suppress(GitError):  # a broken repository tracks nothing
            return git.run("ls-files", "-z", tree=tree, repository=repository).split(b"\0")[:-1]
    return []


def outer_git_folder(root: bytes) -> bytes:
    """Return the relative path of the checkout's git folder if that lies outside it, or else nothing."""
    folder = git_folder(os.fsdecode(root))
    way = os.path.relpath(os.fsencode(folder), root) if folder else b""
    return way if way.partition(b"/")[0] == b".." else b""


@contextlib.contextmanager
def ignore_rules(git: StoreGit, tree: bytes) -> Iterator[Callable[[Sequence[bytes]], list[bytes]]]:
    """Yield a function that picks out the paths that `.gitignore` files or `info/exclude` ignore."""
    repository = pointed_to(os.path.join(tree, b".git"), b"gitdir: ")
    common = pointed_to(os.path.join(repository, b"commondir"), b"")  # a linked worktree has one
    exclude = os.path.join(common if os.path.isdir(common) else repository, b"info", b"exclude")
    rules = ("-c", b"core.excludesFile=" + exclude) if os.path.isfile(exclude) else ()
    command = ("check-ignore", "--no-index", "--stdin", "-z", "--verbose", "--non-matching")
    with contextlib.ExitStack() as stack:

        @functools.cache
        def started() -> tuple[IO[bytes], Iterator[bytes]]:
            stdin, stdout = stack.enter_context(git.start(*rules, *command, tree=tree))
            return stdin, _fields(stdout)

        def send(stdin: IO[bytes], data: bytes) -> None:
            with contextlib.suppress(OSError, ValueError):  # git has ended, and the reader finds out
                stdin.write(data)
                stdin.flush()

        def ignored_among(paths: Sequence[bytes]) -> list[bytes]:
            if not paths:
                return []
            stdin, fields = started()
            # From another thread, because both pipes can fill. The "./" keeps a ":" from being magic.
            data = b"".join(b"./%b\0" % path for path in paths)
            threading.Thread(target=send, args=[stdin, data], daemon=True).start()
            # Git answers with four fields for each path, of which the third is the rule that matched.
            patterns = list(itertools.islice(fields, 4 * len(paths)))[2::4]
            return [path for path, rule in zip(paths, patterns, strict=True) if rule[:1] not in (b"", b"!")]

        yield ignored_among


def pointed_to(path: bytes, prefix: bytes) -> bytes:
    """Return the place that a file of git's points to, or `path` itself if it is no such file."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                target = file.readline(4096).partition(b"\0")[0].rstrip(b"\r\n").removeprefix(prefix)
            return os.path.join(os.path.dirname(path), target)
    return path


def _fields(stdout: IO[bytes]) -> Iterator[bytes]:
    rest = b""
    while chunk := os.read(stdout.fileno(), 1 << 16):
        *fields, rest = (rest + chunk).split(b"\0")
        yield from fields
    raise EOFError
