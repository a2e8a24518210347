"""Finding matching lines with ripgrep, or with Python where ripgrep is not installed."""

import contextlib
import os
import re
import shutil
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import NamedTuple

from whorl.core import folders, processes, size_limits
from whorl.core.errors import WhorlError
from whorl.core.text import decode_output
from whorl.features.tools.in_kernel.files.contents import LARGEST_FILE, lines_of

_RIPGREP_ROW = re.compile(rb"([^\0]*)\0(\d+)([:-])(.*?)\r?\n?", re.DOTALL)
_RIPGREP_FLAGS = (
    "--no-config --no-messages --no-heading --no-context-separator --with-filename --line-number --null "
    "--color=never --hidden --glob=!.git --no-require-git --crlf --engine=auto"
)


class BadPattern(Exception):
    pass


class Query(NamedTuple):
    pattern: str
    paths: list[str]
    globs: list[str]
    """An engine may use these to pass over files, but need not."""
    ignores_case: bool
    is_fixed: bool
    is_multiline: bool
    before: int
    after: int


class Hit(NamedTuple):
    path: str
    line: int
    text: str
    is_match: bool
    """False for a line of context."""


def search(query: Query) -> Generator[Hit, None, None]:
    program = shutil.which("rg") if query.paths else None  # given no path, it would search everything
    return _with_ripgrep(program, query) if program else _with_python(query)


def _with_ripgrep(program: str, query: Query) -> Generator[Hit, None, None]:
    command = [program, *_RIPGREP_FLAGS.split(), f"-B{query.before}", f"-A{query.after}"]
    command += ["--ignore-case"] * query.ignores_case + ["--fixed-strings"] * query.is_fixed
    command += ["--multiline"] * (query.is_multiline or "\\n" in query.pattern.replace("^\\n", ""))
    command += ["--text"] * all(map(os.path.isfile, query.paths))  # such as a log with a stray NUL
    # As types and not as globs, since ripgrep's globs bring back files that git ignores.
    names = [os.path.basename(glob) or "*" for glob in query.globs if not glob.startswith("!")]
    command += [f"--type-add=wanted:{name}" for name in names] + ["--type=wanted"] * bool(names)
    command += [f"--regexp={query.pattern}", "--", *query.paths]
    with processes.start_blocking(
        command, stdout=processes.PIPE, stderr=processes.PIPE, leads="group"
    ) as process:
        assert process.stdout and process.stderr
        try:
            for row in process.stdout:
                if parts := _RIPGREP_ROW.fullmatch(row):
                    path = os.fsdecode(parts[1]).removeprefix("./")
                    yield Hit(path, int(parts[2]), decode_output(parts[4]), parts[3] == b":")
            complaint = decode_output(process.stderr.read()).strip()
        except BaseException:
            processes.kill(process)
            raise
    if process.returncode not in (0, 1) and complaint:
        _compiled(query)  # which raises `BadPattern` if the pattern is at fault
        raise WhorlError(f"ripgrep failed: {complaint}")


def _compiled(query: Query) -> re.Pattern[str]:
    flags = re.MULTILINE | (re.IGNORECASE if query.ignores_case else 0)
    try:
        return re.compile(re.escape(query.pattern) if query.is_fixed else query.pattern, flags)
    except re.error:
        raise BadPattern from None


def _with_python(query: Query) -> Generator[Hit, None, None]:
    pattern = _compiled(query)
    for given in query.paths:
        inside = folders.files_in(Path(given)) if os.path.isdir(given) else None
        for path in [given] if inside is None else [os.path.join(given, name) for name in inside]:
            with contextlib.suppress(OSError, WhorlError):
                data = size_limits.read(path, LARGEST_FILE)
                if inside is None or b"\0" not in data:
                    text = decode_output(data).removeprefix("\ufeff").replace("\r\n", "\n")
                    yield from _hits(path.removeprefix("./"), text, pattern, query)


def _hits(path: str, text: str, pattern: re.Pattern[str], query: Query) -> Iterator[Hit]:
    lines = [line.removesuffix("\n") for line in lines_of(text)] if pattern.search(text) else []
    matching = {index for index, line in enumerate(lines) if pattern.search(line)}
    for match in pattern.finditer(text) if query.is_multiline else ():
        first = text.count("\n", 0, match.start())
        matching.update(range(first, first + match[0].count("\n", 0, -1) + 1))
    near = {other for index in matching for other in range(index - query.before, index + query.after + 1)}
    for index in sorted(near):
        if 0 <= index < len(lines):
            yield Hit(path, index + 1, lines[index], index in matching)
