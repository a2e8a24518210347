"""Finding what a copy has changed. All of this blocks.

For a layered copy, the cost follows the change. A whole copy is listed in full, but little of it is read.
"""

import contextlib
import difflib
import json
import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, Literal

from msgspec import Struct

from whorl.core.git import Git
from whorl.core.log.location import Copy
from whorl.core.rebuildable import is_cache, is_dependency_or_cache
from whorl.core.text import decode_output, encodable, escaped_controls

_START = "start"
_LARGEST_SHOWN = 1 << 20
_MANY_LINES = 1000
"""From here on git compares the lines, since difflib can take minutes and would hold up every session."""
_FOR_GIT = {"PATH": os.environ.get("PATH", os.defpath)}
_CHUNK = 1 << 20
_KINDS = (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR)


class Change(Struct, frozen=True):
    path: str
    """From the project's root."""
    kind: Literal["added", "changed", "removed"]
    size: int
    """Of the new file, in bytes."""
    is_folder: bool = False


class Diff(Struct, frozen=True):
    """A unified diff, with its numbers of files and lines."""

    text: str
    files: int
    added: int
    removed: int


def of(copy: Copy) -> list[Change]:
    """List the files and links that differ from when the copy was made, without git's own and caches."""
    return [change for change in with_folders(copy) if not change.is_folder]


def with_folders(copy: Copy) -> list[Change]:
    """List the changes to folders too. A folder comes before what is in it."""
    return list(_Comparison(copy).folder("", was_there=True, is_whole=not copy.is_layered))


def diff(copy: Copy) -> Diff:
    """Return the changes, but for those to dependencies. Secrets are not masked.

    Once the text is long, further files are only named and counted.
    """
    parts = []
    files = added = removed = length = 0
    for change in of(copy):
        folders = Path(change.path).parents[:-1]
        if any(is_dependency_or_cache(bytes(top / up)) for up in folders for top in (copy.base, copy.files)):
            continue
        files += 1
        name = escaped_controls(encodable(change.path))
        old = [] if change.kind == "added" else _lines(copy.base, change.path)
        new = [] if change.kind == "removed" else _lines(copy.files, change.path)
        if old is None or new is None or old == new:
            parts.append(f"{name}: {change.kind}, with no lines to show\n")
            continue
        old_name = "/dev/null" if change.kind == "added" else f"a/{name}"
        new_name = "/dev/null" if change.kind == "removed" else f"b/{name}"
        lines = _hunks(copy, old, new)
        added += sum(line.startswith("+") for line in lines)
        removed += sum(line.startswith("-") for line in lines)
        if length > _LARGEST_SHOWN:
            parts.append(f"{name}: {change.kind}, with no room to show it\n")
            continue
        parts += (f"--- {old_name}\n+++ {new_name}\n", *lines)
        length += sum(map(len, lines))
    return Diff("".join(parts), files, added, removed)


def mark_start(copy: Copy, redirected: Iterable[Path]) -> None:
    """Note that a whole copy is ready, and which of its files Whorl itself has made to differ."""
    times = {str(path.relative_to(copy.files)): path.lstat().st_ctime_ns for path in redirected}
    Path(copy.folder, _START).write_text(json.dumps(times))


