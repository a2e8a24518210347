"""Reading the TOML files that people write, with errors that name a line."""

import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from whorl.core import jsonfile, size_limits
from whorl.core.errors import UsageError
from whorl.core.text import decode

T = TypeVar("T")

_LARGEST = 16 * size_limits.MIB
_AROUND_A_KEY = r"""(?ms)(\"{3}.*?(?:\"{3}|\Z)|'{3}.*?(?:'{3}|\Z))|^[\w. \t\xa0-]++=[ \t\xa0]*"""
"""A long string, which is left as it is, or else the start of a line up to its value."""


def _with_plain_spaces(match: re.Match[str]) -> str:
    """Replace the no-break spaces that text has when it is copied from a page."""
    return match[1] or match[0].replace("\xa0", " ")


class TomlFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.text = decode(size_limits.read(path, _LARGEST, allow_pipe=True))
            self.data = tomllib.loads(re.sub(_AROUND_A_KEY, _with_plain_spaces, self.text))
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise UsageError(f"{path} is not TOML: {error}.") from None

    def convert(self, value: Any, kind: type[T], *table: str) -> T:
        """Return `value`, which stands in `table`, as a `kind`. Raises `UsageError`."""
        try:
            return jsonfile.convert(value, kind, str(self.path))
        except jsonfile.Mismatch as error:
            raise self.error(error.problem, *table, *error.keys) from None

    def error(self, problem: str, *keys: str) -> UsageError:
        """Return an error that names the file, and the line that sets the key at the path `keys`."""
        line = self._line_of(keys)
        return UsageError(f"{self.path}, line {line}: {problem}" if line else f"{self.path}: {problem}")

    def _line_of(self, keys: tuple[str, ...]) -> int | None:
        """Return the first line that sets the key, or else the longest part of its path."""
        table: list[str] = []
        lines_by_depth: dict[int, int] = {}
        for number, line in enumerate(self.text.split("\n"), 1):
            if heading := re.match(r"\s*+\[++([^\]]+)\]", line):
                path = table = re.findall(r"[\w-]+", heading[1])
            else:
                path = table + re.findall(r"[\w-]+", line.partition("=")[0]) if "=" in line else []
            if path and tuple(path) == keys[: len(path)]:
                lines_by_depth.setdefault(len(path), number)
        return lines_by_depth.get(max(lines_by_depth, default=0))
