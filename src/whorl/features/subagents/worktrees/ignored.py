"""The files in a checkout that git ignores, and that no tool would make again."""

import asyncio
import os
from collections.abc import Iterator
from pathlib import Path

from whorl.core.git import Git
from whorl.core.rebuildable import is_cache, is_dependency_or_cache


async def output(git: Git) -> list[Path]:
    """The ignored files, without dependencies and caches."""
    names = await git.paths("ls-files", "--others", "--ignored", "--exclude-standard", "--directory")
    found = await asyncio.to_thread(lambda: {file for name in names for file in _files(git.folder, name)})
    return sorted(found)


def _files(top: Path, name: str) -> Iterator[Path]:
    """The files at or under `name`."""
    path = top / name
    on_the_way = [top / folder for folder in Path(name).parents[:-1]]
    if any(map(_is_rebuilt, (path, *on_the_way))):
        return
    if path.is_symlink() or not path.is_dir():
        yield path
        return
    for folder, folders, files in os.walk(path):
        folders[:] = [inner for inner in folders if not _is_rebuilt(Path(folder, inner))]
        yield from (Path(folder, file) for file in files if not is_cache(os.fsencode(file)))


def _is_rebuilt(path: Path) -> bool:
    """A build folder is not, since a sub-agent's result may be in it."""
    return is_dependency_or_cache(bytes(path))
