"""Narrowing a test command to the test files that a commit touches, for the runners that allow it."""

import itertools
import re
import shlex
from collections.abc import Collection
from pathlib import Path, PurePath

_TEST_FILE = re.compile(r"(^|/)(test[^/]*|[^/]*_tests?)\.py$")
_NEEDS_A_SHELL = re.compile(r"[;&|<>()`$*?~#{\n]")
_TAKES_A_VALUE = re.compile(
    r"-[ckmopnW]|--(ignore|ignore-glob|deselect|rootdir|confcutdir|basetemp|cov|cov-config|config-file|junit-?xml)"
)
_PYTEST_GOES_ON = ("--continue-on-collection-errors", "--maxfail=0")
"""Without these, a test that fails would keep others from being seen to pass."""


def narrowed(command: str, touched: Collection[str], project: Path) -> str:
    """Return a command that runs only the `touched` test files, or else the command as it is."""
    words = [] if _NEEDS_A_SHELL.search(command) else shlex.split(command)
    names = [PurePath(word).name for word in words]
    files = [f"./{name}" if name.startswith("-") else name for name in touched if _TEST_FILE.search(name)]
    if "unittest" in names:
        options = words[names.index("unittest") + 1 :]
        return f"{command} {shlex.join(files)}".rstrip() if set(options) <= {"-q", "-v", "-b"} else command
    runner = next((place for place, name in enumerate(names) if name in ("pytest", "py.test")), None)
    if runner is None:
        return command
    paths = {
        place: PurePath(word)
        for place, (before, word) in enumerate(itertools.pairwise(words), 1)
        if place > runner and _names_tests(word, project) and not _TAKES_A_VALUE.fullmatch(before)
    }
    if paths:
        files = [name for name in files if any(map(PurePath(name).is_relative_to, paths.values()))]
    if files:
        words = [word for place, word in enumerate(words) if place not in paths]
    return " ".join(map(_quoted, (*words, *_PYTEST_GOES_ON, *files)))


def _names_tests(word: str, project: Path) -> bool:
    return bool(word) and not word.startswith("-") and len(word) < 255 and (project / word).exists()


def _quoted(word: str) -> str:
    """Quote a word, but not the name of a variable that it sets."""
    variable = re.match(r"(\w+=)?", word)
    assert variable
    return variable[0] + shlex.quote(word[variable.end() :])
