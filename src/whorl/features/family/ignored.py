"""The files in a checkout that git ignores, and that no tool would make again."""

import asyncio
import os
from collections.abc import Iterator
from pathlib import Path

from whorl.features.family.git import Git

_REBUILT = {
    *("node_modules", "bower_components", "site-packages", ".venv", ".tox", ".nox", ".eggs", ".gradle"),
    *("__pycache__", ".cache", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis", ".DS_Store"),
    *(".next", ".turbo", ".parcel-cache"),
}
_REBUILT_ENDINGS = (".pyc", ".egg-info")
_MARKERS = ("pyvenv.cfg", "CACHEDIR.TAG")
"""A folder that has one of these is a virtual environment or a cache, whatever its name."""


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
        yield from (Path(folder, file) for file in files if not _has_rebuilt_name(file))


def _is_rebuilt(path: Path) -> bool:
    return _has_rebuilt_name(path.name) or any(os.path.exists(path / marker) for marker in _MARKERS)


def _has_rebuilt_name(name: str) -> bool:
    return name in _REBUILT or name.endswith(_REBUILT_ENDINGS)
