"""Writing a snapshot as chunks, of which only the new ones are stored, and reading it back.

A snapshot's first section is its stream of pickles. Each other section is the memory of one large array.
"""

import bisect
import contextlib
import functools
import itertools
import mmap
import os
import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, Any, cast

from msgspec.structs import replace

from whorl.core import chunks as cutting
from whorl.kernel import saved
from whorl.kernel.inside import sizes
from whorl.kernel.inside.trials import effects
from whorl.kernel.inside.values import files
from whorl.kernel.inside.values.buffers import PrivateMap
from whorl.kernel.inside.values.bundles import Abort
from whorl.kernel.saved import Chunk

_LONG = 1 << 20
"""Data of this length is cut into chunks by itself."""
_SHORTEST_MAPPED = 16 << 20
"""A map costs a descriptor, so shorter arrays are read."""
_ALIGNMENT = 64


class Writer:
    """The file that `bundles.dump` writes a snapshot to. `on_write` is told each coming length."""

    def __init__(self, descriptor: int, known: bytes, on_write: Callable[[int], None]) -> None:
        """`known` is a table of the chunks that other files have."""
        self._output = files.Writer(descriptor, lambda length: None)
        self._known = known
        self._on_write = on_write
        self.truncate()

    @property
    def file(self) -> IO[bytes]:
        return cast(IO[bytes], self)

    def seek(self, start: int) -> None:
        assert start == 0

    def truncate(self) -> None:
        self._output.truncate()
        self._stored = {chunk.digest: chunk for chunk in saved.unpack_chunks(self._known)}
        self._stream: list[Chunk] = []
        self._arrays: list[list[Chunk]] = []
        self._pending = bytearray()
        self._length = 0

    def write(self, data: Any) -> None:
        view = data.raw() if hasattr(data, "raw") else memoryview(data)
        self._announce(len(view))
        if len(view) >= _LONG:
            self.flush()
            self._stream += map(self._store, _cut(view))
            return
        self._pending += view
        if len(self._pending) > 4 * _LONG:
            *whole, rest = _cut(self._pending)
            self._stream += map(self._store, whole)
            self._pending = bytearray(rest)

    def flush(self) -> None:
        """End a chunk here, so that a change on one side does not cost a chunk of the other."""
        if self._pending:
            self._stream += map(self._store, _cut(self._pending))
            self._pending = bytearray()

    def keeps_inline(self, buffer: pickle.PickleBuffer) -> bool:
        """Return whether a buffer goes in the stream. A large array's becomes a section instead."""
        view = memoryview(buffer)
        if view.nbytes < _LONG or not sizes.is_array(view.obj):
            return True
        self._announce(view.nbytes)
        self._output.write(bytes(-self._output.length % _ALIGNMENT))
        self._arrays.append(list(map(self._store, _cut(buffer.raw()))))
        return False

    def finish(self, manifest: saved.Manifest) -> None:
        """End the file with its table of chunks, its manifest and its checksum."""
        self._on_write = lambda length: None
        if self._length == len(self._pending) <= saved.LONGEST_PLAIN:
            self._output.write(self._pending)
            self._output.finish(manifest)
            return
        self.flush()
        sections = [self._stream, *self._arrays]
        table = list(itertools.chain(*sections))
        self._output.write(saved.pack_chunks(table))
        packs = tuple({chunk.file for chunk in table} - {0})
        self._output.finish(replace(manifest, sections=tuple(map(len, sections)), packs=packs))

    def _announce(self, length: int) -> None:
        self._length += length
        self._on_write(self._length)

    def _store(self, data: memoryview) -> Chunk:
        self._on_write(self._length)
        digest = cutting.digest(data)
        if digest not in self._stored:
            self._stored[digest] = Chunk(digest, 0, self._output.length, len(data))
            self._output.write(data)
        return self._stored[digest]


def _cut(data: memoryview | bytearray) -> Iterator[memoryview]:
    """Cut data at places that its content decides, so that an insertion changes only the chunks around it."""
    return (chunk.data for chunk in _chunker().cut_buf(data))


@functools.cache
def _chunker() -> Any:
    try:
        cutting.digest(b"")
        return cutting.chunker(saved.AVERAGE_CHUNK)
    except ImportError as error:  # which must not pass for a fault of the value being pickled
        raise Abort(str(error)) from None


def reader(number: int, descriptors: Mapping[int, int]) -> IO[bytes]:
    """Open the stream of the snapshot `number`. `descriptors` has, by number, it and the files it needs."""
    lengths = saved.read_manifest(descriptors[number], verify=False).sections
    if not lengths:
        return files.reader(descriptors[number])
    table = iter(saved.read_chunks(descriptors[number], number))
    stream, *arrays = (_Section(itertools.islice(table, length), descriptors) for length in lengths)
    return files.Stream(stream, list(descriptors.values()), [array.load for array in arrays])


class _Section(files.Positioned):
    """Chunks from several files, read as one file."""

    def __init__(self, chunks: Iterable[Chunk], descriptors: Mapping[int, int]) -> None:
        self._chunks = list(chunks)
        self._descriptors = descriptors
        self._starts = [0, *itertools.accumulate(chunk.length for chunk in self._chunks)]
        self._length = self._starts.pop()

    def readinto(self, buffer: Any) -> int:
        if self.position >= self._length:
            return 0
        index = bisect.bisect_right(self._starts, self.position) - 1
        chunk = self._chunks[index]
        skipped = self.position - self._starts[index]
        target = memoryview(buffer)[: chunk.length - skipped]
        length = os.preadv(self._descriptors[chunk.file], [target], chunk.offset + skipped)
        self.position += length
        return length

    def load(self) -> memoryview:
        """Return the section as writable memory. What lies in order in one file is mapped, and not read."""
        places = [
            (chunk.file, chunk.offset - start)
            for chunk, start in zip(self._chunks, self._starts, strict=True)
        ]
        ((commonest, count),) = Counter(places).most_common(1)
        mapped = self._map(*commonest) if count > len(places) / 2 else None
        memory = memoryview(bytearray(self._length)) if mapped is None else mapped
        for chunk, start, place in zip(self._chunks, self._starts, places, strict=True):
            if mapped is None or place != commonest:
                target = memory[start : start + chunk.length]
                if os.preadv(self._descriptors[chunk.file], [target], chunk.offset) < chunk.length:
                    raise EOFError("its file is cut short")
        return memory

    def _map(self, file: int, offset: int) -> memoryview | None:
        if self._length < _SHORTEST_MAPPED or offset < 0 or offset % _ALIGNMENT:
            return None
        before = offset % mmap.ALLOCATIONGRANULARITY
        with contextlib.suppress(OSError, ValueError), effects.unwatched():
            descriptor = self._descriptors[file]
            whole = PrivateMap(
                descriptor, before + self._length, access=mmap.ACCESS_COPY, offset=offset - before
            )
            return memoryview(whole)[before:]
        return None
