"""The files in a checkout that git ignores, and that no tool would make again."""

import asyncio
import os
from collections.abc import Iterator
from pathlib import Path

from whorl.core.git import Git
from whorl.core.rebuildable import is_cache, is_dependency_or_cache


async def files_worth_keeping(git: Git) -> list[Path]:
    """List the ignored files, without dependencies and caches. A build may hold a result."""
    names = await git.paths("ls-files", "--others", "--ignored", "--exclude-standard", "--directory")
    found = await asyncio.to_thread(lambda: {file for name in names for file in _files(git.folder, name)})
    return sorted(found)


def _files(top: Path, name: str) -> Iterator[Path]:
    """Yield the files at or under `name`."""
    path = top / name
    if is_in_dependency_or_cache(top, Path(name)):
        return
    if path.is_symlink() or not path.is_dir():
        yield path
        return
    for folder, folders, files in os.walk(path):
        folders[:] = [inner for inner in folders if not is_dependency_or_cache(bytes(Path(folder, inner)))]
        yield from (Path(folder, file) for file in files if not is_cache(os.fsencode(file)))


def is_in_dependency_or_cache(top: Path, path: Path) -> bool:
    return any(is_dependency_or_cache(bytes(top / part)) for part in (path, *path.parents[:-1]))
