"""Tasks that ask about a long context, which the agent gets as a variable."""

import asyncio
import contextlib
import hashlib
import os
import stat
import zlib
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from whorl.core.text import decode, scrub
from whorl.lab.tasks.task import Attempt, Task, Work, digest_of

ANSWER_FILE = "answer.txt"
_LONGEST_ANSWER = 1 << 28


@dataclass(frozen=True)
class Packed:
    """A long text, compressed until a rollout needs it."""

    digest: str
    data: bytes = field(repr=False)

    @classmethod
    def of(cls, parts: Iterable[str]) -> "Packed":
        whole, packer, data = hashlib.sha256(), zlib.compressobj(1), bytearray()
        for part in parts:
            whole.update(encoded := scrub(part).encode())
            data += packer.compress(encoded)
        data += packer.flush()
        return cls(whole.hexdigest(), bytes(data))

    def text(self) -> str:
        return zlib.decompress(self.data).decode()


class Shelf:
    """Keeps one copy of a context, however many rows repeat it."""

    def __init__(self) -> None:
        self._kept: dict[bytes, Packed] = {}

    def keep(self, text: str) -> Packed:
        if (key := hashlib.sha256(scrub(text).encode()).digest()) not in self._kept:
            self._kept[key] = Packed.of([text])
        return self._kept[key]


class Key(Protocol):
    """The right answer and its scoring rule. Its `repr` must be the same in every run."""

    def mark(self, answer: str, details: dict[str, Any]) -> float: ...


@dataclass(frozen=True, kw_only=True)
class Question(Task):
    context: Packed
    key: Key
    takes_file: bool = False
    """Whether an answer may be too long for a message."""
    digest: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "digest", digest_of(self.prompt, self.context, self.key))

    def opened(self) -> tuple[object, Key]:
        """The value of `context`, and what marks an answer."""
        return self.context.text(), self.key

    @contextlib.asynccontextmanager
    async def attempt(self, workspace: Path) -> AsyncIterator[Attempt]:
        context, key = await asyncio.to_thread(self.opened)

        def mark(work: Work) -> float:
            written = _written(work.sandbox.files / ANSWER_FILE) if self.takes_file else None
            answer = work.answer if written is None else written
            return 0.0 if answer is None else key.mark(answer, attempt.details)

        attempt = Attempt(lambda work: asyncio.to_thread(mark, work), {"context": context})
        yield attempt


def _written(path: Path) -> str | None:
    """This reads outside the walls, so a link could lead it to the answers."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            if stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                with open(descriptor, "rb", closefd=False) as file:
                    return decode(file.read(min(status.st_size, _LONGEST_ANSWER)))
        finally:
            os.close(descriptor)
    return None
