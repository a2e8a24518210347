"""Which entries a text is about.

Not SQLite's FTS5, whose scores cannot be compared between files, and are all alike in a small one.
"""

import contextlib
import math
import re
from array import array
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec

from whorl import files
from whorl.harness.lessons import Edit, Lesson

_WORD = r"[\u3040-\u9fff\uac00-\ud7af]|[^\W_\u3040-\u9fff\uac00-\ud7af]{2,}"
_ENDING = r"(?<=\w{3})(?:ies|ied|ing|ers|er|ed|es|e|s|y)$"
_EMPTY = (
    "an and are as at be by do for from how if in is it its me my of on or so that the this to we with you"
)
_SAVE_AFTER = 200
"""Edits that a reader would otherwise have to index."""
_MOST_MATCHES = 10_000
"""The commonest terms say least and cost most, so they are left out past this."""


def terms(text: str) -> set[str]:
    ending = re.compile(_ENDING)
    return {ending.sub("", word) for word in set(re.findall(_WORD, text.casefold())) - set(_EMPTY.split())}


def terms_of(lesson: Lesson) -> set[str]:
    return terms(f"{lesson.id} {lesson.title} {lesson.content}")


def scores(matches: Mapping[str, Sequence[str]], population: int) -> dict[str, float]:
    """Each term that an entry shares with the query counts, and a rare one for more."""
    total: dict[str, float] = {}
    for found in filter(None, matches.values()):
        weight = math.log(1 + max(population, len(found)) / len(found))
        for key in found:
            total[key] = total.get(key, 0) + weight
    return total


class _Saved(msgspec.Struct):
    count: int = 0
    last: str = ""
    """The id of the last edit that is indexed."""
    places: dict[str, bytes] = {}


class Terms:
    """An index of a ledger's edits, which never change. Deleting its file only costs time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._index: _Saved | None = None
        self._saved = 0

    def look_up(self, wanted: Iterable[str], edits: Sequence[Edit]) -> dict[str, Sequence[int]]:
        places = self._extended(edits).places
        found, room = dict[str, Sequence[int]](), _MOST_MATCHES
        for term in sorted(places.keys() & wanted, key=lambda each: (len(places[each]), each)):
            if (room := room - len(numbers := array("I", places[term]))) < 0 and found:
                break
            found[term] = numbers
        return found

    def keep_up(self, edits: Sequence[Edit]) -> None:
        """So that a writer pays for the index, and not the start of a session."""
        if len(edits) - self._saved >= _SAVE_AFTER:
            self._extended(edits)

    def _extended(self, edits: Sequence[Edit]) -> _Saved:
        index = self._index = self._index or self._load(edits)
        added: dict[str, list[int]] = {}
        for place, edit in enumerate(edits[index.count :], index.count):
            for term in terms_of(edit.after.standing or edit.after) if edit.after else ():
                added.setdefault(term, []).append(place)
            index.count, index.last = place + 1, edit.id
        for term, places in added.items():
            index.places[term] = index.places.get(term, b"") + array("I", places).tobytes()
        if index.count - self._saved >= _SAVE_AFTER:
            self._saved = index.count
            with contextlib.suppress(OSError):
                files.replace(self._path, msgspec.msgpack.encode(index), durable=False)
        return index

    def _load(self, edits: Sequence[Edit]) -> _Saved:
        with contextlib.suppress(OSError, ValueError, IndexError):
            saved = msgspec.msgpack.decode(self._path.read_bytes(), type=_Saved)
            if edits[saved.count - 1].id == saved.last:
                self._saved = saved.count
                return saved
        return _Saved()
