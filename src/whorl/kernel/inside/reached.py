"""The folders that cells read or work in. Functions note them here, for their instructions' sake."""

import contextlib
import os
import re

from whorl.core.secrets.named_files import paths_in

_MOST_FOLDERS = 200
_MOST_DIRECTORIES = 3

_folders: set[str] = set()


def note_path(path: str | os.PathLike[str]) -> None:
    """Note that work has reached a file or a folder, if there is one at that path."""
    with contextlib.suppress(OSError):  # the kernel's directory may be gone
        if len(_folders) < _MOST_FOLDERS and os.path.exists(path):
            real = os.path.realpath(path)
            _folders.add(real if os.path.isdir(real) else os.path.dirname(real))


def note_command(command: str, folder: str) -> None:
    """Note a shell command's directory, and each of its words as a path from there or from where it goes."""
    note_path(folder)
    entered = re.findall(r"""\bcd +["']?([^\s;&|"']+)""", command)[:_MOST_DIRECTORIES]
    for word in paths_in(command):
        for start in ("", *entered):
            note_path(os.path.join(folder, start, word))


def take_folders() -> list[str]:
    """Return the real paths of the folders that were noted since the last call."""
    folders = sorted(_folders)
    _folders.difference_update(folders)
    return folders
