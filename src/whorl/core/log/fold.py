"""State that is computed from entries, and the cache that spares a long log from being read again."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar

import msgspec

from whorl import __version__
from whorl.core.log import caches
from whorl.core.log.entries import Entry
from whorl.core.log.lines import tail_checksum


class Fold(msgspec.Struct):
    """A value that is computed by applying a log's entries to it in order.

    Subclass it with the fields that you need, all with defaults, and change them only in `apply`.
    """

    whole_file: ClassVar[bool] = False
    """Whether it sees abandoned branches too, as spend must. Otherwise it sees the current branch."""

    def apply(self, entry: Entry) -> None:
        raise NotImplementedError


class Cache(msgspec.Struct):
    """The folds as they stood when the log was `size` bytes long. Deleting it only costs time."""

    whorl: str
    size: int
    seal: int
    head: int
    lines: int
    folds: dict[str, msgspec.Raw]

    def restore(self, kind: type[Fold]) -> Fold | None:
        try:
            return msgspec.msgpack.decode(self.folds[_name(kind)], type=kind)
        except (KeyError, ValueError, RecursionError):
            return None


def pack(folds: Iterable[Fold]) -> dict[str, msgspec.Raw]:
    """Encode folds for a `Cache`, leaving out any that cannot be encoded."""
    packed = {_name(type(fold)): caches.pack(fold) for fold in folds}
    return {name: msgspec.Raw(data) for name, data in packed.items() if data}


def save(path: Path, log: int, size: int, head: int, lines: int, folds: dict[str, msgspec.Raw]) -> None:
    with contextlib.suppress(OSError):
        caches.write(path, Cache(__version__, size, tail_checksum(log, size), head, lines, folds))


def load(path: Path, log: int) -> Cache | None:
    """Return the cache, if it describes a prefix of the log that is open as `log`."""
    cache = caches.read(path, Cache)
    return (
        cache
        if cache and cache.whorl == __version__ and cache.seal == tail_checksum(log, cache.size)
        else None
    )


def _name(kind: type[Fold]) -> str:
    return f"{kind.__module__}.{kind.__qualname__}({','.join(kind.__struct_fields__)})"
