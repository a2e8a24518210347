"""Keeping keys out of a task's files. All of this blocks."""

import os
from collections.abc import Iterator
from pathlib import Path

from whorl.core.secrets.files import is_credentials_file
from whorl.core.secrets.marker import MARKER
from whorl.core.secrets.redactor import Redactor
from whorl.core.text import decode, encodable, encoding_of
from whorl.lab.capture.draft import Draft, listing

_DATA = ("", ".cfg", ".conf", ".csv", ".ini", ".log", ".md", ".properties", ".sh", ".txt", ".yaml", ".yml")
"""Suffixes of files in which a value needs no quotes."""


def screen(draft: Draft) -> None:
    """Delete the workspace's files of credentials, and mask the keys in its other files."""
    masked = []
    for path in files_in(draft.workspace):
        name = encodable(str(path.relative_to(draft.workspace)))
        data = path.read_bytes()
        clean = None if is_credentials_file(path.name) else cleaned(data, path.suffix, draft.secrets)
        if clean is None:
            path.unlink()
            draft.left_out[name] = "may hold secrets"
        elif clean != data:
            rewrite(path, clean)
            masked.append(name)
    if masked:
        draft.notes.append(f"What looks like a key is now {MARKER} in {listing(masked)}.")


def files_in(*tops: Path) -> Iterator[Path]:
    """Yield the plain files at or under these paths, and follow no link."""
    for top in tops:
        walked = (Path(above, name) for above, _, names in os.walk(top) for name in sorted(names))
        paths = walked if top.is_dir() and not top.is_symlink() else [top]
        yield from (path for path in paths if path.is_file() and not path.is_symlink())


def rewrite(path: Path, data: bytes) -> None:
    """Replace a file's content, even if it is read-only."""
    mode = path.stat().st_mode
    path.unlink()
    path.write_bytes(data)
    path.chmod(mode)


def cleaned(data: bytes, suffix: str, secrets: Redactor) -> bytes | None:
    """Return a file's content with its keys masked, or None if it holds one that cannot be."""
    codec = encoding_of(data)
    if codec is None:
        return None if any(os.fsencode(key) in data for key in secrets.known) else data
    if codec.startswith(("utf-16", "utf-32")):
        text = decode(data)
        return data if secrets.mask_strictly(text, suffix not in _DATA) == text else None
    text = data.decode(errors="surrogateescape")
    return secrets.mask_strictly(text, suffix not in _DATA).encode(errors="surrogateescape")
