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
_MOST_FILES = 100_000
_OFFERED = 50


def attachments(text: str, cwd: str) -> list[dict[str, Any]]:
    """Each `@path` that exists, and each path of an image, as a terminal writes one that is dropped on it."""
    found = {}
    for mark, *forms in re.findall(_MENTION, text):
        written = "".join(forms).replace("\\ ", " ").removeprefix("file://")
        for name in (written, written.rstrip(".,;:!?)")) if mark or "." in written else ():
            if (
                (mark or name.lower().endswith(_IMAGES))
                and name
                and os.path.exists(path := os.path.join(cwd, os.path.expanduser(name)))
            ):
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
    """The best first: by the start of the name, then by part of the path, then by its letters in order."""
    if typed.startswith(("/", "~", ".")):
        folder, start = os.path.split(typed)
        with (
            contextlib.suppress(OSError, ValueError),
            os.scandir(os.path.join(cwd, os.path.expanduser(folder))) as entries,
        ):
            names = (each.name + "/" * each.is_dir() for each in entries if each.name.startswith(start))
            return [os.path.join(folder, name) for name in sorted(names)[:_OFFERED]]
        return []
    wanted = typed.casefold()
    found = [each for each in files if wanted in each.casefold()]
    if not found:
        scattered = re.compile(
            "".join(f"[^{letter}]*+{letter}" for letter in map(re.escape, wanted)), re.IGNORECASE
        )
        found = list(filter(scattered.match, files))
    return heapq.nsmallest(
        _OFFERED,
        found,
        key=lambda each: (not os.path.basename(each).casefold().startswith(wanted), len(each), each),
    )


def written(path: str) -> str:
    return f'@"{path}" ' if " " in path else f"@{path}" + " " * (not path.endswith("/"))


def _walk(cwd: str) -> Iterator[str]:
    for folder, folders, names in os.walk(cwd):
        folders[:] = [
            each for each in folders if each[0] != "." and each not in ("node_modules", "__pycache__")
        ]
        yield from (os.path.relpath(os.path.join(folder, name), cwd) for name in names)
