"""Naming sessions. A name is unique among the sessions of one folder."""

import asyncio
import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from whorl.core.errors import UsageError
from whorl.core.log import session_summary
from whorl.core.log.session_summary import Named
from whorl.core.log.store import Log
from whorl.core.text import encodable, escaped_controls

_LONGEST_NAME = 80


async def rename(path: Path, name: str, log: Log | None = None) -> None:
    """Give the session at `path` a name. Pass its `log` if that is already open."""
    name = " ".join(encodable(name).split())
    is_like_a_path = os.sep in name or name.endswith(".jsonl")
    if not 0 < len(name) <= _LONGEST_NAME or is_like_a_path or escaped_controls(name) != name:
        raise UsageError(f"A name is 1 to {_LONGEST_NAME} printable characters, and not like a path.")
    names = await asyncio.to_thread(lambda: names_of(path.parent.glob("*.jsonl")))
    if taken := [other.stem for other in names if names[other] == name and other != path]:
        raise UsageError(f"The session {taken[0]} already has the name {name!r}.")
    if log:
        await log.commit(Named(name))
        return
    log = await asyncio.to_thread(Log, path)
    try:
        await log.commit(Named(name))
    finally:
        await log.close()


def names_of(paths: Iterable[Path]) -> dict[Path, str]:
    """Return the name of each of these sessions that has one. This blocks."""
    names = {}
    for path in paths:
        with contextlib.suppress(OSError):
            if name := session_summary.read(path).name:
                names[path] = name
    return names
