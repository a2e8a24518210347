"""Describing a change to a file: a summary, its diff, and what looks wrong."""

import re
from typing import NamedTuple

from whorl.core.text import count, encodable, escaped_controls, listed
from whorl.features.tools.in_kernel.files import syntax
from whorl.features.tools.in_kernel.files.answers import shortened
from whorl.features.tools.in_kernel.files.contents import Content, Difference, differences, lines_of

_CONTEXT_LINES = 3
_SHOWN_ROWS = 40
_SHOWN_PLACES = 8
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f]")
"""What an escape such as `\\b` or `\\1` becomes in a Python string that is not raw."""


class Report(NamedTuple):
    summary: str
    diff: list[str]
    warnings: list[str]
    shows_diff: bool = False
    """False for a new or deleted file, whose lines would tell the model nothing."""

    def excerpt(self, name: str) -> str:
        """Return what the model is shown of the diff."""
        if not (self.shows_diff and self.diff):
            return ""
        shown = [shortened(row, 300) for row in self.diff[:_SHOWN_ROWS]]
        if len(self.diff) > _SHOWN_ROWS:
            shown.append(f"[... {count(len(self.diff) - _SHOWN_ROWS, 'more line')} of this diff]")
        return escaped_controls(encodable("\n".join([f"--- {name}", *shown])))


def report_on(before: Content, after: Content) -> Report:
    old_text = before.text if before.is_text else ""
    new_text = after.text if after.is_text else ""
    old, new = lines_of(old_text), lines_of(new_text)
    found = differences(old, new)
    diff = _unified(old, new, found)
    warnings = before.staleness()
    if not after.exists:
        return Report(f"Deleted {before.name}.", diff, warnings)
    warnings += _new_controls(old_text, new_text, after.name)
    if after.is_text:
        warnings += syntax.new_errors(after.name, old_text, new_text)
    if not (before.exists and before.is_text and after.is_text):
        size = count(len(new), "line") if after.is_text else count(len(after.data), "byte")
        return Report(f"Wrote {after.name} ({size}).", diff, warnings)
    places = listed([str(start + 1) for _, _, start, _ in found[:_SHOWN_PLACES]], len(found))
    where = f" at line{'s' if len(found) > 1 else ''} {places}" if found else ""
    if before.name != after.name:
        summary = f"Moved {before.name} to {after.name}{where and ', and edited it'}{where}."
    elif before.data == after.data:
        summary = f"{after.name} is unchanged: it has that text already."
    else:
        summary = f"Edited {after.name}{where}."
    return Report(summary, diff, warnings, shows_diff=True)


def _new_controls(old: str, new: str, name: str) -> list[str]:
    for control in dict.fromkeys(_CONTROLS.findall(new)):
        if new.count(control) > old.count(control):
            line = new.count("\n", 0, new.index(control)) + 1
            return [
                f"Warning: {name} now has the control character {control!r} at line {line}. If you meant a "
                "backslash, as in \\b, use a raw string, %%writefile or %%patch."
            ]
    return []


def _unified(old: list[str], new: list[str], found: list[Difference]) -> list[str]:
    """Return the rows of a unified diff."""
    hunks: list[list[Difference]] = []
    for difference in found:
        if hunks and difference[0] - hunks[-1][-1][1] <= 2 * _CONTEXT_LINES:
            hunks[-1].append(difference)
        else:
            hunks.append([difference])
    return [row.removesuffix("\n") for hunk in hunks for row in _hunk_rows(old, new, hunk)]


def _hunk_rows(old: list[str], new: list[str], hunk: list[Difference]) -> list[str]:
    done = first = max(0, hunk[0][0] - _CONTEXT_LINES)
    new_first = first + hunk[0][2] - hunk[0][0]
    rows: list[str] = []
    for start, stop, new_start, new_stop in hunk:
        rows += (f" {line}" for line in old[done:start])
        rows += (f"-{line}" for line in old[start:stop])
        rows += (f"+{line}" for line in new[new_start:new_stop])
        done = stop
    rows += (f" {line}" for line in old[done : done + _CONTEXT_LINES])
    length = sum(not row.startswith("+") for row in rows)
    new_length = sum(not row.startswith("-") for row in rows)
    return [f"@@ -{first + bool(length)},{length} +{new_first + bool(new_length)},{new_length} @@", *rows]
