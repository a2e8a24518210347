"""Which entries a text is about.

Not SQLite's FTS5, whose scores cannot be compared between files, and are all alike in a small one.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from whorl.features.learning.harness.records import HarnessEntry

_WORD = r"[\u3040-\u9fff\uac00-\ud7af]|[^\W_\u3040-\u9fff\uac00-\ud7af]{2,}"
_ENDING = r"(?<=\w{3})(?:ies|ied|ing|ers|er|ed|es|e|s|y)$"
_EMPTY = (
    "an and are as at be by do for from how if in is it its me my of on or so that the this to we with you"
)
_MOST_MATCHES = 10_000
"""The commonest terms say least and cost most, so they are left out past this."""


class Ranking(NamedTuple):
    """Keys, since reading thousands of entries to show a few would slow a session's start."""

    keys: Sequence[str]
    look_up: Callable[[str], HarnessEntry | None]
    about_user: frozenset[str] = frozenset()

    @classmethod
    def of(cls, lessons: Iterable[HarnessEntry]) -> "Ranking":
        by_key = {each.key: each for each in lessons}
        return cls(
            list(by_key), by_key.get, frozenset(key for key, each in by_key.items() if each.about_user)
        )

    def entries(self, kind: str | None = None, limit: int | None = None) -> list[HarnessEntry]:
        keys = (key for key in self.keys if key.startswith(kind or ""))
        return list(itertools.islice(filter(None, map(self.look_up, keys)), limit))


def terms(text: str) -> set[str]:
    # The wider pattern takes milliseconds to compile, and this runs as a session starts.
    ending, word = re.compile(_ENDING), "[a-z0-9]{2,}" if text.isascii() else _WORD
    return {ending.sub("", each) for each in set(re.findall(word, text.casefold())) - set(_EMPTY.split())}


def terms_of(lesson: HarnessEntry) -> set[str]:
    return terms(f"{lesson.id} {lesson.title} {lesson.content}")


def telling(matches: Mapping[str, Sequence[int]]) -> Iterator[str]:
    room = _MOST_MATCHES
    for number, term in enumerate(sorted(filter(matches.get, matches), key=lambda each: len(matches[each]))):
        if (room := room - len(matches[term])) < 0 and number:
            return
        yield term


def scores(matches: Mapping[str, Sequence[str]], population: int) -> dict[str, float]:
    """Each term that an entry shares with the query counts, and a rare one for more."""
    total: dict[str, float] = {}
    for found in filter(None, matches.values()):
        weight = math.log(1 + max(population, len(found)) / len(found))
        for key in found:
            total[key] = total.get(key, 0) + weight
    return total
