"""Finding protected files, and noticing when files change. All of this blocks."""

import contextlib
import glob
import hashlib
import itertools
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from whorl.core.text import scrub

_LITTER = {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
_MOST_FILES = 300_000


def matches(pattern: str, cwd: Path) -> list[Path]:
    found = _expand(os.path.expanduser(pattern), cwd)
    return sorted(
        {path for name in found if _LITTER.isdisjoint((path := Path(os.path.abspath(cwd / name))).parts[-3:])}
    )


def digests(paths: Iterable[Path]) -> dict[str, str]:
    """Of each file, and of all the files in each folder."""
    return {
        scrub(str(file)): digest
        for path in paths
        for file in _files(path, _LITTER, most=None)
        if (digest := _digest(file))
    }


def fingerprint(root: Path, private: Collection[Path]) -> str | None:
    """Ignored files count, since a fix may be a package or a `.env`. None if there are too many to tell."""
    digest, seen = hashlib.sha256(), 0
    for seen, path in enumerate(_files(root, _LITTER - {".git"}, private), 1):  # noqa: B007
        with contextlib.suppress(OSError):
            if ".git" not in path.parts or {"refs", "HEAD"} & set(path.parts):
                status = path.lstat()
                digest.update(
                    b"%b %d %d %d\0" % (bytes(path), status.st_size, status.st_mtime_ns, status.st_mode)
                )
    return digest.hexdigest() if seen < _MOST_FILES else None


def changes(before: dict[str, str], after: dict[str, str]) -> list[str]:
    def verb(name: str) -> str:
        return "added" if name not in before else "deleted" if name not in after else "changed"

    return [
        f"{name} ({verb(name)})" for name in sorted({*before, *after}) if before.get(name) != after.get(name)
    ]


def _expand(pattern: str, cwd: Path) -> list[str]:
    if os.path.lexists(cwd / pattern):
        return [pattern]
    return glob.glob(pattern, root_dir=cwd, recursive=True, include_hidden=True)


def _files(
    top: Path, skipped: Collection[str], private: Collection[Path] = (), most: int | None = _MOST_FILES
) -> Iterator[Path]:
    def walk() -> Iterator[Path]:
        for parent, folders, names in os.walk(top):
            links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
            folders[:] = sorted(n for n in folders if n not in skipped and Path(parent, n) not in private)
            yield from (
                path for name in sorted((*names, *links)) if (path := Path(parent, name)) not in private
            )

    return itertools.islice(walk(), most) if top.is_dir() else iter([top])


def _digest(path: Path) -> str:
    """Empty if there is no such file."""
    target = os.readlink(path) if path.is_symlink() else ""
    try:
        if not path.is_file():  # a pipe in its place must not be waited on
            return scrub(target)
        with path.open("rb") as file:
            return scrub(target) + hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError:
        return "unreadable"
