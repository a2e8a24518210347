"""Sorting a kernel's output into the running cell's and the background's, on the host."""

import asyncio
import codecs
import contextlib
import hashlib
import os
import time
from pathlib import Path

from whorl.core.events import Delta, Emit
from whorl.core.images import is_sendable
from whorl.core.messages import Image
from whorl.core.secrets.redactor import Redactor
from whorl.core.secrets.stream import MaskedStream
from whorl.core.text import as_shown, without_escapes
from whorl.kernel.spool import ShownSpool, Spool, drain

MOST_IMAGES = 8
LONGEST_PAGED = 1_000_000
"""The most characters to give to `cut_to_fit`."""
_LIVE_BYTES_PER_SECOND = 256 << 10


async def cut_to_fit(text: str, limit: int, folder: Path, secrets: Redactor) -> str:
    """Mask output that no cell printed, and cut it as a cell's is. The rest is kept in `folder`, masked."""
    await secrets.learn(text)
    data = (await asyncio.to_thread(secrets.mask_known, text)).encode()
    spool = Spool(folder / f"command-{hashlib.sha256(data).hexdigest()[:8]}.txt")
    with contextlib.closing(spool):
        spool.write(data)
        return spool.bounded(limit, lambda _: [])


class Output:
    def __init__(self, pipe: int, folder: Path, emit: Emit, secrets: Redactor) -> None:
        self.pipe = pipe
        self._folder, self._secrets = folder, secrets
        self._live = MaskedStream(secrets, lambda text: emit(Delta("output", text)))
        self._cell: ShownSpool | None = None
        self._background = self._new_background()
        self._images: list[Image] = []
        self._images_dropped = 0
        self.least_limit = 0
        """The running cell may show this many bytes, even if its limit is lower."""
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._live_second = self._live_bytes = 0

    def read(self) -> bool:
        """Read what the pipe has. Return False once every writer is gone."""
        try:
            data = os.read(self.pipe, 1 << 20)
        except BlockingIOError:
            return True
        self._take(data)
        return bool(data)

    def begin(self, cell: int) -> None:
        self._drain()
        self.least_limit = 0
        self._cell = ShownSpool(self._folder / f"cell-{cell}.txt")

    async def end(self, limit: int) -> tuple[str, tuple[Image, ...]]:
        """Return the cell's output and images, after the background output since the last cell."""
        self._drain()
        assert self._cell
        limit = max(limit, self.least_limit)
        cell, background = self._cell, self._background
        self._cell, self._background = None, self._new_background()
        cell.finish()
        background.finish()
        printed = filter(None, (cell.ends(limit), background.ends(limit), self._live.stop()))
        # Also after a silent cell, which may have written a `.env` file that the next one shows and removes.
        await self._secrets.learn(without_escapes("\n".join(printed)))
        self._live.flush()
        text = self._readable(cell, limit).lstrip("\n")
        if background.size:
            earlier = self._readable(background, limit // 4)
            text = f"[background output]\n{earlier}\n[end of background output]\n{text}".rstrip()
        if self._images_dropped:
            text += f"\n[Only the first {MOST_IMAGES} images are shown; {self._images_dropped} more are not.]"
        images = tuple(self._images)
        self._images = []
        self._images_dropped = 0
        return text, images

    def add_background(self, data: bytes) -> None:
        self._background.write(data)

    def add_image(self, image: Image) -> None:
        if len(self._images) == MOST_IMAGES:
            self._images_dropped += 1
        elif is_sendable(image):
            self._images.append(image)
        else:  # in the history, it would fail every later request
            self._take(b"[An image was left out: it is malformed, or too large.]\n")

    def show(self, data: bytes) -> None:
        """Stream output to any front end that watches, no faster than anyone could read it."""
        second = int(time.monotonic())
        if second != self._live_second:
            self._live_second, self._live_bytes = second, 0
        if shown := data[: _LIVE_BYTES_PER_SECOND - self._live_bytes]:
            self._live_bytes += len(shown)
            self._live.write(self._decoder.decode(shown))
        if len(shown) < len(data):
            self._live.skip()

    def close(self) -> None:
        os.close(self.pipe)
        self._live.stop()
        self._background.close()

    def _take(self, data: bytes) -> None:
        (self._cell or self._background).write(data)
        if self._cell:
            self.show(data)

    def _drain(self) -> None:
        for chunk in drain(self.pipe):
            self._take(chunk)

    def _readable(self, spool: ShownSpool, limit: int) -> str:
        """Return a spool's ends, masked, and close it."""
        raw = spool.bounded(limit, self._secrets.known_spans)
        text = as_shown(raw)
        if len(text) > max(len(raw), limit):  # each control character has become four
            text = as_shown(spool.bounded(limit // 4, self._secrets.known_spans))
        spool.close()
        return self._secrets.mask_known(text).rstrip()

    def _new_background(self) -> ShownSpool:
        return ShownSpool(self._folder / f"background-{os.urandom(4).hex()}.txt")
