"""Listing the files of a folder that a user would count as its content."""

import os
from pathlib import Path

from whorl.core import git
from whorl.core.errors import WhorlError

_NOT_CONTENT = {".git", ".hg", ".svn", ".venv", "node_modules", "__pycache__"}


def files_in(folder: Path, above: tuple[Path, ...] = ()) -> list[str]:
    """List a folder's files that git does not ignore, those of nested checkouts and linked folders too."""
    above = (*above, folder.resolve())
    found = set()
    for name in _tracked(folder) or _walked(folder):
        path = folder / name
        if path.is_file():
            found.add(name)
        elif path.is_dir() and not any(outer.is_relative_to(path.resolve()) for outer in above):
            found.update(os.path.join(name, inner) for inner in files_in(path, above))
    return sorted(found)


def _tracked(folder: Path) -> list[str]:
    """List what git does not ignore. It is empty outside a checkout, and in an ignored folder."""
    try:
        return [os.fsdecode(name) for name in git.unignored_files(folder)]
    except WhorlError:
        return []


def _walked(folder: Path) -> list[str]:
    names = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in _NOT_CONTENT]
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        names += [os.path.relpath(os.path.join(parent, name), folder) for name in (*files, *links)]
    return names
