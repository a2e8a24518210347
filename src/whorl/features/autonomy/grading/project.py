"""A project's files, as opposed to its dependencies, its caches and its git folder."""

import functools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

_CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox"}
_DEPENDENCIES = {"node_modules", "bower_components", "site-packages", ".pixi", ".yarn", ".gradle"}
_MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", ".rustc_info.json")
_READ_BY_PYTEST = ("conftest.py", "pytest.ini")
"""A marker must not hide these."""

Kind = Literal["file", "folder", "dependencies", "git"]


@dataclass(frozen=True)
class Project:
    """The folder whose work a gate judges."""

    root: Path
    cwd: Path
    """Where its gates run: the root, or a folder in it."""
    private: frozenset[Path] = frozenset()
    """What lies in it and is no part of it."""
    copied_from: Path | None = None
    """The user's own root, if this is a private copy at another path, to which its scripts now lead."""
    own_folders: frozenset[str] = frozenset()
    """Folders, named from the root, that are the project's even if they look like dependencies."""

    @functools.cached_property
    def folder(self) -> str:
        """The path of `cwd` from the root."""
        return os.path.relpath(self.cwd, self.root)

    def walk(self, enters: Callable[[str], bool] = lambda _: True) -> Iterator[tuple[str, Kind]]:
        """Yield each name from the root with its kind, a folder before its contents. A link is a file."""
        private = {os.path.relpath(path, self.root) for path in self.private}
        pending = [""]
        while pending:
            prefix = pending.pop()
            try:
                entries = list(os.scandir(self.root / prefix))
            except OSError:
                continue
            for entry in entries:
                name = prefix + entry.name
                if name in private or entry.name in _CACHES:
                    continue
                kind = _kind(entry)
                if kind == "dependencies" and name in self.own_folders:
                    kind = "folder"
                yield name, kind
                if kind == "folder" and enters(name):
                    pending.append(f"{name}/")


def _kind(entry: os.DirEntry[str]) -> Kind:
    if entry.name == ".git":
        return "git"
    if not entry.is_dir(follow_symlinks=False):
        return "file"
    if entry.name in _DEPENDENCIES or (_holds(entry, _MARKERS) and not _holds(entry, _READ_BY_PYTEST)):
        return "dependencies"
    return "folder"


def _holds(folder: os.DirEntry[str], names: tuple[str, ...]) -> bool:
    return any(os.path.lexists(f"{folder.path}/{name}") for name in names)
