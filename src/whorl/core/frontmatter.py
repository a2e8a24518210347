"""Markdown files that begin with YAML between two lines of dashes."""

import itertools
import re
from pathlib import Path
from typing import Any

import yaml

from whorl.core import size_limits
from whorl.core.errors import UsageError
from whorl.core.jsondata import DEEPEST
from whorl.core.text import decode, encodable

LARGEST = size_limits.MIB

_BLOCK = r"(?s)\A\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$\n?"
_PLAIN = r"([\w-]+):[ \t]+([^\s>|'\"\[{&*!#](?:.*[^ \t\n])?)[ \t]*"
_LONGEST_BLOCK = 64_000
_LONGEST_EXPANDED = 1_000_000
_VALUE_OVERHEAD = 10
"""Characters that a value counts for, beside its own."""


def read(path: Path) -> tuple[dict[str, Any], str]:
    """Return a file's fields, whose values are strings, lists or maps, and its body. Raises `UsageError`."""
    try:
        data = size_limits.read(path, LARGEST)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    return parse(decode(data), str(path))


def parse(text: str, source: str) -> tuple[dict[str, Any], str]:
    match = re.match(_BLOCK, text, re.MULTILINE)
    if not match:
        if re.match(r"\s*---[ \t]*\n", text):
            raise UsageError(f"{source}: the front matter has no closing --- line.")
        return {}, text.strip()
    if len(match[1]) > _LONGEST_BLOCK:
        raise UsageError(f"{source}: the front matter is over {_LONGEST_BLOCK:,} characters.")
    block = match[1].replace("\xa0", " ")  # as text that is copied from a page has
    body = text[match.end() :].strip()
    return _load(block, source, text.count("\n", 0, match.start(1))), body


def _quoted(row: re.Match[str]) -> str:
    """Quote a value such as `Use when: ...` or `Fixes #12`, which YAML would refuse or cut short."""
    if not re.search(r"^[-?@`%,\]}]|:(?: |$)|\t| #\S", row[2]):
        return f"{row[1]}: {row[2]}"  # without the tabs around it, which YAML would refuse too
    return "{}: '{}'".format(row[1], row[2].replace("'", "''"))


def _load(block: str, source: str, lines_before: int) -> dict[str, Any]:
    # The parser's time for each token grows with the brackets that are open.
    brackets = (1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", block))
    if max(itertools.accumulate(brackets), default=0) > DEEPEST:
        raise _too_deep(source)
    try:
        lenient = re.sub(rf"^{_PLAIN}$(?!\n[ \t]+\S)", _quoted, block, flags=re.MULTILINE)
        fields = yaml.load(lenient, yaml.BaseLoader)  # which makes only strings, lists and maps
    except RecursionError:
        raise _too_deep(source) from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + lines_before + 1}" if mark else ""
        problem = getattr(error, "problem", None) or "it cannot be read"
        raise UsageError(f"{source}{where}: the front matter is not YAML: {problem}.") from None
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
