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

from whorl.core.text import decode, encodable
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
        hasher = hashlib.sha256()
        compressor = zlib.compressobj(1)
        data = bytearray()
        for part in parts:
            encoded = encodable(part).encode()
            hasher.update(encoded)
            data += compressor.compress(encoded)
        return cls(hasher.hexdigest(), bytes(data + compressor.flush()))

    def text(self) -> str:
        return zlib.decompress(self.data).decode()


class Contexts(dict[bytes, Packed]):
    """One packed copy of each context, however many rows repeat it."""

    def pack(self, text: str) -> Packed:
        digest = hashlib.sha256(encodable(text).encode()).digest()
        if digest not in self:
            self[digest] = Packed.of([text])
        return self[digest]


class Key(Protocol):
    """The right answer and its scoring rule. Its `repr` must be the same in every run."""

    def mark(self, answer: str, details: dict[str, Any]) -> float: ...

    def reference(self) -> str:
        """Return a final message that gives the right answer, in the form that the prompt asks for."""


@dataclass(frozen=True, kw_only=True)
class Question(Task):
    context: Packed
    key: Key
    takes_file: bool = False
    """Whether an answer may be too long for a message."""
    digest: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "digest", digest_of(self.prompt, self.context, self.key))
        object.__setattr__(self, "start_digest", digest_of(self.prompt, self.context))

    @property
    def source(self) -> str:
        return self.context.digest

    def unpack(self) -> tuple[object, Key]:
        """Return the value of `context`, and the key that marks an answer."""
        return self.context.text(), self.key

    @contextlib.asynccontextmanager
    async def attempt(self, workspace: Path) -> AsyncIterator[Attempt]:
        context, key = await asyncio.to_thread(self.unpack)

        def mark(work: Work) -> float:
            written = _read_answer(work.sandbox.files / ANSWER_FILE) if self.takes_file else None
            answer = work.answer if written is None else written
            return 0.0 if answer is None else key.mark(answer, attempt.details)

        attempt = Attempt(
            lambda work: asyncio.to_thread(mark, work),
            {"context": context},
            solve=lambda *_: asyncio.to_thread(key.reference),
        )
        yield attempt


def _read_answer(path: Path) -> str | None:
    """Read an answer file. This runs outside the sandbox, where a link could lead to the right answers."""

    def opener(name: str, flags: int) -> int:
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK)

    with contextlib.suppress(OSError), open(path, "rb", opener=opener) as file:
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode):
            return decode(file.read(min(status.st_size, _LONGEST_ANSWER)))
    return None
