"""Markdown files that begin with `name: value` fields between two lines of dashes.

The fields are meant to be YAML, and people type them as prose. So each is read by itself, and one that is
not YAML is taken as the text that was typed.
"""

import functools
import itertools
import os
import re
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from whorl.core import size_limits
from whorl.core.errors import UsageError
from whorl.core.jsondata import DEEPEST
from whorl.core.text import decode, encodable

LARGEST = size_limits.MIB

Fields = Mapping[str, Any]
"""By name, in lower case. A value is a string, a list or a map."""

_BLOCK = r"(?s)\A\s*---[ \t]*\n(.*?)^(?:-{3,}|\.\.\.)[ \t]*$\n?"
_FIELD_START = r"""(?m)^["']?([^\W\d][\w-]*+)["']?[ \t]*+:(?!//)[ \t]*"""
_YAML_MARKS = tuple("\n>|'\"[{&*#")
"""A value that starts with none of these is plain text."""
_PROSE = ("description", "argument-hint")
"""In these fields, brackets and a `#` are part of the text."""
_LONGEST_BLOCK = 64_000
_LONGEST_EXPANDED = 1_000_000
_VALUE_OVERHEAD = 10
"""Characters that a value counts for, beside its own."""
_DEEPEST_FOLDER = 4


def files_in(folder: Path, depth: int = 0) -> Iterator[Path]:
    """Yield the Markdown files in and below a folder, in order, without hidden ones."""
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return
    for path in (folder / name for name in names if not name.startswith(".")):
        if path.suffix.lower() == ".md" and os.path.isfile(path):
            yield path
        elif depth < _DEEPEST_FOLDER:
            yield from files_in(path, depth + 1)


def read(path: Path) -> tuple[Fields, str]:
    """Return a file's fields and its body. Raises `UsageError`."""
    try:
        data = size_limits.read(path, LARGEST)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    return parse(decode(data), str(path))


def parse(text: str, source: str) -> tuple[Fields, str]:
    match = re.match(_BLOCK, text, re.MULTILINE)
    if not match:
        opening = re.match(r"\s*---[ \t]*\n\s*((?:.+\n?)*)", text)
        if opening and re.search(_FIELD_START, textwrap.dedent(opening[1])):
            raise UsageError(f"{source}: the front matter has no closing --- line.")
        return {}, text.strip()
    if match[1].lstrip()[:1].isalpha() and ":" not in match[1]:  # prose between two horizontal rules
        return {}, text.strip()
    if len(match[1]) > _LONGEST_BLOCK:
        raise UsageError(f"{source}: the front matter is over {_LONGEST_BLOCK:,} characters.")
    block = match[1].replace("\xa0", " ")  # as text that is copied from a page has
    return _fields(textwrap.dedent(block), source), text[match.end() :].strip()


def line(fields: Fields, name: str) -> str:
    """Return a field as one line of text, which is empty if there is no such field."""
    value = fields.get(name, "")
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return " ".join(text.split())


@functools.lru_cache(maxsize=1024)  # every session reads the same files, and the YAML parser is slow
def _fields(block: str, source: str) -> Fields:
    # The parser's time for each token grows with the brackets that are open.
    brackets = (1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", block))
    if max(itertools.accumulate(brackets), default=0) > DEEPEST:
        raise _too_deep(source)
    before, *parts = re.split(_FIELD_START, block)
    if not parts:
        return _load(before, source)
    typed: dict[str, str] = {}
    for name, value in zip(parts[::2], parts[1::2], strict=True):
        typed.setdefault(name.lower(), value)
    as_yaml = {name: f"{name}: {value}" for name, value in typed.items() if _is_yaml(name, value)}
    as_text = {name: _as_text(name, value) for name, value in typed.items() if name not in as_yaml}
    # Together, since one field may be an alias of another.
    return as_text | (_load("".join(as_yaml.values()), source) if as_yaml else {})


def _is_yaml(name: str, value: str) -> bool:
    """Return whether a field's value uses YAML's syntax, and uses it rightly."""
    if not value.startswith(_YAML_MARKS) or (name in _PROSE and value[0] in "[{&*#"):
        return False
    import yaml  # slow to load, and most files do not need it

    try:
        events = list(yaml.parse(f"{name}: {value}", yaml.BaseLoader))
    except (yaml.YAMLError, ValueError, OverflowError):
        return False
    maps = sum(isinstance(event, yaml.MappingStartEvent) for event in events)
    return maps == 1 or name not in _PROSE  # an indented `Use when: ...` is no map


def _as_text(name: str, value: str) -> str:
    """Join the lines of a value that is plain text, without its comments."""
    value = re.sub(r"\n#(?:\s.*|[\w-]+:.*)?(?=\n)", "", value)
    if name not in _PROSE:
        value = re.sub(r"(?m)(?<=\s)#.*", "", value)
    return encodable(" ".join(filter(None, (row.strip(" \t") for row in value.split("\n")))))


def _load(block: str, source: str) -> dict[str, Any]:
    import yaml

    try:
        fields = yaml.load(block, yaml.BaseLoader)  # which makes only strings, lists and maps
    except RecursionError:
        raise _too_deep(source) from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        problem = getattr(error, "problem", None) or "it cannot be read"
        raise UsageError(f"{source}: the front matter is not YAML: {problem}.") from None
    if not isinstance(fields, dict | None):
        raise UsageError(f"{source}: the front matter must be `name: value` lines.")
    return _expanded(fields or {}, source)


def _expanded(fields: dict[str, Any], source: str) -> dict[str, Any]:
    """Copy the fields with their aliases expanded, up to a limit, since a few can outgrow memory."""
    room = _LONGEST_EXPANDED

    def copy(value: Any, depth: int) -> Any:
        nonlocal room
        room -= _VALUE_OVERHEAD + (len(value) if isinstance(value, str) else 0)
        if room < 0:
            limit = f"{_LONGEST_EXPANDED:,} characters"
            raise UsageError(f"{source}: aliases make the front matter over {limit}.")
        if isinstance(value, str):
            return encodable(value)
        if depth > DEEPEST:
            raise _too_deep(source)
        if isinstance(value, dict):
            return {copy(name, depth): copy(inner, depth + 1) for name, inner in value.items()}
        return [copy(inner, depth + 1) for inner in value]

    return dict(copy(fields, 1))


def _too_deep(source: str) -> UsageError:
    return UsageError(f"{source}: the front matter nests over {DEEPEST} levels deep.")
