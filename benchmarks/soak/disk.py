"""A file system of the run's own, which it can fill. That takes a mount namespace."""

import contextlib
import errno
import itertools
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

_INSIDE = "SOAK_HAS_ITS_NAMESPACE"
_ROOMY = "size=8g,nr_inodes=1m"


def enter_namespace() -> None:
    """Start this command again, in one."""
    if _INSIDE not in os.environ:
        command = ["unshare", "--map-root-user", "--mount", sys.executable, *sys.orig_argv[1:]]
        os.execvpe(command[0], command, os.environ | {_INSIDE: "1"})


class Disk:
    def __init__(self, path: Path) -> None:
        self.path, self.is_full = path, False
        path.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", _ROOMY, "soak", path], check=True)

    def close(self) -> None:
        subprocess.run(["umount", "--lazy", self.path], check=True)

    @property
    def used(self) -> int:
        return shutil.disk_usage(self.path).used

    @contextlib.contextmanager
    def full(self, of_names: bool) -> Iterator[Callable[[], None]]:
        """Gives a function that takes whatever has been freed since.

        A full tmpfs still takes new folders and empty files, which most disks do not. With `of_names`, it
        is out of inodes too.
        """
        (ballast := self.path / "ballast").mkdir()
        names, found = itertools.count(), os.statvfs(self.path)

        def fill() -> None:
            with _until_no_room():
                while True:
                    bulk.write(bytes(1 << 20))
            with _until_no_room():
                while of_names:
                    (ballast / str(next(names))).touch()

        self.is_full = True
        try:
            with (ballast / "bulk").open("wb", buffering=0) as bulk:
                self._resize(f"size={self.used + (32 << 20)},nr_inodes={found.f_files - found.f_ffree + 500}")
                fill()
                yield fill
        finally:
            shutil.rmtree(ballast)
            self._resize(_ROOMY)
            self.is_full = False

    def _resize(self, options: str) -> None:
        # Without the options that it has now, whose user ids are those outside the namespace.
        words = ["mount", "--options-mode", "ignore", "-o", f"remount,{options}", str(self.path)]
        subprocess.run(words, check=True)


@contextlib.contextmanager
def _until_no_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
