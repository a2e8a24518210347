"""Restoring a snapshot, even one that kills the kernels that load it."""

import contextlib
import os
import tempfile
from collections import Counter
from pathlib import Path

from whorl.features.variables import states
from whorl.features.variables.states import State, VariablesTaken
from whorl.kernel.process import Kernel, expect
from whorl.kernel.saved import Manifest, Restored, Unreadable
from whorl.kernel.store import Store, number_of
from whorl.kernel.zygote import KernelError, StartOver

_LEND = "whorl.features.variables.in_kernel.restore:lend"
_RESTORE = "whorl.features.variables.in_kernel.restore:restore"
_MOST_ATTEMPTS = 12
_SLOWEST_BYTES_PER_SECOND = 200_000


class Restorer:
    """One restore, over as many kernels as it takes."""

    def __init__(self, store: Store, patience: float) -> None:
        self.remarks: list[str] = []
        """About files that could not be read."""
        self._store = store
        self._patience = patience
        self._deaths: Counter[str] = Counter()
        self._skipped: dict[str, str] = {}

    def find(self, taken: VariablesTaken) -> tuple[State, Manifest, list[Path]] | None:
        """Return the newest whole state, its manifest, and its file with those that it needs. This blocks."""
        paths = self._store.paths()
        for state in states.newest_first(self._store, taken):
            manifest = self._check(paths[state.number]) if state.number in paths else None
            if manifest:
                others = self._store.needs(state.number, paths) - {state.number}
                whole = {number for number in others & paths.keys() if self._check(paths[number])}
                if whole.issuperset(manifest.packs):
                    return state, manifest, [paths[number] for number in (state.number, *whole)]
        return None

    async def load(self, kernel: Kernel, manifest: Manifest, paths: list[Path], as_of: int) -> Restored:
        """Load a snapshot into a kernel. Raises `StartOver` when it needs another kernel."""
        timeout = 12 * self._patience + sum(path.stat().st_size for path in paths) / _SLOWEST_BYTES_PER_SECOND
        for path in paths:
            with path.open("rb") as file:
                await kernel.invoke(_LEND, {"number": number_of(path)}, 60, [file.fileno()])
        arguments = {"number": number_of(paths[0]), "skipped": self._skipped, "as_of": as_of}
        with tempfile.TemporaryFile(dir=self._store.folder) as progress:
            try:
                answer = await kernel.invoke(_RESTORE, arguments, timeout, [progress.fileno()])
                return expect(answer, Restored)
            except KernelError as error:
                name = os.pread(progress.fileno(), 4096, 0).decode("utf-8", "replace").partition("\n")[0]
                if self._deaths.total() == _MOST_ATTEMPTS:
                    raise
                self._blame(name, str(error), kernel, manifest)
                raise StartOver(str(error)) from None

    def _blame(self, name: str, reason: str, kernel: Kernel, manifest: Manifest) -> None:
        """Count a failed load against a variable, and skip the variable from now on if it is the cause."""
        self._deaths[name] += 1
        # The first death may be a stray SIGKILL, which must cost nothing.
        if kernel.death is None or self._deaths[name] > 1:
            self._skipped[name] = reason
        if self._deaths.total() == _MOST_ATTEMPTS:
            self._skipped = {variable.name: reason for variable in manifest.variables} | self._skipped

    def _check(self, path: Path) -> Manifest | None:
        if not path.exists():  # it has just been set aside
            return None
        try:
            return self._store.read(path, verify=True)
        except Unreadable as error:
            with contextlib.suppress(OSError):
                path = self._store.set_aside(path)
            self.remarks.append(f"A file of saved variables {error}; it is kept as {path}.")
            return None
