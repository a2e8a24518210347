"""Describing a change to a file as hooks expect it: as a `Write` of a whole text, or an `Edit` of parts."""

from collections.abc import Sequence

from whorl.features.tools.in_kernel.files import contents
from whorl.features.tools.in_kernel.files.contents import Content, differences, lines_of
from whorl.kernel.inside import tool_use
from whorl.kernel.inside.state import state
from whorl.kernel.inside.tool_use import ToolUse

Replacement = tuple[str, str, bool]
"""An old text, the new text, and whether every occurrence is replaced."""


def begin(before: Content, after: Content, replacements: Sequence[Replacement] | None) -> ToolUse | None:
    """Put a change to the hooks, and return the use to finish. `replacements` is None for a whole text."""
    if not (tool_use.checked or tool_use.followed):
        return None
    is_moved = after.path != before.path
    if before.exists and replacements is not None:
        replacements = replacements or _changed_lines(before, after)
        use = tool_use.on_file("Edit", before.name, _as_edit(replacements))
        if not is_moved:
            return use if after.exists else None
    return tool_use.on_file("Write", after.name, {"content": _text(after)})


def finish(use: ToolUse, after: Content) -> None:
    """Run the hooks that follow a change, and tell the model if they have changed the file again."""
    if use.is_followed:
        use.finish({"filePath": use.input["file_path"], "success": True})
        if contents.load(after.name, may_be_missing=True).data != after.data:
            state.notes.append(
                f"A hook then changed {after.name}. Read it before you edit those lines again."
            )


def _as_edit(replacements: Sequence[Replacement]) -> dict[str, object]:
    edits = [{"old_string": old, "new_string": new, "replace_all": every} for old, new, every in replacements]
    together = {
        "old_string": "\n".join(old for old, _, _ in replacements),
        "new_string": "\n".join(new for _, new, _ in replacements),
        "replace_all": any(every for _, _, every in replacements),
    }
    return together | ({"edits": edits} if len(edits) > 1 else {})


def _changed_lines(before: Content, after: Content) -> list[Replacement]:
    old, new = lines_of(_text(before)), lines_of(_text(after))
    return [
        ("".join(old[start:stop]), "".join(new[new_start:new_stop]), False)
        for start, stop, new_start, new_stop in differences(old, new)
    ]


def _text(content: Content) -> str:
    return content.text if content.is_text else ""
