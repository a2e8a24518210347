"""Storing a large file as a list of chunks. Each chunk is a file that is named after its content."""

import contextlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct

from whorl.core import chunks, files

SUFFIX = ".chunks"

_FOLDER = "chunks"
_AVERAGE = 512 << 10
_SHARE_KEPT_FREE = 0.02
"""Of the disk."""


class _Contents(Struct):
    """One version of a file."""

    modified: int
    """In nanoseconds. With its size, this is how a snapshot knows a large file."""
    names: list[str]


def list_at(place: Path) -> Path:
    return place.with_suffix(SUFFIX)


def write(store: Path, source: bytes, target: Path) -> None:
    """Store the chunks of a file that the store lacks, and list them all in `target`. Raises `OSError`."""
    (store / _FOLDER).mkdir(exist_ok=True)
    names = []
    with open(os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        before = os.fstat(file.fileno())
        for chunk in chunks.chunker(_AVERAGE).cut_stream(file):
            names.append(chunks.digest(chunk.data).hex())
            path = store / _FOLDER / names[-1]
            if _size_of(path) != chunk.length:  # a power cut can leave a chunk short
                if is_nearly_full(store):
                    raise OSError("the disk is nearly full")
                files.replace(path, bytes(chunk.data), durable=False)
        if os.fstat(file.fileno()).st_mtime_ns != before.st_mtime_ns:
            raise OSError("it changed while it was read")
    files.replace(target, msgspec.msgpack.encode(_Contents(before.st_mtime_ns, names)))


def read(store: Path, listing: Path, target: bytes) -> None:
    """Make the new file `target` from a list of chunks. Raises `OSError`."""
    contents = _decode(listing)
    with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        for name in contents.names:
            data = (store / _FOLDER / name).read_bytes()
            if chunks.digest(data).hex() != name:
                raise OSError("its saved copy is damaged")
            file.write(data)
        file.flush()
        os.utime(file.fileno(), ns=(contents.modified, contents.modified))
        os.fsync(file.fileno())


def set_apart_unused(store: Path, listings: Iterable[Path]) -> Path:
    """Move the chunks that none of these lists names into a folder, and return it for removal."""
    used = {name for listing in listings for name in _decode(listing).names}
    unused = store / "unused"
    unused.mkdir(exist_ok=True)
    for path in store.glob(f"{_FOLDER}/*"):
        if path.name not in used:
            path.replace(unused / path.name)
    return unused


def size(store: Path) -> int:
    return sum(map(_size_of, store.glob(f"{_FOLDER}/*")))


def is_nearly_full(store: Path) -> bool:
    disk = shutil.disk_usage(store)
    return disk.free < disk.total * _SHARE_KEPT_FREE


def _decode(listing: Path) -> _Contents:
    return msgspec.msgpack.decode(listing.read_bytes(), type=_Contents)


def _size_of(path: Path) -> int:
    with contextlib.suppress(FileNotFoundError):
        return path.stat().st_size
    return 0
