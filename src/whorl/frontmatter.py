"""Markdown files that begin with YAML between two lines of dashes."""

import re
from pathlib import Path
from typing import Any

from whorl.errors import UsageError
from whorl.text import decode, scrub

LARGEST = 1 << 20

_BLOCK = r"(?s)\A\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$\n?"
_PLAIN = r"([\w-]+):[ \t]+([^\s>|'\"\[{&*!#].*?)[ \t]*"
_LONGEST_BLOCK = 64_000


def read(path: Path) -> tuple[dict[str, Any], str]:
    """Its fields, whose values are strings, lists or maps, and its body. Raises `UsageError`."""
    try:
        with path.open("rb") as file:
            if len(data := file.read(LARGEST + 1)) > LARGEST:
                raise UsageError(f"{path} is over 1 MiB.")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    return parse(decode(data), str(path))


def parse(text: str, source: str) -> tuple[dict[str, Any], str]:
    if not (match := re.match(_BLOCK, text, re.MULTILINE)):
        if re.match(r"\s*---[ \t]*\n", text):
            raise UsageError(f"{source}: the front matter has no closing --- line.")
        return {}, text.strip()
    if len(block := match[1]) > _LONGEST_BLOCK:
        raise UsageError(f"{source}: the front matter is over {_LONGEST_BLOCK:,} characters.")
    block = block.replace("\xa0", " ")  # as text that is copied from a page has
    rows = [re.fullmatch(_PLAIN, row) for row in block.split("\n") if row.strip()]
    body = text[match.end() :].strip()
    if all(rows):  # as most are, and then the parser need not be imported
        return {row[1]: row[2] for row in rows if row}, body
    return _load(block, source, text.count("\n", 0, match.start(1))), body


def _load(block: str, source: str, lines_before: int) -> dict[str, Any]:
    import yaml

    def quoted(row: re.Match[str]) -> str:
        """People write `description: Use when: ...`, which YAML forbids."""
        return "{}: '{}'".format(row[1], row[2].replace("'", "''")) if ": " in row[2] else row[0]

    try:
        lenient = re.sub(rf"^{_PLAIN}$(?!\n[ \t]+\S)", quoted, block, flags=re.MULTILINE)
        fields = yaml.load(lenient, yaml.BaseLoader)  # which makes only strings, lists and maps
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + lines_before + 1}" if mark else ""
        problem = getattr(error, "problem", None) or "it cannot be read"
        raise UsageError(f"{source}{where}: the front matter is not YAML: {problem}.") from None
    if not isinstance(fields, dict | None):
        raise UsageError(f"{source}: the front matter must be `name: value` lines.")
    return {name: scrub(each) if isinstance(each, str) else each for name, each in (fields or {}).items()}
