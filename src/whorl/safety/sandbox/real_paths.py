"""Resolving many paths quickly, and remembering the links that were followed."""

import os
from collections.abc import Callable
from typing import NamedTuple


class Resolved(NamedTuple):
    path: str = ""
    """The real path, or nothing if there is none."""
    links: tuple[str, ...] = ()
    """The links on the way to it."""


class RealPaths:
    def __init__(self, on_disk: Callable[[str], str] = str) -> None:
        """`on_disk` gives the place at which to look for a path, for those that cells see elsewhere."""
        self._on_disk = on_disk
        self._resolved = {"/": Resolved("/")}

    @property
    def links(self) -> set[str]:
        """All the links that it has followed."""
        return {link for resolved in self._resolved.values() for link in resolved.links}

    def real(self, path: str) -> str:
        """Return the real path, or nothing if there is none."""
        return self.resolve(path).path

    def future(self, path: str) -> str:
        """Return the real path, or what it will be once the file is there."""
        above, _, name = path.rpartition("/")
        folder = self.real(above or "/")
        if folder and (name in (".", "..") or os.path.islink(self._on_disk(path))):
            return self.real(path) or os.path.realpath(path)
        return f"{(folder or self.future(above)).rstrip('/')}/{name}"

    def resolve(self, path: str) -> Resolved:
        if path not in self._resolved:
            self._resolved[path] = Resolved()  # which ends a loop of links
            if path.startswith("/") and os.access(self._on_disk(path), os.F_OK):
                self._resolved[path] = self._follow(path)
        return self._resolved[path]

    def _follow(self, path: str) -> Resolved:
        above, _, name = path.rpartition("/")
        folder, links = self.resolve(above or "/")
        entry = folder and os.path.normpath(f"{folder.rstrip('/')}/{name}")
        if not os.path.islink(self._on_disk(entry)):
            return Resolved(entry, links)
        target = self.resolve(os.path.join(folder, os.readlink(self._on_disk(entry))))
        return Resolved(target.path, (*links, entry, *target.links))
