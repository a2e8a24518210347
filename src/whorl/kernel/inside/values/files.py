"""Reading and writing files of saved variables, which a kernel gets as descriptors and never as paths."""

import io
import os
import zlib
from collections.abc import Callable, Sequence
from typing import IO, Any, cast

from whorl.kernel import saved
from whorl.kernel.inside.values.bundles import Abort

_BLOCK = 16 << 20


class Writer:
    """The part of a file's interface that `bundles.dump` needs. `on_write` is told each coming length."""

    def __init__(self, descriptor: int, on_write: Callable[[int], None]) -> None:
        self._descriptor, self._on_write = descriptor, on_write
        self.length = self._checksum = 0

    @property
    def file(self) -> IO[bytes]:
        return cast(IO[bytes], self)

    def seek(self, start: int) -> None:
        assert start == 0

    def truncate(self) -> None:
        if self.length:
            os.ftruncate(self._descriptor, 0)
        self.length = self._checksum = 0

    def write(self, data: Any) -> None:
        rest = data.raw() if hasattr(data, "raw") else memoryview(data)
        while rest:
            self._on_write(self.length + len(rest))
            try:
                written = os.pwrite(self._descriptor, rest[:_BLOCK], self.length)
            except OSError as error:
                raise Abort(f"the file could not be written ({error.strerror})") from None
            self._checksum = zlib.crc32(rest[:written], self._checksum)
            self.length += written
            rest = rest[written:]

    def finish(self, manifest: saved.Manifest) -> None:
        """End the file with its manifest and checksum."""
        self._on_write = lambda length: None
        self.write(saved.ending(manifest, self._checksum))


def reader(descriptor: int, on_read: Callable[[], None] = lambda: None) -> IO[bytes]:
    """Open a descriptor for reading from its start. `on_read` is called before each block."""
    return Stream(_Reader(descriptor, on_read), [descriptor])


class Stream(io.BufferedReader):
    """Saved pickles, with what `loading.load` needs beside them."""

    def __init__(
        self, raw: io.RawIOBase, descriptors: list[int], arrays: Sequence[Callable[[], memoryview]] = ()
    ) -> None:
        super().__init__(raw, 1 << 16)
        self.descriptors = descriptors
        self.arrays = arrays
        """For each large array that lies outside the pickles, a function that returns its memory."""


class Positioned(io.RawIOBase):
    """A file with a position of its own, because forks of the kernel share a descriptor's."""

    position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (self.position if whence == os.SEEK_CUR else 0)
        return self.position


class _Reader(Positioned):
    def __init__(self, descriptor: int, on_read: Callable[[], None]) -> None:
        self._descriptor, self._on_read = descriptor, on_read

    def readinto(self, buffer: Any) -> int:
        self._on_read()
        data = os.pread(self._descriptor, min(len(buffer), _BLOCK), self.position)
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)
