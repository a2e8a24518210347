"""Keeping keys out of a task's files. All of this blocks."""

import os
from collections.abc import Iterator
from pathlib import Path

from whorl.core.secrets.files import is_credentials_file
from whorl.core.secrets.marker import MARKER
from whorl.core.secrets.redactor import Redactor
from whorl.core.text import decode, encoding_of, scrub
from whorl.lab.capture.draft import Draft, listing

_DATA = ("", ".cfg", ".conf", ".csv", ".ini", ".log", ".md", ".properties", ".sh", ".txt", ".yaml", ".yml")
"""In these, a value needs no quotes."""


def screen(draft: Draft) -> None:
    """Files of credentials go, and in other files the keys are blotted out."""
    blotted = []
    for path in files_in(draft.workspace):
        name, data = scrub(str(path.relative_to(draft.workspace))), path.read_bytes()
        clean = None if is_credentials_file(path.name) else _cleaned(data, path.suffix, draft.secrets)
        if clean is None:
            path.unlink()
            draft.left_out[name] = "may hold secrets"
        elif clean != data:
            rewrite(path, clean)
            blotted.append(name)
    if blotted:
        draft.notes.append(f"What looks like a key is now {MARKER} in {listing(blotted)}.")


def files_in(top: Path) -> Iterator[Path]:
    """Plain ones, and none through a link."""
    walked = (Path(above, name) for above, _, names in os.walk(top) for name in sorted(names))
    paths = walked if top.is_dir() and not top.is_symlink() else [top]
    return (each for each in paths if each.is_file() and not each.is_symlink())


def rewrite(path: Path, data: bytes) -> None:
    """Even if it is read-only."""
    mode = path.stat().st_mode
    path.unlink()
    path.write_bytes(data)
    path.chmod(mode)


def _cleaned(data: bytes, suffix: str, secrets: Redactor) -> bytes | None:
    """None if it holds a key that cannot be cut out."""
    codec = encoding_of(data)
    if codec is None:
        return None if any(os.fsencode(each) in data for each in secrets.known) else data
    if codec.startswith(("utf-16", "utf-32")):
        return data if secrets.mask_strictly(text := decode(data), suffix not in _DATA) == text else None
    text = data.decode(errors="surrogateescape")
    return secrets.mask_strictly(text, suffix not in _DATA).encode(errors="surrogateescape")
