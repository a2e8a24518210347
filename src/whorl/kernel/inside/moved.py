"""Making the paths in a snapshot follow a project that has moved since."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from whorl import moves
from whorl.kernel.saved import Surroundings

history: list[tuple[str, str]] = []
"""The old and new directory of each move of the session, oldest first."""

_SEPARATOR = os.pathsep.encode()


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


def _path(path: bytes) -> bytes:
    return os.fsencode(moves.follow(os.fsdecode(path), history))


def _paths(paths: Sequence[bytes]) -> tuple[bytes, ...]:
    return tuple(map(_path, paths))


def _search_path(value: bytes) -> bytes:
    return _SEPARATOR.join(_paths(value.split(_SEPARATOR)))
