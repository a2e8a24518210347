"""Where the kernel code of features takes part in running a cell. Each hook gets the cell's code."""

import os
import re
from collections.abc import Callable
from contextlib import AbstractContextManager

from whorl.core.secrets.named_files import paths_in

_MOST_DIRECTORIES = 3

around_cell: list[Callable[[str], AbstractContextManager[None]]] = []
"""The cell runs inside these. An interrupt does not cut their own work short."""
before_cell: list[Callable[[str], None]] = []
"""These count as the start of the cell, so they can be interrupted."""
on_path: list[Callable[[str], None]] = []
"""These get each path that is given to `note_path`, in place of the cell's code."""


def note_path(path: str) -> None:
    """Tell the features that a function reads or works at a path. There may be nothing there."""
    for hook in on_path:
        hook(path)


def note_command(command: str, folder: str) -> None:
    """Note a shell command's directory, and each of its words as a path from there or from where it goes."""
    note_path(folder)
    entered = re.findall(r"""\bcd +["']?([^\s;&|"']+)""", command)[:_MOST_DIRECTORIES]
    for word in paths_in(command):
        for start in ("", *entered):
            note_path(os.path.join(folder, start, word))
