"""The kernel's standard streams. Both go to one pipe, as do those of C code and child processes."""

import contextlib
import ctypes
import io
import os
import sys

from whorl.kernel import frames
from whorl.kernel.inside.link import link
from whorl.kernel.inside.presented import Presented
from whorl.kernel.inside.state import state

_fflush = ctypes.CDLL(None).fflush


class _Stream(io.TextIOWrapper):
    def write(self, text: str) -> int:
        if isinstance(text, Presented):
            text = text.present()
        if isinstance(text, str) and state.in_background() and link.connected:
            write_background(encode(text))
            return len(text)
        return super().write(text)


def encode(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


def write_background(data: bytes) -> None:
    """Send the host output of code that an earlier cell left running."""
    for start in range(0, len(data), 1 << 16):
        link.send(frames.Background(data[start : start + (1 << 16)]))


def write(data: bytes) -> None:
    """Write to the running cell's output, whatever has been done to `sys.stdout`."""
    with contextlib.suppress(OSError):
        while data:
            data = data[os.write(1, data) :]


class Streams:
    def __init__(self, pipe: int) -> None:
        os.set_inheritable(pipe, False)
        self._pipe = pipe
        self._streams: dict[str, _Stream] = {}
        self.restore()

    def restore(self) -> None:
        """Undo what a cell did to the streams, which would leave all later cells silent."""
        for descriptor, name in ((1, "stdout"), (2, "stderr")):
            os.dup2(self._pipe, descriptor)
            if not _usable(self._streams.get(name)):
                raw = io.BufferedWriter(io.FileIO(descriptor, "w", closefd=False))
                self._streams[name] = _Stream(raw, "utf-8", "backslashreplace", line_buffering=True)
            setattr(sys, name, self._streams[name])
            setattr(sys, f"__{name}__", self._streams[name])

    def flush(self) -> None:
        for stream in (sys.stdout, sys.stderr, *self._streams.values()):
            with contextlib.suppress(Exception):
                stream.flush()
        _fflush(None)


def _usable(stream: _Stream | None) -> bool:
    try:
        return stream is not None and not stream.closed
    except ValueError:  # detached from its buffer
        return False
