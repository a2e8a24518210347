"""The format of a file of saved variables. The host reads no pickle.

A plain file is pickles, a manifest and a trailer. A chunked one has, in place of the pickles, the chunks that
no other file has, and then a table of all its chunks.
"""

import os
import struct
import zlib
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec import Struct

from whorl.core.errors import WhorlError

PLAIN, CHUNKED = 1, 2
LONGEST_PLAIN = 32 << 10
"""A snapshot whose pickles are longer is chunked."""
AVERAGE_CHUNK = 128 << 10
_LONGEST_CHUNK = 4 * AVERAGE_CHUNK
GO, DROP = b"G", b"D"
"""What a host tells a fork that waits to write. If the host dies instead, the fork goes ahead.

A table of the chunks that it need not write follows `GO`.
"""

_TRAILER = struct.Struct("!QII8s")
"""The manifest's length, the checksum of all before the trailer, the version and `_MAGIC`."""
_CHUNK = struct.Struct("!16sQQI")
_MAGIC = b"whorlvar"
_LONGEST_MANIFEST = 64 << 20
_BLOCK = 1 << 20


class Unreadable(WhorlError):
    """A file of saved variables cannot be read. The message completes "The snapshot ..."."""


class Chunk(NamedTuple):
    digest: bytes
    file: int
    """The number of the file that has it. In that file's own table, this is 0."""
    offset: int
    length: int


class Variable(Struct, frozen=True, omit_defaults=True):
    name: str
    type: str
    size: int
    """An estimate of the memory that it takes, in bytes."""
    idle: int = 0
    """How many cells have run since one used it."""
    evicted: int = 0
    """The number of the file that holds its value, if it is out of memory."""
    lost: str = ""
    """Why its value is not here."""
    stranded: int = 0
    """The number of an older snapshot that has its value, but could not give it back so far."""


class Surroundings(Struct, frozen=True, omit_defaults=True):
    """How a kernel differs from the way that it started."""

    cwd: bytes = b"."
    env: dict[bytes, tuple[bytes, ...]] = {}
    """No part: it is unset. One: its value. Two: what goes before and after the value at the start."""
    path_front: tuple[bytes, ...] = ()
    path_back: tuple[bytes, ...] = ()
    sources: dict[str, bytes] = {}
    """The files of the user's modules, which the directory and the path may no longer lead to."""


class Manifest(Struct, frozen=True, omit_defaults=True):
    cell: int = 0
    """The last cell whose effects it holds."""
    variables: tuple[Variable, ...] = ()
    surroundings: Surroundings = Surroundings()
    shared: tuple[int, ...] = ()
    """For an evicted value: the addresses of the objects that it refers to and that stay in memory."""
    sections: tuple[int, ...] = ()
    """How many chunks the pickles have, and then each large array. Empty in a plain file."""
    packs: tuple[int, ...] = ()
    """The numbers of the other files that have some of its chunks."""

    @property
    def needs(self) -> set[int]:
        """The numbers of the other files that it refers to."""
        evicted = {variable.evicted for variable in self.variables}
        stranded = {variable.stranded for variable in self.variables}
        return {*evicted, *stranded, *self.packs} - {0}


class Taken(Struct, frozen=True):
    """A kernel's answer to a request for a snapshot."""

    forked: bool
    """Whether a fork waits to write it. Otherwise it is written."""
    memory: int
    has_background_work: bool
    """Whether threads or tasks are running, which may change variables between cells."""


class Restored(Struct, frozen=True):
    """A kernel's answer to a request to load a snapshot."""

    failures: dict[str, str]
    remarks: list[str]
    inexact: dict[str, str] = {}
    """How some variables and modules differ from what they were."""


def ending(manifest: Manifest, checksum: int) -> bytes:
    """Return the manifest and trailer that complete a file whose pickles have this checksum."""
    packed = msgspec.msgpack.encode(manifest)
    version = CHUNKED if manifest.sections else PLAIN
    return packed + _TRAILER.pack(len(packed), zlib.crc32(packed, checksum), version, _MAGIC)


def pack_chunks(chunks: Iterable[Chunk]) -> bytes:
    return b"".join(_CHUNK.pack(*chunk) for chunk in chunks)


def unpack_chunks(table: bytes, own: int = 0) -> list[Chunk]:
    """Read the whole rows of a table. `own` is the number of the file that it comes from."""
    rows = _CHUNK.iter_unpack(table[: len(table) - len(table) % _CHUNK.size])
    return [Chunk(name, file or own, offset, length) for name, file, offset, length in rows]


def read_chunks(descriptor: int, number: int) -> list[Chunk]:
    """Read the table of the file `number`. Raises `Unreadable`."""
    manifest, end = _read_manifest(descriptor, verify=False)
    length = sum(manifest.sections) * _CHUNK.size
    if not 0 <= length <= min(end, _LONGEST_MANIFEST):
        raise Unreadable("is damaged")
    chunks = unpack_chunks(os.pread(descriptor, length, end - length), number)
    if any(
        chunk.length > _LONGEST_CHUNK or (chunk.file == number and chunk.offset > end) for chunk in chunks
    ):
        raise Unreadable("is damaged")
    return chunks


def read_manifest(descriptor: int, verify: bool) -> Manifest:
    """Read a file's manifest, and with `verify` check the whole file. Raises `Unreadable`."""
    return _read_manifest(descriptor, verify)[0]


def _read_manifest(descriptor: int, verify: bool) -> tuple[Manifest, int]:
    """Return a file's manifest, and where that starts."""
    end = os.fstat(descriptor).st_size - _TRAILER.size
    trailer = os.pread(descriptor, _TRAILER.size, end) if end >= 0 else b""
    if not trailer.endswith(_MAGIC):
        raise Unreadable("is cut short")
    length, checksum, version, _ = _TRAILER.unpack(trailer)
    if version not in (PLAIN, CHUNKED):
        raise Unreadable(f"has format {version}, and this Whorl reads formats up to {CHUNKED}")
    if length > min(end, _LONGEST_MANIFEST) or (verify and _checksum(descriptor, end) != checksum):
        raise Unreadable("is damaged")
    try:
        return msgspec.msgpack.decode(os.pread(descriptor, length, end - length), type=Manifest), end - length
    except (ValueError, RecursionError):
        raise Unreadable("is damaged") from None


def _checksum(descriptor: int, end: int) -> int:
    checksum = 0
    for start in range(0, end, _BLOCK):
        checksum = zlib.crc32(os.pread(descriptor, min(_BLOCK, end - start), start), checksum)
    return checksum
