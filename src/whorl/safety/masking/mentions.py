"""Finding where a project's own files mention the marker, as its tests or its manual may."""

import os
from collections import deque
from pathlib import Path

from whorl.core.secrets.marker import MARKER
from whorl.core.secrets.named_files import read_small
from whorl.core.secrets.project_search import is_own_folder
from whorl.core.secrets.restoring import labels
from whorl.core.text import decode

_MOST_BYTES = 200 << 20
_MOST_ENTRIES = 50_000


def mentioned_labels(root: Path) -> set[str]:
    """Return the labels of the markers in a project's files. This blocks, and gives up on a huge project."""
    found: set[str] = set()
    folders = deque([str(root)])
    size = seen = 0
    while folders and size < _MOST_BYTES and seen < _MOST_ENTRIES:
        for entry in _entries(folders.popleft()):
            seen += 1
            if is_own_folder(entry):
                folders.append(entry.path)
            elif entry.is_file(follow_symlinks=False):
                data = read_small(entry.path)
                size += len(data)
                if MARKER.encode() in data:
                    found.update(labels(decode(data)))
    return found


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            return list(listing)
    except OSError:
        return []
