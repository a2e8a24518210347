"""A scripted reply in no protocol's format."""

import base64
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from whorl.core.messages import Usage

_numbers = itertools.count(1)


@dataclass
class Said:
    text: str = ""
    calls: tuple[str, ...] = ()
    """Each call's arguments."""
    reasoning: str = ""
    stop: str | None = "stop"
    """stop, tool, length, refusal, or a protocol's own word. With None, the stream just ends."""
    id_format: str = "call_{}"
    freeform: bool = field(default=False, kw_only=True)
    """Each of `calls` is plain text for a custom tool, which only Responses has."""
    usage: Usage = field(default_factory=lambda: Usage(100, 20))
    number: int = field(default_factory=lambda: next(_numbers))

    @property
    def signature(self) -> str:
        """What seals the reasoning, and must come back with it."""
        return base64.b64encode(b"the seal of reply %d" % self.number).decode()

    @property
    def ids(self) -> list[str]:
        return [self.id_format.format(f"{self.number}x{index}") for index in range(len(self.calls))]


def pieces(text: str) -> Iterator[str]:
    return (text[start : start + 7] for start in range(0, len(text), 7))
