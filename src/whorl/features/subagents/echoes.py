"""What an agent has sent, and whether it and another are only answering each other."""

import re
import zlib

from msgspec import Struct

from whorl.core.log.entries import CellResult, CellStarted, Entry, Input
from whorl.core.log.fold import Fold

_MOST_REPEATS = 4
_MOST_VOLLEYS = 24


class Sent(Entry, frozen=True, tag="sent"):
    to: str
    gist: int
    to_parent: bool = False

    forks = False


class _Rally(Struct):
    volleys: int = 0
    repeats: int = 0
    gist: int = 0
    heard: int = 0
    """`EchoDetector.heard` when it last sent."""


class EchoDetector(Fold):
    whole_file = True

    rallies: dict[str, _Rally] = {}
    """By the other agent, since the user spoke or a cell did anything but send."""
    heard: int = 0
    """The latest input from any agent, so that a ring of three counts as an echo too."""
    told_parent: int = 0
    cell_sent: bool = False

    def is_echo(self, to: str) -> bool:
        rally = self.rallies.get(to)
        return rally is not None and (rally.repeats >= _MOST_REPEATS or rally.volleys >= _MOST_VOLLEYS)

    def apply(self, entry: Entry) -> None:
        match entry:
            case Sent():
                rally = self.rallies.setdefault(entry.to, _Rally(heard=self.heard))
                if rally.heard != self.heard:
                    rally.volleys += 1
                    rally.repeats = rally.repeats + 1 if entry.gist == rally.gist else 0
                rally.gist, rally.heard, self.cell_sent = entry.gist, self.heard, True
                self.told_parent = entry.id if entry.to_parent else self.told_parent
            case Input() if entry.sender:
                self.heard = entry.id
            case Input(source="user"):
                self.rallies = {}
            case CellStarted():
                self.cell_sent = False
            case CellResult(status="ok") if not self.cell_sent:
                self.rallies = {}


def gist(text: str) -> int:
    """The same for an echo that only quotes what it heard."""
    return zlib.crc32(" ".join(sorted(set(re.findall(r"\w+", text.casefold())))).encode())
