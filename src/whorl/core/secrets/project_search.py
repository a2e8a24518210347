"""Finding files by name in a project's nearest folders, again and again, for all the sessions in it."""

import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from whorl.core.files import version as file_version

_CLOCK_TICK_NANOSECONDS = 10_000_000
_NOT_THE_PROJECTS_OWN = {
    *(".git", ".hg", "node_modules", "__pycache__", ".venv", "venv", "site-packages", ".tox", ".cache"),
    *(".mypy_cache", ".ruff_cache", ".pytest_cache", ".next", ".gradle", "target", "vendor", ".whorl"),
}

Version = tuple[int, int, int] | None


class _Found(NamedTuple):
    files: list[str]
    versions: dict[str, Version]
    """Of each folder that was searched."""

    def still_holds(self) -> bool:
        """Tell whether a new search would find the same. This runs after every cell, so it does no more."""
        return list(self.versions.values()) == list(map(file_version, self.versions))


class ProjectSearch:
    """Remembers each folder's listing, so that searching again costs one `stat` for each folder."""

    _in_use: "weakref.WeakValueDictionary[object, ProjectSearch]" = weakref.WeakValueDictionary()

    def __init__(self, folders: tuple[str, ...], is_wanted: Callable[[str], bool]) -> None:
        self._folders = folders
        self._is_wanted = is_wanted
        self._listings: dict[str, tuple[Version, list[str], list[str]]] = {}
        self._found: dict[int, _Found] = {}
        self._locks: dict[int, threading.Lock] = {}
        """One for each size of search, so that a short one never waits for a long one."""

    @classmethod
    def shared(cls, folders: tuple[str, ...], is_wanted: Callable[[str], bool]) -> "ProjectSearch":
        """Return this process's one search of these folders."""
        return cls._in_use.setdefault((folders, is_wanted), cls(folders, is_wanted))

    def files(self, most_folders: int) -> list[str]:
        """Return the files with wanted names, nearest first. This blocks."""
        with self._locks.setdefault(most_folders, threading.Lock()):
            if most_folders not in self._found or not self._found[most_folders].still_holds():
                self._found[most_folders] = self._search(most_folders)
            return self._found[most_folders].files

    def _search(self, most_folders: int) -> _Found:
        waiting = deque(self._folders)
        found = _Found([], {})
        while waiting and len(found.versions) < most_folders:
            folder = waiting.popleft()
            if folder not in found.versions:
                version, files, subfolders = self._listing(folder)
                found.versions[folder] = version
                found.files.extend(files)
                waiting += subfolders
        return found

    def _listing(self, folder: str) -> tuple[Version, list[str], list[str]]:
        """Return a folder's version, its wanted files and its own subfolders."""
        version = version_of(folder)
        known = self._listings.get(folder)
        if known and known[0] == version:
            return known
        try:
            with os.scandir(folder) as listing:
                entries = list(listing)
            files = [entry.path for entry in entries if self._is_wanted(entry.name)]
            subfolders = [entry.path for entry in entries if is_own_folder(entry)]
        except OSError:
            return None, [], []
        self._listings[folder] = version, files, subfolders
        return version, files, subfolders


def is_own_folder(entry: os.DirEntry[str]) -> bool:
    """Tell whether an entry is a folder of the project's own, and not one of packages or caches."""
    return entry.name not in _NOT_THE_PROJECTS_OWN and entry.is_dir(follow_symlinks=False)


def version_of(path: str) -> Version:
    """Return `file_version`, or a version that equals no other if a change could leave that the same.

    The file system's clock is coarse, so a second change soon after the first may get the same time.
    """
    version = file_version(path)
    if version and abs(time.time_ns() - version[-1]) < _CLOCK_TICK_NANOSECONDS:
        return 0, 0, time.monotonic_ns()
    return version
