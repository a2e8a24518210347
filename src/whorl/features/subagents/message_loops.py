"""Noticing when agents only answer each other's messages, and do no work."""

import re
import zlib

from msgspec import Struct

from whorl.core.log.entries import CellResult, CellStarted, Entry, Input
from whorl.core.log.fold import Fold

_MOST_REPEATS = 4
_MOST_ROUNDS = 24


class Sent(Entry, frozen=True, tag="sent"):
    to: str
    gist: int
    to_parent: bool = False

    forks = False


class _Exchange(Struct):
    """The messages that an agent has sent to one other."""

    rounds: int = 0
    repeats: int = 0
    gist: int = 0
    heard: int = 0
    """`MessageLoops.heard` when it last sent."""


class MessageLoops(Fold):
    whole_file = True

    exchanges: dict[str, _Exchange] = {}
    """By receiver, since the user spoke or a cell did anything but send."""
    heard: int = 0
    """The latest input from any agent, so that a ring of three counts as a loop too."""
    told_parent: int = 0
    cell_sent: bool = False

    def is_looping(self, to: str) -> bool:
        exchange = self.exchanges.get(to)
        return exchange is not None and (exchange.repeats >= _MOST_REPEATS or exchange.rounds >= _MOST_ROUNDS)

    def apply(self, entry: Entry) -> None:
        match entry:
            case Sent():
                exchange = self.exchanges.setdefault(entry.to, _Exchange(heard=self.heard))
                if exchange.heard != self.heard:
                    exchange.rounds += 1
                    exchange.repeats = exchange.repeats + 1 if entry.gist == exchange.gist else 0
                exchange.gist = entry.gist
                exchange.heard = self.heard
                self.cell_sent = True
                self.told_parent = entry.id if entry.to_parent else self.told_parent
            case Input() if entry.sender:
                self.heard = entry.id
            case Input(source="user"):
                self.exchanges = {}
            case CellStarted():
                self.cell_sent = False
            case CellResult(status="ok") if not self.cell_sent:
                self.exchanges = {}


def gist(text: str) -> int:
    """Return a checksum of a message's set of words, which is the same for a reply that only quotes it."""
    return zlib.crc32(" ".join(sorted(set(re.findall(r"\w+", text.casefold())))).encode())
