"""Waiting out a full disk."""

import asyncio
import errno
from collections.abc import Callable
from typing import TypeVar

from whorl.core.errors import WhorlError

T = TypeVar("T")

PAUSE = 0.5
"""Seconds between tries."""

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def complaint(error: Exception, path: object = None) -> str | None:
    """Return a message for the user if a full disk caused the error, even one that Whorl has reworded."""
    cause = error.__context__ if isinstance(error, WhorlError) else error
    if not (isinstance(cause, OSError) and cause.errno in _NO_ROOM):
        return None
    return f"Paused: cannot write {path or cause.filename or 'a file'} ({cause.strerror}). Free some space."


async def write_when_there_is_room(
    write: Callable[[], T],
    warn: Callable[[str], None],
    goes_on: Callable[[], bool] = lambda: True,
    path: object = None,
) -> T:
    """Call `write` in a thread, and again for as long as the disk is full and the work `goes_on`."""
    has_warned = False
    while True:
        try:
            return await asyncio.to_thread(write)
        except (OSError, WhorlError) as error:
            text = complaint(error, path)
            if not (text and goes_on()):
                raise
            if not has_warned:
                warn(text)
            has_warned = True
        await asyncio.sleep(PAUSE)
