"""Copying and deleting large folders quickly, with the system's own programs."""

import asyncio
import errno
import os
import shutil
import sys
from collections import deque
from collections.abc import Collection, Sequence
from pathlib import Path

from whorl.core import processes
from whorl.core.errors import WhorlError
from whorl.core.tasks import uninterrupted

COPY = ("cp", "-cpPR") if sys.platform == "darwin" else ("cp", "-a", "--reflink=auto")
"""Where the file system can, the copies share their blocks until one is changed."""

_OWNERS = ("--no-preserve=ownership",) if sys.platform == "linux" and os.geteuid() else ()
"""In a user namespace, a layer cannot change a file that belongs to another of the user's groups."""
_LINK = ("cp", "-al")
_ENV = {"PATH": os.defpath + os.pathsep + "/run/current-system/sw/bin", "LC_ALL": "C"}
_WORKERS = min(os.cpu_count() or 1, 8)
_ENOUGH_FOLDERS = 4 * _WORKERS
_MOST_OPENED = 32
_MOST_ARGUMENTS = 500
_HARMLESS = tuple(os.strerror(number) for number in (errno.ENOENT, errno.EACCES))
"""A file has gone meanwhile, or is another user's, so that cells could not read it either."""
_DELETE = '(find "$1" -type d ! -perm -700 -exec chmod u+rwx {} \\; ; rm -rf "$1") &'


async def copy(source: Path, target: Path, left_out: Collection[Path] = ()) -> None:
    """Copy a folder with several processes at once. Raises `WhorlError`."""
    opened, batches = await uninterrupted(asyncio.to_thread(_divide, source, target, left_out))

    async def work() -> None:
        while batches:
            paths = batches.pop()
            await _copy_into(target / paths[0].parent.relative_to(source), paths)

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(_WORKERS):
                workers.create_task(work())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    for folder in reversed(opened):
        shutil.copymode(folder, target / folder.relative_to(source))


async def link(source: Path, target: Path) -> None:
    """Copy a folder whose files never change, with hard links if the file system has them."""
    words: list[processes.Word] = [*_LINK, source, target.name]
    if sys.platform == "darwin" or (await processes.run(words, env=_ENV, cwd=target.parent)).code:
        await asyncio.to_thread(shutil.rmtree, target, ignore_errors=True)
        await copy(source, target)


def delete_soon(folder: Path) -> None:
    """Have a folder deleted by a process that goes on by itself, even if this one ends."""
    quiet = processes.DEVNULL
    processes.run_blocking(["sh", "-c", _DELETE, "sh", folder], env=_ENV, cwd="/", stdout=quiet, stderr=quiet)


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


async def _copy_into(folder: Path, paths: Sequence[Path]) -> None:
    # By its directory, so that a `cp` that outlives a crash cannot write to a new folder of the same name.
    finished = await processes.run([*COPY, *_OWNERS, *paths, "."], env=_ENV, cwd=folder)
    if not finished.code:
        return
    for complaint in os.fsdecode(finished.stderr).splitlines() or ["cp was stopped"]:
        if not complaint.endswith(_HARMLESS):
            raise WhorlError(f"The project could not be copied. {complaint}.")
