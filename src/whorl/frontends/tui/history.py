"""What the user has typed before, in any session."""

import contextlib
import json
import os
from functools import cached_property
from pathlib import Path

_BYTES_READ = 1 << 19


class History:
    def __init__(self, path: Path | None) -> None:
        """With no path, nothing is kept."""
        self._path = path or os.devnull
        self._back = 0
        self._draft = ""

    @cached_property
    def _texts(self) -> list[str]:
        texts = []
        with contextlib.suppress(OSError), open(self._path, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _BYTES_READ))
            for line in file:
                with contextlib.suppress(ValueError, KeyError, TypeError):
                    texts.append(str(json.loads(line)["text"]))
        return texts

    def add(self, text: str) -> None:
        self._back = 0
        if text.strip() and self._texts[-1:] != [text]:
            self._texts.append(text)
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
            with contextlib.suppress(OSError), open(os.open(self._path, flags, 0o600), "wb") as file:
                file.write(json.dumps({"version": 1, "text": text}).encode() + b"\n")

    def step(self, by: int, typed: str) -> str | None:
        """Return the text `by` steps further back, or None at either end. The newest is what was `typed`."""
        if not 0 <= self._back + by <= len(self._texts):
            return None
        if not self._back:
            self._draft = typed
        self._back += by
        return self._texts[-self._back] if self._back else self._draft
