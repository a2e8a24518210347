"""Which of a session's changes are worth showing, and the diffs of those files."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct

from whorl.core import rebuildable, repository
from whorl.core.text import decode, encoding_of
from whorl.features.checkpoints.workspace.git import StoreGit, blob_id
from whorl.features.checkpoints.workspace.snapshot import LINK, Change, Item, Snapshot, path_and_parents

_LARGEST_COMPARED = 1_000_000
"""Bytes."""
_EMPTY = blob_id(b"")
_HEADING = re.compile(r"^(@@ .*? @@).*", re.MULTILINE)
"""A hunk's line numbers, and then git's guess at the function that it is in."""


class ChangedFile(Struct):
    """One file to show. A file that was only renamed is one of these, and not two."""

    change: Change
    renamed_from: bytes = b""
    hunks: str = ""
    why_no_hunks: str = ""


def is_shown(path: bytes, saved: Snapshot) -> bool:
    """Tell whether a change at `path` is shown. Those in git's folders, caches and ignored places are not."""
    if repository.split(path, saved.git_folder):
        return False
    return not any(place in saved.ignored or rebuildable.is_cache(place) for place in path_and_parents(path))


def shown_among(changes: Sequence[Change], old: Snapshot, new: Snapshot) -> list[Change]:
    """Pick the changes to show. A file counts as ignored if it is now, or was when it was deleted."""
    return [change for change in changes if change.verb and is_shown(change.path, new if change.new else old)]


def as_files(changes: Sequence[Change]) -> list[ChangedFile]:
    """Pair up renamed files. Folders with few changes come first, so that a build does not hide an edit."""
    deleted = {_blob(change.old): change for change in changes if change.verb == "deleted"}
    deleted.pop(_EMPTY, None)
    files = []
    for change in changes:
        if change.verb == "added" and (source := deleted.pop(_blob(change.new), None)):
            files.append(ChangedFile(Change(change.path, source.old, change.new), source.path))
        else:
            files.append(ChangedFile(change))
    former_names = {file.renamed_from for file in files}
    files = [file for file in files if file.change.path not in former_names]
    sizes = Counter(top_folder(file.change.path) for file in files)
    return sorted(files, key=lambda file: max(sizes[top_folder(file.change.path)], 10))


def top_folder(path: bytes) -> bytes:
    """Return the first folder of a path with its slash, or else the path."""
    first, slash, _ = path.partition(b"/")
    return first + slash


def add_hunks(git: StoreGit, files: Sequence[ChangedFile], mask: Callable[[str], str]) -> None:
    """Fill in each file's `hunks` or `why_no_hunks`.

    Whole files are masked and then compared, since a hunk may hold too little of a key to recognise it.
    """
    with tempfile.TemporaryDirectory(dir=git.store) as folder, git.reading() as content:
        sides = (Path(folder, "old"), Path(folder, "new"))
        for side in sides:
            side.mkdir()
        for number, file in enumerate(files):
            items = (file.change.old, file.change.new)
            if _blob(items[0]) == _blob(items[1]):
                continue
            if any(item and item.unsaved_size is not None for item in items):
                file.why_no_hunks = "too large to compare"
                continue
            versions = [content(item.blob) if item and item.blob else b"" for item in items]
            file.why_no_hunks = _why_not_compared(versions)
            if file.why_no_hunks:
                continue
            texts = [mask(decode(version)) for version in versions]
            if texts[0] == texts[1] and all(versions):
                file.why_no_hunks = "only its line ends, its encoding or a secret"
            for side, text in zip(sides, texts, strict=True):
                (side / str(number)).write_text(text, "utf-8", "replace", newline="")
        patch = git.run("diff", "--no-index", "--no-renames", "--text", *map(os.fsencode, sides)).decode()
    for part in re.split(r"(?m)^diff --git ", patch)[1:]:
        header, mark, hunks = part.partition("\n@@")
        number = int(re.findall(r"/(\d+)", header.partition("\n")[0])[-1])
        files[number].hunks = _HEADING.sub(r"\1", mark + hunks).strip("\n")


def remarks(file: ChangedFile) -> list[str]:
    """Return what a file's hunks cannot say, apart from its former name."""
    old, new = file.change.old, file.change.new
    found = [{"added": "new", "deleted": "deleted"}.get(file.change.verb or "", ""), file.why_no_hunks]
    if new and new.mode == LINK:
        found.append("a link")
    elif old and new and old.blob and new.blob and old.mode != new.mode:
        found.append(f"mode {old.mode & 0o7777:o} to {new.mode & 0o7777:o}")
    return list(filter(None, found))


def _why_not_compared(versions: list[bytes]) -> str:
    if max(map(len, versions)) > _LARGEST_COMPARED:
        return "too large to compare"
    return "" if all(map(encoding_of, versions)) else "binary"


def _blob(item: Item | None) -> bytes:
    return item.blob if item else b""
