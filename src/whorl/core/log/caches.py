"""Reading and writing cache files. Each ends with a checksum, since a damaged one may still decode."""

import contextlib
import zlib
from pathlib import Path
from typing import TypeVar

import msgspec

from whorl.core import files

T = TypeVar("T")


def pack(value: object) -> bytes | None:
    """Encode a value, or return None if msgpack cannot hold it, as with an integer of over 64 bits."""
    with contextlib.suppress(OverflowError, RecursionError):
        return msgspec.msgpack.encode(value)
    return None


def write(path: Path, value: object) -> None:
    with contextlib.suppress(OSError):
        if packed := pack(value):
            path.parent.mkdir(mode=0o700, exist_ok=True)
            files.replace(path, (packed, _checksum(packed)), durable=False)


def read(path: Path, kind: type[T]) -> T | None:
    with contextlib.suppress(OSError, ValueError, RecursionError):
        data = memoryview(path.read_bytes())
        if data[-4:] == _checksum(data[:-4]):
            return msgspec.msgpack.decode(data[:-4], type=kind)
    return None


def _checksum(data: bytes | memoryview) -> bytes:
    return zlib.crc32(data).to_bytes(4)