@contextlib.contextmanager
def folder_of(top: Path, path: str) -> Iterator[int]:
    """Yield a descriptor of the folder that holds `path`. Raises `OSError` if a link is on the way."""
    descriptor = os.open(top, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in Path(path).parent.parts:
            inner = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = inner
        yield descriptor
    finally:
        os.close(descriptor)


def open_file(top: Path, path: str) -> BinaryIO:
    """Open a file below `top`. No link is followed, since a cell could aim one at a secret."""
    with folder_of(top, path) as folder:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        return open(os.open(os.path.basename(path), flags, dir_fd=folder), "rb")


def link_target(top: Path, path: str) -> str | None:
    """Return where a link below `top` leads, or None if it is no link."""
    with folder_of(top, path) as folder, contextlib.suppress(OSError):
        return os.readlink(os.path.basename(path), dir_fd=folder)
    return None


def _hunks(copy: Copy, old: list[str], new: list[str]) -> list[str]:
    """Return the lines of a unified diff, without its two names."""
    if min(len(old), len(new)) < _MANY_LINES:
        lines = list(difflib.unified_diff(old, new))[2:]
        return [line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines]
    with tempfile.TemporaryDirectory(dir=copy.folder) as folder:  # where no cell can put a link
        Path(folder, "old").write_text("".join(old), "utf-8")
        Path(folder, "new").write_text("".join(new), "utf-8")
        git = Git(Path(folder), _FOR_GIT, ignore_user_settings=True, repository="none")
        patch = git.run_blocking("diff", "--no-index", "old", "new").stdout
    return [f"{decode_output(line)}\n" for line in patch.split(b"\n")[4:-1]]


def _lines(top: Path, path: str) -> list[str] | None:
    """Return the lines of a file, or None if it is large, unreadable or no text."""
    try:
        if target := link_target(top, path):
            return [f"a link to {encodable(target)}\n"]
        with open_file(top, path) as file:
            data = file.read(_LARGEST_SHOWN + 1)
    except OSError:
        return None
    if len(data) > _LARGEST_SHOWN or b"\0" in data:
        return None
    return list(map(decode_output, data.splitlines(keepends=True)))


class _Comparison:
    def __init__(self, copy: Copy) -> None:
        self._copy = copy
        self._began = 0
        self._redirected: dict[str, int] = {}
        if not copy.is_layered:
            start = Path(copy.folder, _START)
            self._began = start.stat().st_ctime_ns
            self._redirected = json.loads(start.read_text())

    def folder(self, prefix: str, was_there: bool, is_whole: bool) -> Iterator[Change]:
        """Compare a folder. Unless it `is_whole`, it is a layer, and what it does not name is unchanged."""
        before = f"{self._copy.base}/{prefix}"
        names = set(_names(f"{self._copy.files}/{prefix}"))
        if was_there and is_whole:
            names.update(_names(before))
        for name in sorted(names):
            path = prefix + name
            old = _status(before + name) if was_there else None
            new = _status(f"{self._copy.files}/{path}")
            if old and (new is None or _is_folder(old) != _is_folder(new)):
                yield from self._removed(path, old)
                old = None
            if new is None:
                continue
            if _is_folder(new):
                if old is None:
                    yield Change(path, "added", 0, is_folder=True)
                yield from self.folder(f"{path}/", old is not None, is_whole or self._is_opaque(path))
            elif old is None:
                yield Change(path, "added", new.st_size)
            elif self._differs(path, old, new):
                yield Change(path, "changed", new.st_size)

    def _removed(self, path: str, old: os.stat_result) -> Iterator[Change]:
        yield Change(path, "removed", 0, _is_folder(old))
        for name in sorted(_names(f"{self._copy.base}/{path}")) if _is_folder(old) else ():
            if inner := _status(f"{self._copy.base}/{path}/{name}"):
                yield from self._removed(f"{path}/{name}", inner)

    def _is_opaque(self, path: str) -> bool:
        """Tell whether a folder of a layer was made anew, and so hides all that the base has there."""
        try:
            return os.getxattr(self._copy.files / path, "user.overlay.opaque", follow_symlinks=False) == b"y"
        except OSError:
            return False

    def _differs(self, path: str, old: os.stat_result, new: os.stat_result) -> bool:
        base, files = self._copy.base, self._copy.files
        if self._redirected.get(path) == new.st_ctime_ns:
            return False
        if (old.st_mode, old.st_size) != (new.st_mode, new.st_size):
            return True
        if new.st_ctime_ns < self._began and old.st_mtime_ns == new.st_mtime_ns:
            return False
        if stat.S_ISLNK(new.st_mode):
            return link_target(base, path) != link_target(files, path)
        with open_file(base, path) as before, open_file(files, path) as now:
            while chunk := before.read(_CHUNK):
                if chunk != now.read(_CHUNK):
                    return True
        return False


def _names(folder: str) -> list[str]:
    return [name for name in os.listdir(folder) if name.lower() != ".git" and not is_cache(os.fsencode(name))]


def _status(path: str) -> os.stat_result | None:
    """Return the status of a file, link or folder. A layer marks a removal with a device, which is None."""
    try:
        found = os.lstat(path)
    except FileNotFoundError:
        return None
    return found if stat.S_IFMT(found.st_mode) in _KINDS else None


def _is_folder(status: os.stat_result) -> bool:
    return stat.S_ISDIR(status.st_mode)
