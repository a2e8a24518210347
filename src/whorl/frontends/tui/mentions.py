"""Files that a message names: offering them as it is typed, and attaching them when it is sent."""

import contextlib
import heapq
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from whorl.core import git
from whorl.core.errors import WhorlError

TYPED = re.compile(r'(?:^|\s)(@(?:"[^"\n]*|[^\s"]*))$')

_MENTION = r"""(?<!\S)(@?)(?:"([^"\n]+)"|'([^'\n]+)'|((?:\\ |\S)+))"""
_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_SKIPPED = ("node_modules", "__pycache__")
_MOST_FILES = 100_000
_OFFERED = 50


def attachments(text: str, cwd: str) -> list[dict[str, Any]]:
    """Return each `@path` that exists, and each image's path as a terminal writes it for a dropped file."""
    found = {}
    for mark, *forms in re.findall(_MENTION, text):
        written = "".join(forms).replace("\\ ", " ").removeprefix("file://")
        for name in (written, written.rstrip(".,;:!?)")):
            if not (name and (mark or name.lower().endswith(_IMAGES))):
                continue
            path = os.path.join(cwd, os.path.expanduser(name))
            if os.path.exists(path):
                found[path] = {"path": os.path.abspath(path), "label": name}
                break
    return list(found.values())


def project_files(cwd: str) -> list[str]:
    """List the files that can be offered. This blocks."""
    with contextlib.suppress(WhorlError):
        names = git.unignored_files(Path(cwd), timeout=10)
        return [name.decode(errors="replace") for name in names[:_MOST_FILES]]
    return list(itertools.islice(_walk(cwd), _MOST_FILES // 5))


def offers(typed: str, files: list[str], cwd: str) -> list[str]:
    """Return the paths that match by the start of the name, then by any part, then by letters in order."""
    if typed.startswith(("/", "~", ".")):
        folder, start = os.path.split(typed)
        place = os.path.join(cwd, os.path.expanduser(folder))
        with contextlib.suppress(OSError, ValueError), os.scandir(place) as entries:
            matches = (entry for entry in entries if entry.name.startswith(start))
            names = sorted(f"{entry.name}/" if entry.is_dir() else entry.name for entry in matches)
            return [os.path.join(folder, name) for name in names[:_OFFERED]]
        return []
    wanted = typed.casefold()
    found = [path for path in files if wanted in path.casefold()]
    if not found:
        letters_in_order = "".join(f"[^{letter}]*+{letter}" for letter in map(re.escape, wanted))
        found = list(filter(re.compile(letters_in_order, re.IGNORECASE).match, files))

    def rank(path: str) -> tuple[bool, int, str]:
        return not os.path.basename(path).casefold().startswith(wanted), len(path), path

    return heapq.nsmallest(_OFFERED, found, key=rank)


def as_typed(path: str) -> str:
    """Return the mention of a path. A folder's has no space after it, so that the user can go on."""
    if " " in path:
        return f'@"{path}" '
    return f"@{path}" if path.endswith("/") else f"@{path} "


def _walk(cwd: str) -> Iterator[str]:
    for folder, folders, names in os.walk(cwd):
        folders[:] = [name for name in folders if not name.startswith(".") and name not in _SKIPPED]
        yield from (os.path.relpath(os.path.join(folder, name), cwd) for name in names)
