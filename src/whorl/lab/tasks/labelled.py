"""Reading a file of labelled texts."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path

from msgspec import Struct

from whorl.core.errors import UsageError, suggest
from whorl.lab.tasks import rows
from whorl.lab.tasks.rows import Text

_TREC = {
    "ABBR": "abbreviation",
    "DESC": "description and abstract concept",
    "ENTY": "entity",
    "HUM": "human being",
    "LOC": "location",
    "NUM": "numeric value",
}


class _Row(Struct):
    text: Text
    label: Text | int


def read(paths: list[Path], names: Mapping[str, str], is_fine: bool) -> dict[str, list[str]]:
    """Return the texts of each label. A text with two labels is left out, since it has no right answer."""
    labels: defaultdict[str, set[str]] = defaultdict(set)
    places: dict[str, str] = {}
    for place, label, text in chain.from_iterable(_entries(path, is_fine) for path in paths):
        label = unicodedata.normalize("NFC", label.strip())  # macOS may store an accent apart
        if not label or not text.strip():
            raise UsageError(f"{place}: it needs a label and then a text.")
        labels[" ".join(text.split())].add(label)
        places.setdefault(label, place)
    for unknown in names.keys() - places.keys():
        raise UsageError(f"tasks.names: no text has the label {unknown!r}.{suggest(unknown, places)}")
    if places.keys() == _TREC.keys():
        names = {**_TREC, **names}
    spellings: dict[str, str] = {}
    for label, place in places.items():
        name = names.get(label, label)
        earlier = spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if earlier != name:
            raise UsageError(f"{place}: the label {name!r} is another spelling of {earlier!r}. Keep to one.")
        if re.search(r"[:*\[\]]", name):
            raise UsageError(
                f"{place}: the label {name!r} has one of : * [ ], which marking drops. "
                "Give it another name in tasks.names."
            )
    texts: defaultdict[str, list[str]] = defaultdict(list)
    for text, given in labels.items():
        shown = {names.get(label, label).strip() for label in given}
        if len(shown) == 1:
            texts[shown.pop()].append(text)
    if len(texts) < 2:
        raise UsageError(f"{paths[0]} needs texts of at least two labels.")
    return dict(sorted(texts.items()))


def _entries(path: Path, is_fine: bool) -> Iterator[tuple[str, str, str]]:
    if path.suffix.lower() in rows.SUFFIXES:
        yield from ((place, str(row.label), row.text) for place, row in rows.read([path], _Row))
        return
    separator = ""
    for place, line in rows.lines(path):
        separator = separator or (
            r"\t" if "\t" in line.strip() else r"\s"
        )  # with tabs, a label may have spaces
        label, *text = re.split(separator, line.strip(), maxsplit=1)
        yield place, label.replace(":", "/") if is_fine else label.partition(":")[0], "".join(text)
