"""Copying one branch of a session into a new session."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from whorl.core import files
from whorl.core.errors import UsageError
from whorl.core.log import lines, session_summary
from whorl.core.log.entries import Entry, Forked, Header, Opened, Rewound
from whorl.core.log.store import folder_of
from whorl.core.log.tree import Tree
from whorl.core.settings import combine


def fork(
    source: Path,
    folder: Path,
    now: float,
    head: int | None = None,
    *more: Entry,
    name: str | None = None,
    with_variables: bool = True,
) -> Path:
    """Write a new log with the branch up to `head` and then `more`, and return its path. This blocks.

    The source is only read, so it may be in use. Entries keep their ids, which other entries refer to.
    """
    old = lines.read_header(source)
    header = Header(id=name or os.urandom(6).hex(), cwd=old.cwd, time=round(now, 3))
    path = folder / f"{header.id}.jsonl"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for shared in ("kernel", "attached") if with_variables else ():
            files.share(folder_of(source) / shared, folder_of(path) / shared)
        lessons = folder_of(source) / "harness.jsonl"
        if lessons.exists():
            folder_of(path).mkdir(mode=0o700, exist_ok=True)
            shutil.copy(lessons, folder_of(path))
        location = session_summary.read(source).location
        ending = [Forked(old.id), *location.moves, *filter(None, [location.made]), *more]
        copy_branch(source, path, header, head, ending)
    except OSError as error:
        shutil.rmtree(folder_of(path), ignore_errors=True)
        raise UsageError(f"Cannot fork {source} into {folder}: {error.strerror}.") from None
    return path


def copy_branch(source: Path, target: Path, header: Header, head: int | None, ending: list[Entry]) -> None:
    """Write a log with this header, the source's branch up to `head`, and then `ending`. This blocks."""
    with source.open("rb") as file:
        files.replace(target, _lines(file.fileno(), header, head, ending))
    files.sync_folder(target.parent)


def _lines(source: int, header: Header, head: int | None, ending: list[Entry]) -> Iterator[bytes]:
    yield lines.encode(header)
    size = os.fstat(source).st_size
    tree = Tree()
    tree.extend(source, size)
    parent = 0
    branch = set(tree.branch(tree.newest if head is None else head))
    for number in tree.ids:
        entry = tree.read(source, number)
        if entry and _is_copied(entry, branch):
            if isinstance(entry, Rewound):  # the branch may end within its write
                entry = replace(entry, followed_by=0)
            yield lines.encode(replace(entry, parent=parent))
            parent = number
    # New ids start past the source's last, since the shared snapshot numbers its cells by those.
    for number, entry in enumerate([*ending, Opened(_flags(source, size))], tree.newest + 1):
        yield lines.encode(replace(entry, id=number, parent=parent, time=header.time))
        parent = number


def _is_copied(entry: Entry, branch: set[int]) -> bool:
    if entry.forks_from_any_branch:
        return bool(branch)
    return entry.forks and (entry.id in branch or entry.belongs_with() in branch)


def _flags(source: int, size: int) -> dict[str, Any]:
    """Combine all the flags that a session was opened with, on whichever branch."""
    flags: dict[str, Any] = {}
    for _, line in lines.scan(source, 0, size):
        entry = lines.decode(line) if b'"opened"' in line else None
        if isinstance(entry, Opened):
            flags = combine(flags, entry.flags)
    return flags
