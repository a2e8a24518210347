"""The difference between two commits, as text to read.

Git's own patch would obey attributes with which a cell can hide a change. Whole files are masked and then
compared, since a hunk may hold too little of a key to recognise it. All of this blocks.
"""

import difflib
import os
from collections.abc import Callable, Iterator

from msgspec import Struct

from whorl.core.git import Git
from whorl.core.text import decode, encoding_of

_LARGEST_COMPARED = 1_000_000
_MOST_READ = 32_000_000
"""Bytes of one file, and of all together."""
_ABSENT = "000000"
_SUBMODULE = "160000"
_KINDS = {"120000": "a link", "100755": "executable", _SUBMODULE: "a submodule"}
_VERBS = {"A": "new", "D": "deleted", "R": "renamed"}


class FilePatch(Struct):
    """What has changed in one file."""

    old_path: str
    path: str
    remarks: list[str]
    lines: list[str] = []

    @property
    def summary(self) -> str:
        added = sum(line.startswith("+") for line in self.lines)
        removed = sum(line.startswith("-") for line in self.lines)
        name = self.path if self.path == self.old_path else f"{self.old_path} -> {self.path}"
        counts = [f"+{added} -{removed}"] if self.lines else []
        return f"{name} ({', '.join([*self.remarks, *counts])})"

    @property
    def text(self) -> str:
        return "\n".join([f"--- a/{self.old_path}", f"+++ b/{self.path}", *self.lines])


class _Side(Struct, frozen=True):
    """A file in one of the commits."""

    mode: str
    object: str
    path: str


def between(git: Git, old: str, new: str, mask: Callable[[str], str]) -> list[FilePatch]:
    changes = list(_changes(git, old, new))
    sides = [side for _, before, after in changes for side in (before, after)]
    contents = _contents(git, sides)
    patches = []
    for status, before, after in changes:
        remarks = [_VERBS[status]] if status in _VERBS else []
        if after.mode not in (before.mode, _ABSENT) and (status != "A" or after.mode in _KINDS):
            remarks.append(_KINDS.get(after.mode, "a plain file"))
        patch = FilePatch(_shown(before.path), _shown(after.path), remarks)
        if before.object != after.object:
            _compare(patch, contents.get(before.object), contents.get(after.object), mask)
        patches.append(patch)
    return patches


def _changes(git: Git, old: str, new: str) -> Iterator[tuple[str, _Side, _Side]]:
    listing = git.output_blocking("diff-tree", "-r", "-z", "-M", "--ignore-submodules=none", old, new)
    fields = iter(os.fsdecode(listing).split("\0")[:-1])
    for record in fields:
        old_mode, mode, old_object, new_object, status = record.removeprefix(":").split()
        old_path = next(fields)
        path = next(fields) if status.startswith("R") else old_path
        yield status[0], _Side(old_mode, old_object, old_path), _Side(mode, new_object, path)


def _contents(git: Git, sides: list[_Side]) -> dict[str, bytes]:
    """Return the content of each object that is small enough to compare."""
    contents = {side.object: b"" for side in sides if side.mode == _ABSENT}
    contents |= {side.object: f"{side.object}\n".encode() for side in sides if side.mode == _SUBMODULE}
    asked = "".join(f"{side.object}\n" for side in sides if side.object not in contents)
    sizes = {}
    room = _MOST_READ
    for row in (
        git.run_blocking("cat-file", "--batch-check", given=asked.encode()).stdout.decode().splitlines()
    ):
        name, *_, size = row.split()
        if size.isdigit() and int(size) <= min(room, _LARGEST_COMPARED):
            sizes[name] = int(size)
            room -= int(size)
    output = git.run_blocking(
        "cat-file", "--batch", given="".join(f"{name}\n" for name in sizes).encode()
    ).stdout
    position = 0
    for name, length in sizes.items():
        position = output.index(b"\n", position) + 1
        contents[name] = output[position : position + length]
        position += length + 1
    return contents


def _compare(patch: FilePatch, old: bytes | None, new: bytes | None, mask: Callable[[str], str]) -> None:
    if old is None or new is None:
        patch.remarks.append("too large to show")
    elif not (encoding_of(old) and encoding_of(new)):
        patch.remarks.append("binary")
    else:
        before, after = (_lines(mask(decode(content))) for content in (old, new))
        patch.lines = list(difflib.unified_diff(before, after, lineterm=""))[2:]
        if old and new and not patch.lines:
            patch.remarks.append("only its line ends, its encoding or a secret")


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _shown(path: str) -> str:
    return path if path.isprintable() else ascii(path)
