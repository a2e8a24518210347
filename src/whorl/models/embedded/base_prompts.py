"""Keeps on disk what a model has computed from the part of the prompt that every session starts with."""

import contextlib
import hashlib
from dataclasses import dataclass
from pathlib import Path

_MOST_BYTES = 1 << 30


@dataclass(frozen=True)
class BasePrompts:
    """A file's name is a digest of what it was made from, and then a digest of its content."""

    folder: Path
    maker: str
    """Names the weights and the build of llama.cpp."""

    def find(self, tokens: list[int]) -> Path | None:
        """Return the file for these tokens. A damaged one is deleted, since llama.cpp would believe it."""
        for path in self.folder.glob(f"{self._key(tokens)}-*"):
            with contextlib.suppress(OSError):
                if path.name.endswith(_digest(path)):
                    path.touch()
                    return path
                path.unlink()
        return None

    def keep(self, tokens: list[int], file: Path) -> None:
        """Move a file in, and delete the least recently used ones that no longer fit."""
        with contextlib.suppress(OSError):
            self.folder.mkdir(exist_ok=True)
            file.replace(self.folder / f"{self._key(tokens)}-{_digest(file)}")
            total = 0
            for path in sorted(self.folder.iterdir(), key=lambda path: -path.stat().st_mtime):
                total += path.stat().st_size
                if total > _MOST_BYTES:
                    path.unlink()

    def _key(self, tokens: list[int]) -> str:
        return hashlib.sha256(f"{self.maker} {tokens}".encode()).hexdigest()[:24]


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]
