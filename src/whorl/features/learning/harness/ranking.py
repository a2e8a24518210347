"""Scoring entries by the words that they share with a query.

This is not SQLite's FTS5, whose scores cannot be compared between files, and are all alike in a small one.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from whorl.features.learning.harness.records import HarnessEntry

_WORD = r"[\u3040-\u9fff\uac00-\ud7af]|[^\W_\u3040-\u9fff\uac00-\ud7af]{2,}"
_ENDING = re.compile(r"(?<=\w{3})(?:ies|ied|ing|ers|er|ed|es|e|s|y)$")
_STOP_WORDS = (
    "an and are as at be by do for from how if in is it its me my of on or so that the this to we with you"
)
_MOST_MATCHES = 10_000
"""The commonest terms say least and cost most, so they are left out past this."""


class Ranking(NamedTuple):
    """Entries in order. It holds keys, since reading thousands to show a few would slow a start."""

    keys: Sequence[str]
    look_up: Callable[[str], HarnessEntry | None]
    about_user: frozenset[str] = frozenset()

    @classmethod
    def of(cls, entries: Iterable[HarnessEntry]) -> "Ranking":
        by_key = {entry.key: entry for entry in entries}
        about_user = frozenset(key for key, entry in by_key.items() if entry.about_user)
        return cls(list(by_key), by_key.get, about_user)

    def entries(self, kind: str | None = None, limit: int | None = None) -> list[HarnessEntry]:
        keys = (key for key in self.keys if key.startswith(kind or ""))
        return list(itertools.islice(filter(None, map(self.look_up, keys)), limit))


def terms(text: str) -> set[str]:
    """Return a text's words without their endings, leaving out the commonest."""
    # The wider pattern takes milliseconds to compile, and this runs as a session starts.
    words = set(re.findall("[a-z0-9]{2,}" if text.isascii() else _WORD, text.casefold()))
    return {_ENDING.sub("", word) for word in words - set(_STOP_WORDS.split())}


def rarest(matches: Mapping[str, Sequence[int]]) -> Iterator[str]:
    """Yield the terms that have matches, rarest first, until `_MOST_MATCHES` is passed."""
    total = 0
    for number, term in enumerate(sorted(filter(matches.get, matches), key=lambda term: len(matches[term]))):
        total += len(matches[term])
        if total > _MOST_MATCHES and number:
            return
        yield term


def scores(matches: Mapping[str, Sequence[str]], population: int) -> dict[str, float]:
    """Score each key by the terms that it matches. A rare term counts for more."""
    total: dict[str, float] = {}
    for keys in filter(None, matches.values()):
        weight = math.log(1 + max(population, len(keys)) / len(keys))
        for key in keys:
            total[key] = total.get(key, 0) + weight
    return total
