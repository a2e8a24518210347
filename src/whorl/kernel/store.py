"""A session's folder of saved variables. Files are numbered, and none changes once it has its final name.

`N.snapshot` is a namespace, and `N.evicted` a value that snapshots refer to. A draft of either, `.N.*.tmp`,
is locked for as long as any process may write to it.
"""

import contextlib
import fcntl
import os
import re
import time
from pathlib import Path
from typing import Literal

from whorl.core import files
from whorl.kernel.saved import Manifest, Unreadable, read_manifest

Kind = Literal["snapshot", "evicted"]

_NAME = re.compile(r"\.?(\d+)\.(snapshot|evicted|unreadable)(\.tmp)?")


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._last = 0

    def next_number(self) -> int:
        if not self._last:
            self._last = max((number for number, _ in self._files()), default=0)
        self._last += 1
        return self._last

    def draft(self, kind: Kind) -> tuple[Path, int]:
        """Create a locked draft, and return it with a descriptor. The lock goes with the descriptor."""
        if not self.folder.exists():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.folder / f".{self.next_number()}.{kind}.tmp"
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        return path, descriptor

    def path(self, number: int, kind: Kind) -> Path:
        return self.folder / f"{number}.{kind}"

    def read(self, path: Path, verify: bool = False, sync: bool = False) -> Manifest:
        """Read a manifest. Raises `Unreadable` for a fault of the file, and `OSError` for a passing one."""
        try:
            with path.open("rb") as file:
                manifest = read_manifest(file.fileno(), verify)
                if sync:
                    os.fsync(file.fileno())
                return manifest
        except FileNotFoundError:
            raise Unreadable("is gone") from None

    def commit(self, draft: Path, verify: bool = False) -> Manifest:
        """Make a snapshot durable, then remove what it replaces. Raises `Unreadable` if it is not whole."""
        try:
            manifest = self.read(draft, verify, sync=True)
        except Unreadable:
            draft.unlink(missing_ok=True)
            raise
        own = number_of(draft)
        draft.rename(self.path(own, "snapshot"))
        files.sync_folder(self.folder)
        needed = manifest.needs
        for number, path in self._files():
            replaced = path.name.endswith((".snapshot", ".snapshot.tmp", ".evicted"))
            if replaced and number < own and number not in needed:
                path.unlink(missing_ok=True)
        return manifest

    def adopt(self, patience: float) -> None:
        """Finish what a host that was killed left behind. This waits for its forks while they write."""
        for _, draft in self._files():
            if draft.name.endswith(".evicted.tmp"):
                draft.unlink(missing_ok=True)
            elif draft.name.endswith(".snapshot.tmp"):
                with contextlib.suppress(Unreadable, FileNotFoundError):
                    _wait_for_writer(draft, patience)
                    self.commit(draft, verify=True)

    def snapshots(self) -> list[Path]:
        """Return the snapshots, newest first. Older ones stay for values that a restore could not load."""
        return [path for _, path in self._files() if path.suffix == ".snapshot"]

    def set_aside(self, path: Path) -> Path:
        """Keep a file that cannot be read from ever being replaced."""
        return path.rename(path.with_suffix(".unreadable"))

    def _files(self) -> list[tuple[int, Path]]:
        """Return each file with its number, newest first."""
        try:
            names = os.listdir(self.folder)
        except FileNotFoundError:
            return []
        paths = (self.folder / name for name in names if _NAME.fullmatch(name))
        return sorted(((number_of(path), path) for path in paths), reverse=True)


def number_of(path: Path) -> int:
    return int(path.name.lstrip(".").partition(".")[0])


def _wait_for_writer(draft: Path, patience: float) -> None:
    """Wait until a draft is unlocked, or has not grown for `patience` seconds."""
    with draft.open("rb") as file:
        last_size = -1
        give_up = 0.0
        while True:
            with contextlib.suppress(BlockingIOError):
                return fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            size = os.fstat(file.fileno()).st_size
            if size != last_size:
                last_size = size
                give_up = time.monotonic() + patience
            if time.monotonic() > give_up:
                return None
            time.sleep(0.01)
