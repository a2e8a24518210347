"""Saving changes to files, all or none, and saying what they did. Every change passes through `save`."""

import contextlib
import functools
import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from whorl.core import files
from whorl.core.text import clip_middle, encodable
from whorl.features.tools import stubs
from whorl.features.tools.in_kernel.files import tool_uses
from whorl.features.tools.in_kernel.files.answers import announce
from whorl.features.tools.in_kernel.files.contents import Content
from whorl.features.tools.in_kernel.files.reports import report_on
from whorl.kernel.inside.link import link
from whorl.kernel.inside.state import state

_LONGEST_DIFF = 20_000


@dataclass
class Change:
    before: Content
    data: bytes | None
    """The file's new bytes, or None to delete it."""
    new_name: str | None = None
    """Where the file moves to."""
    is_executable: bool | None = None
    """None to leave that as it is."""

    @functools.cached_property
    def after(self) -> Content:
        return Content(self.new_name or self.before.name, self.data)


def save(changes: Sequence[Change], replacements: Sequence[tool_uses.Replacement] | None = None) -> str:
    """Make the changes, or none if one fails or a hook refuses it. Show what they did, and return a summary.

    For hooks, `replacements` are an edit's. They are empty for a patch, and None for a whole new text.
    """
    uses = [tool_uses.begin(change.before, change.after, replacements) for change in changes]
    reports = [report_on(change.before, change.after) for change in changes]
    with state.uninterrupted():
        with contextlib.ExitStack() as undo:
            for change in changes:
                _make(change, undo)
            undo.pop_all()
        for change, report in zip(changes, reports, strict=True):
            if change.data != change.before.data or not change.before.exists:
                diff = clip_middle("\n".join(report.diff), _LONGEST_DIFF)
                excerpt = report.excerpt(change.after.name)
                link.tell(stubs.file_edited(encodable(str(change.after.path)), encodable(diff), excerpt))
            change.after.mark_seen()
    summary = "\n".join(report.summary for report in reports)
    rows = [row for report in reports for row in (report.summary, *report.warnings)]
    announced = announce(summary, "\n".join(rows))
    for change, use in zip(changes, uses, strict=True):
        if use:
            tool_uses.finish(use, change.after)
    return announced


def _make(change: Change, undo: contextlib.ExitStack) -> None:
    """Make one change, and add to `undo` the steps that take it back."""
    before = change.before
    entry = Path(before.name).expanduser()
    if change.data is None:
        _delete(entry, before, undo)
        return
    if not before.exists:
        _make_folder(before.path.parent, undo)
        with before.path.open("xb") as file:
            undo.callback(before.path.unlink)
            file.write(change.data)
    elif change.data != before.data:
        _overwrite(before.path, change.data)
        undo.callback(_overwrite, before.path, before.data)
    if change.is_executable is not None:
        mode = stat.S_IMODE(before.path.stat().st_mode)
        before.path.chmod(mode | (mode & 0o444) >> 2 if change.is_executable else mode & ~0o111)
        undo.callback(before.path.chmod, mode)
    if change.new_name:
        destination = Path(change.new_name).expanduser()
        _make_folder(destination.parent, undo)
        entry.rename(destination)
        undo.callback(destination.rename, entry)


def _delete(entry: Path, before: Content, undo: contextlib.ExitStack) -> None:
    if entry.is_symlink():
        restore = functools.partial(entry.symlink_to, entry.readlink())
    else:
        restore = functools.partial(files.replace, entry, before.data, stat.S_IMODE(entry.stat().st_mode))
    entry.unlink()
    undo.callback(restore)


def _make_folder(folder: Path, undo: contextlib.ExitStack) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent, undo)
        folder.mkdir()
        undo.callback(folder.rmdir)


def _overwrite(target: Path, data: bytes) -> None:
    status = target.stat()
    # Replacing is atomic, but would cut hard links, remove a device, change the owner or get round a mode.
    is_plain = stat.S_ISREG(status.st_mode) and status.st_nlink == 1
    if is_plain and status.st_uid == os.geteuid() and os.access(target, os.W_OK):
        with contextlib.suppress(PermissionError):
            files.replace(target, data, stat.S_IMODE(status.st_mode))
            return
    with target.open("r+b") as file:
        file.write(data)
        file.truncate()
