"""One daemon for many tests, as a user's serves many commands. Starting one costs more than most tests do."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from testbed.scratch import Scratch
from testbed.scripted import ScriptedModel
from whorl.client import blocking, methods
from whorl.core.errors import WhorlError
from whorl.core.home import Home

_PATIENCE = 10.0


class WarmHome:
    """Each borrower finds an empty home, whose daemon is up with no session, client or kernel."""

    def __init__(self, user: Path) -> None:
        self._user, self._home = user, user / ".whorl"
        self._daemon: psutil.Process | None = None
        self._scratch: Scratch | None = None

    @contextlib.contextmanager
    def lend(self, root: Path, model: ScriptedModel) -> Iterator[Scratch]:
        """Afterwards, all that the borrower left in the home is in `root`, as with any `Scratch`."""
        (link := root / "user").symlink_to(self._user)
        self._scratch = scratch = Scratch(root, model)
        try:
            if not self._is_at_rest():
                scratch.close()
                scratch.json("list")  # which starts it, before a test can change what it inherits
                self._daemon = psutil.Process(self._status()["pid"])
            yield scratch
        finally:
            self._stop_what_is_left(scratch)
            if not self._is_at_rest():
                self.close()
            link.unlink()
            self._empty_into(link)

    def close(self) -> None:
        self._daemon = None
        if self._scratch:
            self._scratch.close()

    def _stop_what_is_left(self, scratch: Scratch) -> None:
        with contextlib.suppress(WhorlError, OSError, subprocess.TimeoutExpired):
            if self._daemon and self._daemon.is_running():
                scratch.kill_clients()
                for record in list((self._home / "daemon" / "live").glob("*.json")):
                    scratch("stop", record.stem, cwd=self._user, timeout=_PATIENCE)

    def _is_at_rest(self) -> bool:
        """It waits for nothing, since a daemon that is not is simply replaced."""
        if self._daemon is None:
            return False
        with contextlib.suppress(WhorlError, OSError, psutil.Error):
            status = self._status()
            return (
                (status["pid"], status["clients"]) == (self._daemon.pid, 1)
                and not (status["stale"] or status["parked"] or any(status["sessions"].values()))
                and all(self._is_zygote(each) for each in self._daemon.children(recursive=True))
            )
        return False

    def _is_zygote(self, process: psutil.Process) -> bool:
        return process.parent() == self._daemon and "inside.zygote" in " ".join(process.cmdline())

    def _status(self) -> Any:
        with contextlib.closing(blocking.BlockingClient(Home(self._home))) as client:
            client.dial(start=False, patience=_PATIENCE)
            return blocking.run(client.call(methods.status()))

    def _empty_into(self, folder: Path) -> None:
        trace = self._home / "daemon.log"
        kept = {self._home, self._home / "daemon", trace} if self._daemon else {self._home}
        (folder / self._home.name).mkdir(parents=True)
        for path in {*self._user.iterdir(), *self._home.iterdir()} - kept:
            path.rename(folder / path.relative_to(self._user))
        if self._daemon:
            (folder / trace.relative_to(self._user)).write_bytes(trace.read_bytes())
            os.truncate(trace, 0)
