"""The program that copies a folder, with several `cp` processes at once. `trees` starts it.

It writes only by relative paths. If it outlives a crash, it cannot write to a new folder of the same name.
"""

import errno
import os
import shutil
import sys
from collections import deque
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from whorl.core import processes
from whorl.safety.copies import repository

_CP = ("cp", "-cpPR") if sys.platform == "darwin" else ("cp", "-a", "--reflink=auto")
"""Where the file system can, the copies share their blocks until one is changed."""
_OWNERS = ("--no-preserve=ownership",) if sys.platform == "linux" and os.geteuid() else ()
"""In a user namespace, a layer cannot change a file that belongs to another of the user's groups."""
_HARD_LINKS = ("--no-preserve=links",) if sys.platform == "linux" else ()
"""The first version of Landlock forbids a link from one folder to another."""
COPY = (*_CP, *_OWNERS, *_HARD_LINKS)
"""The command that copies files and folders inside the sandbox."""
_WORKERS = min(os.cpu_count() or 1, 8)
_ENOUGH_FOLDERS = 4 * _WORKERS
_MOST_OPENED = 32
_MOST_ARGUMENTS = 500
_HARMLESS = tuple(os.strerror(number) for number in (errno.ENOENT, errno.EACCES))
"""A file has gone meanwhile, or cells could not read it either."""


def main() -> None:
    """Copy a source to a target. The other arguments are git's objects, or "", and the paths to leave out."""
    source, target, objects, *left_out = sys.argv[1:]
    try:
        if objects:
            _copy_checkout(Path(source), Path(target), Path(objects), set(map(Path, left_out)))
        else:
            _copy(Path(source), Path(target), set(map(Path, left_out)))
    except OSError as error:
        sys.exit(str(error))


def _copy_checkout(source: Path, target: Path, objects: Path, left_out: set[Path]) -> None:
    """Give the copy a repository of its own, whose objects are in a folder beside it."""
    own_objects = target.with_name("objects")
    _copy(source, target, left_out | {source / ".git"})
    repository.copy(source / ".git", target / ".git", own_objects)
    # After the refs, so that each has its objects. Borrowing the user's own would not outlast `git gc`.
    link: list[processes.Word] = ["cp", "-al", objects, own_objects]
    if sys.platform == "darwin" or processes.run_blocking(link, leads="nothing").code:
        shutil.rmtree(own_objects, ignore_errors=True)
        _copy(objects, own_objects)


def _copy(source: Path, target: Path, left_out: Collection[Path] = ()) -> None:
    opened, batches = _divide(source, target, left_out)

    def copy_batch(paths: Sequence[Path]) -> None:
        _copy_into(target / paths[0].parent.relative_to(source), paths)

    with ThreadPoolExecutor(_WORKERS) as workers:
        list(workers.map(copy_batch, reversed(batches)))
    for folder in reversed(opened):
        shutil.copymode(folder, target / folder.relative_to(source))


def _divide(source: Path, target: Path, left_out: Collection[Path]) -> tuple[list[Path], list[list[Path]]]:
    """Make the topmost folders of the copy. Return them, and batches of the paths that are left to copy."""
    must_open = {source, *(folder for path in left_out for folder in path.parents)}
    opened: list[Path] = []
    unopened: dict[Path, list[Path]] = {}
    batches = []
    waiting = deque([source])
    while waiting:
        folder = waiting.popleft()
        wants_more = len(waiting) < _ENOUGH_FOLDERS and len(opened) < _MOST_OPENED
        if folder not in must_open and not (wants_more and os.access(folder, os.R_OK | os.X_OK)):
            unopened.setdefault(folder.parent, []).append(folder)
            continue
        (target / folder.relative_to(source)).mkdir()
        opened.append(folder)
        others = []
        for entry in os.scandir(folder):
            path = folder / entry.name
            if path in left_out:
                continue
            if entry.is_dir(follow_symlinks=False):
                waiting.append(path)
            else:
                others.append(path)
        batches += _batches(others, _MOST_ARGUMENTS)
    size = sum(map(len, unopened.values())) // _ENOUGH_FOLDERS
    for folders in unopened.values():
        batches += _batches(folders, min(max(size, 1), _MOST_ARGUMENTS))
    return opened, batches


def _batches(paths: Sequence[Path], size: int) -> list[list[Path]]:
    return [list(paths[start : start + size]) for start in range(0, len(paths), size)]


def _copy_into(folder: Path, paths: Sequence[Path]) -> None:
    words: list[processes.Word] = [*COPY, *paths, "."]
    finished = processes.run_blocking(words, cwd=folder, leads="nothing")
    if not finished.code:
        return
    for complaint in os.fsdecode(finished.stderr).splitlines() or ["cp was stopped"]:
        if not complaint.endswith(_HARMLESS):
            raise OSError(complaint)
