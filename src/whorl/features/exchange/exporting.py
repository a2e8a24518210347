"""Choosing an export's format and file, and writing it."""

import itertools
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Literal

import msgspec

from whorl.agent.describing import Describer
from whorl.core import files
from whorl.core.errors import UsageError
from whorl.core.log import lines, session_summary
from whorl.core.secrets.redactor import Redactor
from whorl.features.exchange import atif, html

Format = Literal["html", "atif"]


def render(
    log: Path, describer: Describer, format: Format, keys: Collection[str], images: Path | None = None
) -> bytes:
    if format == "html":
        return html.page(log, describer, keys).encode()
    return msgspec.json.format(msgspec.json.encode(atif.trajectory(log, keys, images))) + b"\n"


def export(
    log: Path, describer: Describer, destination: str, format: Format | None, keys: Collection[str]
) -> Path:
    """Write an export to `destination`, or to a new file if that is a folder. This blocks."""
    header = lines.read_header(log)
    path = Path(os.path.abspath(destination))
    try:
        if destination.endswith(os.sep) or path.is_dir():
            format = format or "html"
            title = Redactor.of(keys).mask_strictly(session_summary.read(log).name)
            name = re.sub(r"\W+", "-", title).strip("-")[:50] or header.id
            path = _unused(path, f"whorl-{name}", "html" if format == "html" else "json")
        format = format or ("atif" if path.suffix.lower() == ".json" else "html")
        _check(path)
        files.replace(path, render(log, describer, format, keys, path.with_name(f"{path.stem}.images")))
    except OSError as error:
        raise UsageError(f"Cannot export to {path}: {error.strerror}.") from None
    except ValueError as error:
        raise UsageError(f"Cannot export to {destination!r}: {error}.") from None
    return path


def _unused(folder: Path, stem: str, suffix: str) -> Path:
    stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    paths = (folder / f"{name}.{suffix}" for name in stems)
    return next(path for path in paths if not os.path.lexists(path))


def _check(path: Path) -> None:
    if not path.parent.is_dir():
        raise UsageError(f"Cannot export to {path}: there is no folder {path.parent}.")
    if path.is_file():
        with path.open("rb") as file:
            if re.search(rb'^[^\n]{0,8}\{\s*"type":\s*"session"', file.read(100)):
                raise UsageError(f"{path} is a session's log, which an export never replaces.")
    # A cell could have left a link there, to a file that it may not write itself.
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise UsageError(f"Cannot export to {path}: it is a link or a device, and not a plain file.")
