"""Holding output of any size in a fixed amount of memory."""

import fcntl
import os
import re
import struct
import termios
from collections.abc import Callable, Iterator
from pathlib import Path

from whorl.core.text import decode_output

ON_DISK = 64 << 20
_KEPT = 128 << 10
_MARGIN = 4 << 10
_CHUNK = 1 << 16
_CUT_CHARACTER = re.compile(rb"[\xc0-\xff][\x80-\xbf]{0,2}\Z")
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))

FindSecrets = Callable[[str], list[tuple[int, int]]]


class Spool:
    """Keeps the two ends in memory. What outgrows them goes to `path`, up to `ON_DISK` bytes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        self._head = bytearray()
        self._tail = bytearray()
        self._file: int | None = None
        self._saved = 0
        self._unwritable = False

    def write(self, data: bytes) -> None:
        if self.size + len(data) > _KEPT:
            self._save(data)
        self._head += data[: _KEPT - len(self._head)]
        self._tail += data
        del self._tail[:-_KEPT]
        self.size += len(data)

    def tail(self) -> str:
        return decode_output(self._tail)

    def ends(self, limit: int) -> str:
        """Return all that `bounded` could show, and some more around the cut."""
        half = min(limit, _KEPT) // 2 + _MARGIN
        if self.size <= min(2 * half, _KEPT):
            return decode_output(self._head)
        return f"{decode_output(self._head[:half])}\n{decode_output(self._tail[-half:])}"

    def bounded(self, limit: int, find_secrets: FindSecrets) -> str:
        """Return about `limit` bytes: the two ends, and where the rest is. No secret is cut in two."""
        half = min(limit, _KEPT) // 2
        if self.size <= 2 * half:
            return decode_output(self._head)
        self._save(b"")
        head, tail = bytes(self._head[:half]), bytes(self._tail[-half:])
        # Cut at line ends where one is near, and never inside a character.
        head = head[: head.rfind(b"\n", -200) + 1] or _CUT_CHARACTER.sub(b"", head)
        tail = tail[tail.find(b"\n", 0, 200) + 1 :].lstrip(_CONTINUATION_BYTES)
        head_stop, _ = _secret_at(self._head, len(head), find_secrets)
        _, tail_start = _secret_at(self._tail, len(self._tail) - len(tail), find_secrets)
        return self._joined(head[:head_stop], bytes(self._tail[tail_start:]))

    def whole(self) -> str:
        """Return all the output, or as much as was kept."""
        if self.size <= _KEPT:
            return decode_output(self._head)
        try:
            head = self.path.read_bytes() if self._saved else bytes(self._head)
        except OSError:
            head = bytes(self._head)
        missing = self.size - len(head)
        if missing <= len(self._tail):
            return decode_output(head + self._tail[len(self._tail) - missing :])
        return self._joined(head, bytes(self._tail))

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
        self._file = None
        self._unwritable = True

    def _joined(self, head: bytes, tail: bytes) -> str:
        if self._saved >= self.size:
            where = f"the whole output is in {self.path}"
        elif self._saved:
            where = f"the first {self._saved:,} are in {self.path}"
        else:
            where = "it could not be saved"
        gap = f"[... {self.size - len(head) - len(tail):,} of {self.size:,} bytes left out; {where} ...]"
        return "\n".join((decode_output(head).removesuffix("\n"), gap, decode_output(tail)))

    def _save(self, data: bytes) -> None:
        if self._unwritable:
            return
        try:
            if self._file is None:
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._file = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600)
                data = bytes(self._head) + data
            if data := data[: ON_DISK - self._saved]:
                written = os.write(self._file, data)
                self._saved += written
                self._unwritable = written < len(data)
        except OSError:
            self._unwritable = True


def drain(pipe: int) -> Iterator[bytes]:
    """Read what a pipe holds right now, and stop there even if its writer never pauses."""
    (left,) = struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))
    while left > 0:
        chunk = os.read(pipe, min(left, _CHUNK))
        if not chunk:
            return
        left -= len(chunk)
        yield chunk


def _secret_at(data: bytearray, position: int, find_secrets: FindSecrets) -> tuple[int, int]:
    """Return the range of the secret that a position divides, or else an empty range there."""
    offset = max(0, position - _MARGIN)
    text = data[offset : position + _MARGIN].decode(errors="surrogateescape")
    for span in find_secrets(text):
        start, stop = (offset + len(text[:end].encode(errors="surrogateescape")) for end in span)
        if start < position < stop:
            return start, stop
    return position, position
