"""Putting real values back where a model, which saw only the marker, has rewritten a text.

A value returns only to the text that it came from. So no secret reaches code that did not already have it.
"""

import json
import os
import re
from collections.abc import Sequence

from whorl.core.errors import UsageError
from whorl.core.secrets.marker import MARKER
from whorl.core.secrets.matching import Span

_SURROUNDING_LENGTH = 200
_LAST_WORD = re.compile(r"(\w+)\W*\Z")


def labels(text: str) -> list[str]:
    """Return the word before each marker on its line, such as `DB_PASSWORD`, or "" where there is none."""
    found = []
    for before in text.split(MARKER)[:-1]:
        line = re.split(r"\n|\\n", before[-_SURROUNDING_LENGTH:])[-1]
        word = _LAST_WORD.search(line)
        found.append(word[1] if word else "")
    return found


class MaskedText:
    """A text as the model sees it, with what each marker stands for."""

    def __init__(self, text: str, meanings: Sequence[str]) -> None:
        self.text = text
        self.meanings = meanings
        """A marker that the real text holds too stands for itself."""
        self._surroundings = _surroundings(text)

    @classmethod
    def of(cls, real: str, secrets: Sequence[Span]) -> "MaskedText":
        pieces, meanings = [], []
        position = 0
        for start, stop in sorted((*secrets, *_markers_in(real))):
            pieces.append(real[position:start])
            meanings.append(real[start:stop])
            position = stop
        return cls(MARKER.join([*pieces, real[position:]]), meanings)

    @property
    def real(self) -> str:
        return filled(self.text, self.meanings)

    @property
    def holds_secrets(self) -> bool:
        return any(meaning != MARKER for meaning in self.meanings)

    def parts_equal_to(self, wanted: str) -> list["MaskedText"]:
        """Return each place where `wanted` occurs."""
        parts = []
        for match in re.finditer(re.escape(wanted), self.text):
            first = self.text.count(MARKER, 0, match.start())
            parts.append(MaskedText(wanted, self.meanings[first : first + wanted.count(MARKER)]))
        return parts

    def meanings_in(self, rewritten: str) -> list[str | None]:
        """Return what each marker in a new version of the text stands for, or None where that is unclear.

        A marker is known by the word before it. Where one word precedes several, it is known by the text
        around it. One marker that is left on each side is the same marker, with a new name.
        """
        old_labels, new_labels = labels(self.text), labels(rewritten)
        surroundings = _surroundings(rewritten)
        origins: list[int | None] = [None] * len(new_labels)
        for label in set(new_labels):
            old = [index for index, other in enumerate(old_labels) if other == label]
            new = [index for index, other in enumerate(new_labels) if other == label]
            for rank, index in enumerate(new):
                in_order = old[rank] if len(old) == len(new) else None
                origins[index] = self._likeliest(old, surroundings[index], in_order)
        unused = [index for index in range(len(old_labels)) if index not in origins]
        if len(unused) == origins.count(None) == 1 and len(old_labels) == len(new_labels):
            origins[origins.index(None)] = unused[0]
        return [None if origin is None else self.meanings[origin] for origin in origins]

    def restored(self, rewritten: str) -> str:
        """Return a new version of the text with the real values of those markers that can be placed."""
        return filled(rewritten, self.meanings_in(rewritten))

    def restored_json(self, rewritten: str) -> str:
        """Restore the real values of markers that stand within the strings of a JSON text."""
        meanings = self.meanings_in(rewritten)
        return filled(rewritten, [meaning and json.dumps(meaning)[1:-1] for meaning in meanings])

    def _likeliest(
        self, candidates: list[int], surroundings: tuple[str, str], in_order: int | None
    ) -> int | None:
        if len({self.meanings[index] for index in candidates}) <= 1:
            return in_order if in_order is not None else next(iter(candidates), None)
        likeness = {index: _likeness(surroundings, self._surroundings[index]) for index in candidates}
        best = [index for index in candidates if likeness[index] == max(likeness.values())]
        if len(best) == 1:
            return best[0]
        return in_order if in_order in best else None


def filled(text: str, meanings: Sequence[str | None]) -> str:
    """Replace each marker with its meaning, if it has one."""
    first, *rest = text.split(MARKER)
    return first + "".join((meaning or MARKER) + after for meaning, after in zip(meanings, rest, strict=True))


def real_edit(file: MaskedText, old: str, new: str) -> tuple[str, str, list[str]]:
    """Return the real `old` and `new` of an edit, and the labels of the markers in `new` that are new.

    Raises `UsageError` if `old` could mean several places.
    """
    places = file.parts_equal_to(old)
    if not places:
        return old, new, []  # the edit then says what is close
    if len(places) > 1:
        raise UsageError(f"old_str matches {len(places)} places. Add nearby lines to make it unique.")
    meanings = places[0].meanings_in(new)
    unknown = [label for label, meaning in zip(labels(new), meanings, strict=True) if meaning is None]
    return places[0].real, filled(new, meanings), unknown


def _surroundings(text: str) -> list[tuple[str, str]]:
    """Return for each marker the text before it, backwards, and the rest of its line."""
    return [
        (
            text[max(0, start - _SURROUNDING_LENGTH) : start][::-1],
            text[stop : stop + _SURROUNDING_LENGTH].partition("\n")[0],
        )
        for start, stop in _markers_in(text)
    ]


def _markers_in(text: str) -> list[Span]:
    return [match.span() for match in re.finditer(re.escape(MARKER), text)]


def _likeness(one: tuple[str, str], other: tuple[str, str]) -> int:
    return sum(len(os.path.commonprefix(pair)) for pair in zip(one, other, strict=True))  # noqa: RUF071
