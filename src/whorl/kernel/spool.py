"""Holding output of any size in a fixed amount of memory."""

import contextlib
import fcntl
import os
import re
import struct
import termios
from collections.abc import Callable, Iterator
from pathlib import Path

from whorl.core.screen import Screen
from whorl.core.text import decode_output

ON_DISK = 64 << 20
KEPT = 128 << 10
MARGIN = 4 << 10
_CHUNK = 1 << 16
_CUT_CHARACTER = re.compile(rb"[\xc0-\xff][\x80-\xbf]{0,2}\Z")
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))

FindSecrets = Callable[[str], list[tuple[int, int]]]


class Spool:
    """Keeps the two ends in memory. What outgrows them goes to `path`, up to `ON_DISK` bytes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        self._line_ends = 0
        self._head = bytearray()
        self._tail = bytearray()
        self._file: int | None = None
        self._saved = self._line_ends_saved = 0
        self._unwritable = False

    def write(self, data: bytes) -> None:
        if self.size + len(data) > KEPT:
            self._save(data)
        self._head += data[: KEPT - len(self._head)]
        self._tail += data
        del self._tail[:-KEPT]
        self.size += len(data)
        self._line_ends += data.count(b"\n")

    def since(self, offset: int) -> bytes:
        """Return the output from an offset on, without any part that was not kept."""
        in_memory = self.size - len(self._tail)
        saved = b""
        if offset < in_memory:
            with contextlib.suppress(OSError), self.path.open("rb") as file:
                file.seek(offset)
                saved = file.read(in_memory - offset)
        return saved + self._tail[max(0, offset - in_memory) :]

    def ends(self, limit: int) -> str:
        """Return all that `bounded` could show, and some more around the cut."""
        half = min(limit, KEPT) // 2 + MARGIN
        if self.size <= min(2 * half, KEPT):
            return decode_output(self._head)
        return f"{decode_output(self._head[:half])}\n{decode_output(self._tail[-half:])}"

    def bounded(self, limit: int, find_secrets: FindSecrets) -> str:
        """Return about `limit` bytes: the two ends, and where the rest is. No secret is cut in two."""
        half = min(limit, KEPT) // 2
        if self.size <= 2 * half:
            return decode_output(self._head)
        self._save(b"")
        tail = self._tail[-half:]
        tail = tail[tail.find(b"\n", 0, 200) + 1 :].lstrip(_CONTINUATION_BYTES)
        _, tail_start = _secret_at(self._tail, len(self._tail) - len(tail), find_secrets)
        head = first_part(bytes(self._head), half, find_secrets)
        return self._joined(head, bytes(self._tail[tail_start:]))

    def whole(self) -> str:
        """Return all the output, or as much as was kept."""
        if self.size <= KEPT:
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
        """Return the two ends, and between them which lines are missing and how to see those."""
        total = self._line_ends + (not self._tail.endswith(b"\n"))
        first = head.count(b"\n") + 1
        is_last_whole = self._tail.endswith(b"\n" + tail)
        last = max(first, self._line_ends - tail.count(b"\n") + (not is_last_whole))
        skip = len(head.rpartition(b"\n")[2])
        call = reading_call(self.path, first, last - first + 1, skip)
        if self._saved >= self.size - len(tail):
            where = f"{call} shows them"
        elif self._saved > len(head):
            where = f"{call} shows them up to line {self._line_ends_saved + 1}, and the rest was not saved"
        else:
            where = "they were not saved"
        lines = f"line {first}" if first == last else f"lines {first}-{last}"
        gap = (
            f"[... {self.size - len(head) - len(tail):,} bytes left out, in {lines} of {total}; {where} ...]"
        )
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
                self._line_ends_saved += data.count(b"\n", 0, written)
                self._unwritable = written < len(data)
        except OSError:
            self._unwritable = True


class ShownSpool(Spool):
    """A spool of output as a terminal would leave it, so that progress bars take none of the room."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._screen = Screen()

    def write(self, data: bytes) -> None:
        super().write(self._screen.feed(data))

    def finish(self) -> None:
        """Take in the last lines, which until now could have been overwritten."""
        super().write(self._screen.finish())


def reading_call(path: str | os.PathLike[str], start: int, lines: int | None, skip: int) -> str:
    """Return the code that shows a part of a spool's file."""
    given = {"start": start, "lines": lines, "skip": skip}
    arguments = "".join(f", {name}={value}" for name, value in given.items() if value)
    return f"read_output({os.fspath(path)!r}{arguments})"


def first_part(data: bytes, size: int, find_secrets: FindSecrets) -> bytes:
    """Return up to `size` bytes. They end at a line end if one is near, and in no character or secret."""
    part = data[:size]
    part = part[: part.rfind(b"\n", -200) + 1] or _CUT_CHARACTER.sub(b"", part)
    stop, _ = _secret_at(data, len(part), find_secrets)
    return part[:stop]


def drain(pipe: int) -> Iterator[bytes]:
    """Read what a pipe holds right now, and stop there even if its writer never pauses."""
    (left,) = struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))
    while left > 0:
        chunk = os.read(pipe, min(left, _CHUNK))
        if not chunk:
            return
        left -= len(chunk)
        yield chunk


def _secret_at(data: bytes | bytearray, position: int, find_secrets: FindSecrets) -> tuple[int, int]:
    """Return the range of the secret that a position divides, or else an empty range there."""
    offset = max(0, position - MARGIN)
    text = data[offset : position + MARGIN].decode(errors="surrogateescape")
    for span in find_secrets(text):
        start, stop = (offset + len(text[:end].encode(errors="surrogateescape")) for end in span)
        if start < position < stop:
            return start, stop
    return position, position
