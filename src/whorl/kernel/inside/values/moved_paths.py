"""Making the paths in a snapshot follow a project that has moved since."""

import operator
import os
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from msgspec.structs import replace

from whorl.core import moved_folders
from whorl.kernel.inside import sizes
from whorl.kernel.saved import Surroundings

history: list[tuple[str, str]] = []
"""The old and new directory of each move of the session, oldest first."""

_SEPARATOR = os.pathsep.encode()
_DEEPEST = 6


def follow(saved: Surroundings) -> Surroundings:
    """Return the same surroundings, with each path into the project where that now is."""
    if not history:
        return saved
    return replace(
        saved,
        cwd=_path(saved.cwd),
        env={name: tuple(map(_search_path, parts)) for name, parts in saved.env.items()},
        path_front=_paths(saved.path_front),
        path_back=_paths(saved.path_back),
        sources={name: _path(source) for name, source in saved.sources.items()},
    )


def path(old: str) -> str:
    """Return where a saved path leads now."""
    return moved_folders.follow(old, history)


def update(saved: Any, fresh: Any, depth: int = _DEEPEST) -> Any:
    """Return a module's saved data with the paths that its new import has, where the move explains them.

    That mends a path which the module builds from `__file__`. Any other text stays as it is.
    """
    if not history or not depth or saved is fresh or type(saved) is not type(fresh):
        return saved
    if isinstance(saved, str | PurePath):
        has_moved = str(saved) != str(fresh) and path(str(saved)) == str(fresh)
        return fresh if has_moved else saved
    if type(saved) in (list, tuple):
        items = [update(old, new, depth - 1) for old, new in zip(saved, fresh, strict=False)]
        if all(map(operator.is_, items, saved)):
            return saved
        if type(saved) is tuple:
            return (*items, *saved[len(items) :])
        saved[: len(items)] = items
    elif type(saved) is dict:
        for key in saved.keys() & fresh.keys():
            saved[key] = update(saved[key], fresh[key], depth - 1)
    elif not isinstance(saved, sizes.DEFINITIONS) and type(saved).__dictoffset__:
        update(vars(saved), vars(fresh), depth - 1)
    return saved


def _path(old: bytes) -> bytes:
    return os.fsencode(path(os.fsdecode(old)))


def _paths(paths: Sequence[bytes]) -> tuple[bytes, ...]:
    return tuple(map(_path, paths))


def _search_path(value: bytes) -> bytes:
    return _SEPARATOR.join(_paths(value.split(_SEPARATOR)))
