"""Finding protected files, and noticing when files change. All of this blocks."""

import contextlib
import glob
import hashlib
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from whorl.core.text import encodable

_SKIPPED = {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
_MOST_FILES = 300_000


def matches(pattern: str, cwd: Path) -> list[Path]:
    """Return the paths that a name or glob pattern stands for, without git's files and caches."""
    pattern = os.path.expanduser(pattern)
    names = [pattern]
    if not os.path.lexists(cwd / pattern):
        names = glob.glob(pattern, root_dir=cwd, recursive=True, include_hidden=True)
    paths = {Path(os.path.abspath(cwd / name)) for name in names}
    return sorted(path for path in paths if _SKIPPED.isdisjoint(path.parts[-3:]))


def digests(paths: Iterable[Path]) -> dict[str, str]:
    """Return the digest of each file, and of all the files in each folder."""
    found = {encodable(str(file)): _digest(file) for path in paths for file in _files(path, _SKIPPED)}
    return {name: digest for name, digest in found.items() if digest}


def fingerprint(root: Path, private: Collection[Path]) -> str | None:
    """Return a digest that changes when any file does, or None if there are too many to tell.

    Ignored files count, since a fix may be a package or a `.env`.
    """
    digest = hashlib.sha256()
    for seen, path in enumerate(_files(root, _SKIPPED - {".git"}, private), 1):
        if seen == _MOST_FILES:
            return None
        if ".git" not in path.parts or {"refs", "HEAD"} & set(path.parts):
            with contextlib.suppress(OSError):
                status = path.lstat()
                digest.update(bytes(path))
                digest.update(b" %d %d %d\0" % (status.st_size, status.st_mtime_ns, status.st_mode))
    return digest.hexdigest()


def _files(top: Path, skipped: Collection[str], private: Collection[Path] = ()) -> Iterator[Path]:
    """Yield the files and links at or under `top`, in a fixed order."""
    if not top.is_dir():
        yield top
        return
    for parent, folders, names in os.walk(top):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        kept = (name for name in folders if name not in skipped and Path(parent, name) not in private)
        folders[:] = sorted(kept)
        paths = (Path(parent, name) for name in sorted((*names, *links)))
        yield from (path for path in paths if path not in private)


def _digest(path: Path) -> str:
    """Return a digest of a file and of where it links to. It is empty if there is no such file."""
    target = os.readlink(path) if path.is_symlink() else ""
    try:
        if not path.is_file():  # a pipe in its place must not be waited on
            return encodable(target)
        with path.open("rb") as file:
            return encodable(target) + hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError:
        return "unreadable"
