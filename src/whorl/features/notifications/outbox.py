"""The home's queue of notifications, which outlasts sessions and daemons.

Each URL has a folder, with a file for each event. The file is emptied once it is sent, and stays for some
days, so that a daemon which finds the same event again does not queue it again.
"""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from whorl.core import files, interpreter, processes
from whorl.core.clock import Clock
from whorl.core.home import Home
from whorl.core.tasks import Signal, unless
from whorl.features.notifications import sender
from whorl.features.notifications.sender import Letter, Message

_FIRST_WAIT = 5.0
_LONGEST_WAIT = 900.0
_PASSED_ON = (
    *("PATH", "HOME", "DISPLAY", "DBUS_SESSION_BUS_ADDRESS", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
)
"""The variables of a session, in either case, that reaching a service may need."""


def folder_for(home: Home, url: str) -> Path:
    return home.outbox / hashlib.sha256(os.fsencode(url)).hexdigest()[:16]


class Outbox:
    """Queues messages, and runs a sender for each URL until its messages have gone."""

    def __init__(self, home: Home, clock: Clock) -> None:
        self._home = home
        self._clock = clock
        self._senders: dict[Path, tuple[asyncio.Task[None], Signal]] = {}

    @property
    def is_sending(self) -> bool:
        return any(not task.done() for task, _ in self._senders.values())

    def resume(self) -> None:
        """Go on with what an earlier daemon left."""
        for folder in self._home.outbox.glob("*"):
            self._send_soon(folder)

    async def post(
        self, name: str, message: Message | None, urls: Sequence[str], env: Mapping[str, str]
    ) -> None:
        """Queue an event's message, unless it ever was. With None, only see that it never will be."""
        passed_on = {variable: value for variable, value in env.items() if variable.upper() in _PASSED_ON}
        for url in urls:
            folder = folder_for(self._home, url)
            data = msgspec.json.encode(Letter(url, message, passed_on)) if message else b""
            await asyncio.to_thread(_write_once, folder / name, data)
            self._send_soon(folder)

    def _send_soon(self, folder: Path) -> None:
        task, posted = self._senders.get(folder, (None, Signal()))
        posted.fire()
        if task is None or task.done():
            self._senders[folder] = (asyncio.create_task(self._send(folder, posted)), posted)

    async def _send(self, folder: Path, posted: Signal) -> None:
        wait = _FIRST_WAIT
        while sender.waiting(folder):
            more = posted.next()
            with contextlib.suppress(OSError):
                command = interpreter.python_command(sender.__name__, str(folder))
                quiet = processes.DEVNULL
                # It is never killed: it must live to record what a service has accepted.
                process = await processes.start(command, cwd="/", stdout=quiet, stderr=quiet)
                await process.wait()
            if sender.waiting(folder):
                await unless(more, self._clock.sleep(wait))
                wait = min(2 * wait, _LONGEST_WAIT)


def _write_once(path: Path, data: bytes) -> None:
    if not path.exists():
        path.parent.parent.mkdir(mode=0o700, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        files.replace(path, data)
        files.sync_folder(path.parent)
