"""`apply_patch()`: finding where each hunk of a patch belongs, and changing all its files or none."""

import os
from pathlib import Path

from whorl.core.secrets.marker import MARKER
from whorl.core.text import listed
from whorl.features.tools.in_kernel.files import contents, matching, patch_formats
from whorl.features.tools.in_kernel.files.arguments import also_named
from whorl.features.tools.in_kernel.files.contents import Content, EditError, lines_of
from whorl.features.tools.in_kernel.files.patch_formats import FilePatch, Hunk
from whorl.features.tools.in_kernel.files.saving import Change, save
from whorl.kernel.inside.functions.calling import wrong


@also_named(patch="text", input="text", diff="text")
def apply_patch(text: str) -> str:
    """Apply a patch to one or more files, all or none. A cell that starts with `%%patch` needs no quotes.

    `*** Delete File:`, `*** Move to:` and unified diffs work too. Their counts of lines need not be right.

    Example:
        %%patch
        *** Begin Patch
        *** Update File: app.py
        @@ def main():
        -    port = 80
        +    port = 81
        *** Add File: docs/ports.md
        +We use port 81.
        *** End Patch
    """
    if not isinstance(text, str):
        raise wrong(apply_patch, "text must be a string")
    return apply(patch_formats.parse(text))


def apply(patches: list[FilePatch]) -> str:
    changes: dict[Path, Change] = {}
    for patch in patches:
        before = contents.load(patch.old_name or patch.new_name or "", may_be_missing=patch.old_name is None)
        earlier = changes.get(before.path)
        try:
            change = _change(patch, Content(before.name, earlier.data) if earlier else before)
            if change.new_name and any(other.after.path == change.after.path for other in changes.values()):
                raise EditError(f"two files would become {change.new_name}.")
        except EditError as error:
            raise EditError("\n".join([f"No file was changed: {error}", *before.staleness()])) from None
        new_name = change.new_name or (earlier.new_name if earlier else None)
        changes[before.path] = Change(before, change.data, new_name, change.is_executable)
    return save(list(changes.values()), replacements=())


def _change(patch: FilePatch, before: Content) -> Change:
    if patch.new_name is None:
        return Change(before, None)
    if patch.old_name is None:
        if before.data:
            raise EditError(f"{before.name} exists already. Update it, or use write() to replace it.")
        rows = (row for hunk in patch.hunks for row in hunk.rows)
        if bare := next((row for row in rows if row.strip() and row[0] != "+"), None):
            raise EditError(f"each line of the new {before.name} must start with +, unlike {bare.strip()!r}.")
        added = "".join(line for hunk in patch.hunks for line in hunk.side("+"))
        _, added = matching.real_replacement("", "", added)
        return Change(before, before.encoded(added), None, patch.is_executable)
    new_name = patch.new_name if patch.new_name != patch.old_name else None
    if new_name and os.path.lexists(os.path.expanduser(new_name)):
        raise EditError(f"{new_name} exists already, so {before.name} cannot move there.")
    if not (patch.hunks or new_name or patch.is_executable is not None):
        raise EditError(f"the patch has no hunk for {before.name}.")
    data = before.encoded(_patched(before, patch.hunks)) if patch.hunks else before.data
    return Change(before, data, new_name, patch.is_executable)


def _patched(before: Content, hunks: list[Hunk]) -> str:
    """Return the file's text with the hunks applied."""
    lacks_end = bool(before.text) and not before.text.endswith("\n")
    lines = lines_of(before.text + "\n" * lacks_end)
    cursor = shift = 0
    for number, hunk in enumerate(hunks, 1):
        try:
            start, length, new = _replacement(lines, hunk, cursor, shift)
        except EditError as error:
            raise EditError(f"hunk {number} of {before.name} {error}") from None
        lines[start : start + length] = new
        cursor = start + len(new)
        shift = shift if hunk.line is None else cursor - hunk.line - length
        if not all(row.endswith("\n") for row in hunk.rows):
            lacks_end = not all(line.endswith("\n") for line in hunk.side("+"))
    text = "".join(line if line.endswith("\n") else f"{line}\n" for line in lines)
    return text.removesuffix("\n") if lacks_end else text


def _replacement(lines: list[str], hunk: Hunk, cursor: int, shift: int) -> tuple[int, int, list[str]]:
    """Return where a hunk starts, how many lines it replaces, and the lines that replace them."""
    old, new = "".join(hunk.side("-")), "".join(hunk.side("+"))
    if MARKER in old + new:
        old, new = matching.real_replacement("".join(lines) if old else "", old, new)
        wanted = lines_of(old)
        # Only exact matches count, since only those have had their secrets put back.
        places = [at for at in range(len(lines) + 1) if lines[at : at + len(wanted)] == wanted]
        return _choose(places, lines, hunk, cursor, shift), len(wanted), lines_of(new)
    rows = list(hunk.rows)
    places = _places(lines, rows)
    while not places and rows[-1] == " \n" and len(rows) > 1:  # an empty line may only part two hunks
        rows.pop()
        places = _places(lines, rows)
    start = position = _choose(places, lines, hunk, cursor, shift)
    replacement = []
    for row in rows:
        if row[0] != "-":
            replacement.append(row[1:] if row[0] == "+" else lines[position])
        position += row[0] != "+"
    return start, position - start, replacement


def _places(lines: list[str], rows: list[str]) -> list[int]:
    """Return where a hunk fits exactly, or else but for trailing spaces and the indent of its context."""
    old = [row for row in rows if row[0] != "+"]
    loose = [
        start
        for start in range(len(lines) - len(old) + 1)
        if all(_is_like(lines[start + offset], row) for offset, row in enumerate(old))
    ]
    exact = [start for start in loose if lines[start : start + len(old)] == [row[1:] for row in old]]
    return exact or loose


def _is_like(line: str, row: str) -> bool:
    return line.strip() == row.strip() if row[0] == " " else line.rstrip() == row[1:].rstrip()


def _choose(places: list[int], lines: list[str], hunk: Hunk, cursor: int, shift: int) -> int:
    """Choose among the places where a hunk fits. `cursor` is where the hunk before it ended."""
    old = hunk.side("-")
    if not places:
        raise EditError(f"does not match the file.{matching.near_misses(''.join(lines), ''.join(old))}")
    if hunk.anchors:
        anchor = hunk.anchors[-1]
        first = next((index for index, line in enumerate(lines) if anchor in line), 0)
        if old and places[-1] + len(old) <= first:
            raise EditError(f"fits only above {anchor!r}, at line {places[-1] + 1}. Is it applied already?")
    if len(places) == 1 or hunk.is_at_end:
        return places[-1]
    if hunk.line is not None:
        expected = hunk.line + shift
        return min(places, key=lambda place: (place < cursor, abs(place - expected)))
    for anchor in hunk.anchors:
        cursor = _anchor_line(lines, anchor, cursor)
    if not old:
        return cursor + 1 if hunk.anchors else len(lines)
    later = [place for place in places if place >= cursor]
    if later and (cursor or hunk.anchors):
        return later[0]
    numbers = listed([str(place + 1) for place in places[:10]], len(places))
    raise EditError(f"fits at lines {numbers}. Add lines of context, or a line above it after @@.")


def _anchor_line(lines: list[str], anchor: str, cursor: int) -> int:
    """Find the line that follows a hunk's `@@`: whole if possible, and after the cursor if possible."""
    holding = [index for index, line in enumerate(lines) if anchor in line]
    if not holding:
        raise EditError(f"follows {anchor!r}, which is not in the file.")
    return min(holding, key=lambda index: (lines[index].strip() != anchor, index < cursor))
