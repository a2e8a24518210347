"""`grep()`: searching files, and showing as many of the results as fit."""

import contextlib
import functools
import os
import re
from collections import Counter
from collections.abc import Sequence

from whorl.core.errors import WhorlError
from whorl.core.text import count
from whorl.features.tools.in_kernel.files import contents, search_engines
from whorl.features.tools.in_kernel.files.answers import answer, fitting, shortened
from whorl.features.tools.in_kernel.files.arguments import PathName, also_named
from whorl.features.tools.in_kernel.files.search_engines import BadPattern, Hit, Query
from whorl.kernel.inside import tool_use
from whorl.kernel.inside.functions.calling import wrong
from whorl.kernel.inside.state import state

_MOST_CHARACTERS = 20_000_000
_LIKE_A_KEY = re.compile(r"[A-Za-z0-9+/]{40}|^\s*[A-Za-z0-9+/]{16,}=*$")
_SHOWN_ROWS = 200
_LONGEST_ROW = 400
_SUFFIXES = {"python": "py", "rust": "rs", "ruby": "rb", "js": "{js,jsx,mjs,cjs}", "ts": "{ts,tsx}"}
"""The suffixes of each `type` of file that has others than its name."""
_MODES = ("content", "files_with_matches", "count")


@also_named(
    **dict.fromkeys(("i", "-i", "case_insensitive", "ignorecase"), "ignore_case"),
    **{"C": "context", "-C": "context", "A": "after", "-A": "after", "B": "before", "-B": "before"},
    **dict.fromkeys(("head_limit", "max_results"), "limit"),
    **dict.fromkeys(("literal", "fixed_strings"), "fixed"),
    include="glob",
    paths="path",
)
def grep(
    pattern: str | re.Pattern[str],
    path: PathName | Sequence[PathName] = ".",
    glob: str | Sequence[str] | None = None,
    *,
    type: str | None = None,
    ignore_case: bool = False,
    fixed: bool = False,
    multiline: bool = False,
    context: int = 0,
    before: int = 0,
    after: int = 0,
    output_mode: str = "content",
    limit: int | None = None,
) -> str:
    """Search files for a regular expression, and show `path:line:text`. What git ignores is left out.

    A glob can be like "src/**/*.{ts,tsx}" or "!*_test.go", and `type="py"` means "*.py".
    `output_mode` can also be "count".
    The value is a string with every result, or the first `limit`, though only some may be shown.

    Example:
        grep(r"def \\w+_user", "src", glob="*.py", context=2)
        paths = grep("old_name", output_mode="files_with_matches").splitlines()
    """
    if isinstance(pattern, re.Pattern):
        ignore_case |= bool(pattern.flags & re.IGNORECASE)
        pattern = pattern.pattern
    if not isinstance(pattern, str) or output_mode not in _MODES:
        raise wrong(grep, f"pattern must be a string, and output_mode one of {', '.join(_MODES)}")
    paths = [os.path.expanduser(each) for each in ([path] if isinstance(path, str | os.PathLike) else path)]
    globs = [each for given in ([glob] if isinstance(glob, str) else glob or ()) for each in _expanded(given)]
    if len(paths) == 1 and not globs and "*" in paths[0] and not os.path.exists(paths[0]):
        paths, globs = [os.path.dirname(paths[0].partition("*")[0]) or "."], _expanded(paths[0])
    typed = _expanded(f"*.{_SUFFIXES.get(type, type)}") if type else []
    for each in paths:
        os.stat(each)
    asked = {"pattern": pattern, "glob": ",".join(globs) or None, "output_mode": output_mode}
    uses = [tool_use.ToolUse("Grep", {"path": tool_use.absolute(each), **asked}) for each in paths]
    is_multiline = multiline or "\n" in pattern
    query = Query(
        pattern, paths, globs, ignore_case, fixed, is_multiline, before or context, after or context
    )
    remark = ""
    try:
        hits = _collect(query, typed)
    except BadPattern:
        hits = _collect(query._replace(is_fixed=True), typed)
        remark = "[The pattern is not a valid regular expression, so it was taken as plain text.]"
    for name in {hit.path for hit in hits if output_mode == "content" and _LIKE_A_KEY.search(hit.text)}:
        with contextlib.suppress(OSError, WhorlError):
            contents.load(name)  # which has its private keys masked
    rows = _rows(hits, output_mode)
    matches = Counter(hit.path for hit in hits if hit.is_match)
    totals = f"{count(matches.total(), 'matching line')} in {count(len(matches), 'file')}"
    value = "\n".join(rows[: limit or None])
    row_count = len(rows)
    for use in uses:
        use.finish({"mode": output_mode, "numFiles": len(matches), "content": value})

    def present() -> str:
        first = value.split("\n")[: limit or _SHOWN_ROWS] if value else []
        shown = fitting(shortened(row, _LONGEST_ROW) for row in first)
        if not shown:
            shown = ["[No matches.]"]
        elif len(shown) < row_count:
            advice = 'Narrow the search, or give output_mode="count".'
            shown.append(
                f"[{count(row_count - len(shown), 'more line')} not shown: there are {totals}. {advice}]"
            )
        return "\n".join(filter(None, [*shown, remark]))

    return answer(value, present)


def _collect(query: Query, typed: list[str]) -> list[Hit]:
    """Return the hits in the wanted files, in the order of their paths. `typed` are globs for a type."""
    hits = []
    size = 0
    is_wanted = functools.cache(lambda path: _is_wanted(path, query.globs) and _is_wanted(path, typed))
    narrowed = query._replace(globs=typed or query.globs)
    with contextlib.closing(search_engines.search(narrowed)) as found:
        for hit in found:
            if is_wanted(hit.path):
                hits.append(hit)
                size += len(hit.path) + len(hit.text)
            if size > _MOST_CHARACTERS:
                state.notes.append(
                    f"grep stopped after {count(len(hits), 'line')}, so its result is partial."
                )
                break
    return sorted(hits)


def _rows(hits: list[Hit], mode: str) -> list[str]:
    if mode == "content":
        return [(":" if hit.is_match else "-").join((hit.path, str(hit.line), hit.text)) for hit in hits]
    counts = Counter(hit.path for hit in hits if hit.is_match)
    return [f"{path}:{number}" if mode == "count" else path for path, number in counts.items()]


def _expanded(glob: str) -> list[str]:
    """Turn `*.{a,b}` into `*.a` and `*.b`."""
    braces = re.search(r"\{([^{}]*)\}", glob)
    if not braces:
        return [glob]
    choices = (glob.replace(braces[0], choice, 1) for choice in braces[1].split(","))
    return [each for choice in choices for each in _expanded(choice)]


def _is_wanted(path: str, globs: list[str]) -> bool:
    wanted = [glob for glob in globs if not glob.startswith("!")]
    unwanted = [glob[1:].rstrip("/") for glob in globs if glob.startswith("!")]
    if any(_fits(path, glob) or _fits(path, f"{glob}/**") for glob in unwanted):
        return False
    return not wanted or any(_fits(path, glob) for glob in wanted)


def _fits(path: str, glob: str) -> bool:
    """Tell whether a path ends with what a glob describes."""
    meanings = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = re.findall(r"\*\*/?|\[[^]]+\]|.", glob.removeprefix("./").lstrip("/"))
    pattern = "".join(meanings.get(part) or (part if len(part) > 1 else re.escape(part)) for part in parts)
    return bool(re.search(f"(?:^|/){pattern.replace('[!', '[^')}$", path))
