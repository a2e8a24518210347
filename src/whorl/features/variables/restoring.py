"""Restoring a snapshot, even one that kills the kernels that load it."""

import contextlib
import os
import tempfile
from collections import Counter
from pathlib import Path

from whorl.kernel.process import Kernel, expect
from whorl.kernel.saved import Manifest, Restored, Unreadable
from whorl.kernel.store import Kind, Store, number_of
from whorl.kernel.zygote import KernelError, StartOver

_LEND = "whorl.features.variables.in_kernel.restore:lend"
_RESTORE = "whorl.features.variables.in_kernel.restore:restore"
_EVICTED: Kind = "evicted"
_SNAPSHOT: Kind = "snapshot"
_MOST_ATTEMPTS = 12
_SLOWEST_BYTES_PER_SECOND = 200_000


class Restorer:
    """One restore, over as many kernels as it takes."""

    def __init__(self, store: Store, patience: float) -> None:
        self.remarks: list[str] = []
        """About files that could not be read."""
        self._store, self._patience = store, patience
        self._deaths: Counter[str] = Counter()
        self._skipped: dict[str, str] = {}

    def find(self) -> tuple[Manifest, list[Path]] | None:
        """The newest whole snapshot: its manifest, its file and then those that it needs. This blocks."""
        for path in self._store.snapshots():
            if manifest := self._check(path):
                needed = {
                    self._store.path(number, kind)
                    for each in manifest.variables
                    for number, kind in ((each.evicted, _EVICTED), (each.stranded, _SNAPSHOT))
                    if number
                }
                return manifest, [path, *(each for each in needed if each.exists() and self._check(each))]
        return None

    async def load(self, kernel: Kernel, manifest: Manifest, paths: list[Path], as_of: int) -> Restored:
        """Raises `StartOver` when it needs another kernel."""
        timeout = 12 * self._patience + sum(path.stat().st_size for path in paths) / _SLOWEST_BYTES_PER_SECOND
        for path in paths:
            with path.open("rb") as file:
                lent = {"number": number_of(path)}
                await kernel.invoke(_LEND, lent, 60, [file.fileno()])
        arguments = {"number": number_of(paths[0]), "skipped": self._skipped, "as_of": as_of}
        with tempfile.TemporaryFile(dir=self._store.folder) as progress:
            try:
                return expect(
                    await kernel.invoke(_RESTORE, arguments, timeout, [progress.fileno()]), Restored
                )
            except KernelError as error:
                name = os.pread(progress.fileno(), 4096, 0).decode("utf-8", "replace").partition("\n")[0]
                if self._deaths.total() == _MOST_ATTEMPTS:
                    raise
                self._blame(name, str(error), kernel, manifest)
                raise StartOver(str(error)) from None

    def _blame(self, name: str, reason: str, kernel: Kernel, manifest: Manifest) -> None:
        self._deaths[name] += 1
        # The first death may be a stray SIGKILL, which must cost nothing.
        if kernel.death is None or self._deaths[name] > 1:
            self._skipped[name] = reason
        if self._deaths.total() == _MOST_ATTEMPTS:
            self._skipped = {each.name: reason for each in manifest.variables} | self._skipped

    def _check(self, path: Path) -> Manifest | None:
        try:
            return self._store.read(path, verify=True)
        except Unreadable as error:
            with contextlib.suppress(OSError):
                path = self._store.set_aside(path)
            self.remarks.append(f"A file of saved variables {error}; it is kept as {path}.")
            return None
