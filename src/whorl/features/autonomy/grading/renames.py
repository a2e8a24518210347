"""Letting the original tests follow a module that the work has renamed or moved."""

import os
import re
from collections.abc import Collection, Iterable

_MODULE = re.compile(r"(.+?)(?:/__init__|/index|/mod)?\.(?:py|[cm]?[jt]sx?|rs|rb)")
_SEPARATORS = (".", "/", "::")
_IMPORT = re.compile(r"\b(?:import|from|require\w*|use)\b")


def is_module(name: str) -> bool:
    """Tell whether a file is one that tests could import by its name."""
    return _MODULE.fullmatch(name) is not None


class Renames:
    """The modules that are gone, the ones that are new, and the lines of the tests as the work left them."""

    def __init__(self, before: Collection[str], now: Collection[str], edited_tests: Iterable[bytes]) -> None:
        gone = set(before) - set(now)
        added = set(now) - set(before)
        kept = _spellings(set(before) - gone) if gone and added else set()
        self._old_names = _spellings(gone) - kept if added else set()
        self._new_names = _spellings(added)
        texts = edited_tests if self._old_names else ()
        self._edited_lines = {line for text in texts for line in os.fsdecode(text).split("\n")}

    def __bool__(self) -> bool:
        return bool(self._old_names and self._edited_lines)

    def applied_to(self, test: bytes) -> bytes:
        """Return an original test with those of the work's edits that only give a module its new name."""
        old_name = re.compile(rf"(?<!\w)(?:{_any_of(self._old_names)})(?!\w)")
        lines = os.fsdecode(test).split("\n")
        return os.fsencode("\n".join(self._renamed(line, old_name) for line in lines))

    def _renamed(self, line: str, old_name: re.Pattern[str]) -> str:
        """Return the work's version of a line, if it differs only in a module's name, or else the line."""
        if not _IMPORT.search(line):  # elsewhere, a name without a member may be an expected value
            old_name = re.compile(rf"{old_name.pattern}(?=\.\w|::)")
        around = old_name.split(line)
        if len(around) == 1 or line in self._edited_lines:
            return line
        # A variable may keep the old name, as in `utils = require("./tools")`.
        either_name = f"(?:{_any_of(self._new_names | self._old_names)})"
        renamed = re.compile(either_name.join(map(re.escape, around)))
        return min(filter(renamed.fullmatch, self._edited_lines), default=line)


def _spellings(modules: Iterable[str]) -> set[str]:
    """Return the ways to name these files in code, such as `calc`, `shop.calc` and `shop/calc`."""
    spellings = set()
    for name in modules:
        parts = _MODULE.sub(r"\1", name).split("/")
        for start in range(len(parts)):
            spellings |= {separator.join(parts[start:]) for separator in _SEPARATORS}
    return spellings


def _any_of(names: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
