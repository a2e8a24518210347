"""The process that hands one URL's waiting messages to Apprise. It goes on if the daemon dies."""

import contextlib
import fcntl
import os
import sys
import time
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

Tone = Literal["info", "success", "warning", "failure"]

REMEMBERED_FOR = 7 * 86400
"""Seconds for which an event is known to have been sent."""
_TRIED_FOR = 86400
_TIME_TO_REPLY = 60
"""Seconds. A service that replies any later may get the message twice."""


class Message(Struct, frozen=True):
    title: str
    body: str
    tone: Tone = "info"


class Letter(Struct, frozen=True):
    """A message in the outbox."""

    url: str
    message: Message
    env: dict[str, str]


def service(url: str) -> Any:
    """Return Apprise's object for a URL, or None if it cannot use the URL."""
    import apprise  # slow to load

    with contextlib.suppress(Exception):  # its services raise all kinds, with the URL in their text
        return apprise.Apprise.instantiate(url)
    return None


def send(url: str, message: Message, time_to_reply: float = _TIME_TO_REPLY) -> bool:
    """Send a message as plain text, and return whether the service accepted it. This blocks."""
    import apprise

    target = service(url)
    if target is None:
        return False
    target.socket_read_timeout = max(target.socket_read_timeout, time_to_reply)
    result = apprise.Apprise(target).notify(
        message.body, message.title, message.tone, apprise.NotifyFormat.TEXT, timeout=3 * time_to_reply
    )
    return bool(result)


def waiting(folder: Path) -> list[Path]:
    """Return the files of a folder in the outbox that have yet to be sent, oldest first."""
    return [path for path, status in _files(folder) if status.st_size]


def main() -> None:
    folder = Path(sys.argv[1])
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)  # an earlier daemon's sender may be at work
    for path, status in _files(folder):
        age = time.time() - status.st_mtime
        if status.st_size == 0:
            if age > REMEMBERED_FOR + 86400:
                path.unlink()
        elif _is_dealt_with(path) or age > _TRIED_FOR:
            with path.open("r+b") as file:
                file.truncate()
                os.fsync(file.fileno())
    os._exit(0)  # and wait for no thread of Apprise's


def _is_dealt_with(path: Path) -> bool:
    try:
        letter = msgspec.json.decode(path.read_bytes(), type=Letter)
    except msgspec.DecodeError:  # it can never be sent
        return True
    os.environ.clear()
    os.environ.update(letter.env)
    return send(letter.url, letter.message)


def _files(folder: Path) -> list[tuple[Path, os.stat_result]]:
    found = []
    for path in folder.glob("[!.]*"):
        with contextlib.suppress(FileNotFoundError):
            found.append((path, path.stat()))
    return sorted(found, key=lambda pair: pair[1].st_mtime_ns)
