"""Saving what cells have changed around the namespace: the directory, environment and import path."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell

from whorl.kernel.inside.values import module_state, package_state
from whorl.kernel.inside.values.reimporting import source_of
from whorl.kernel.saved import Surroundings

_SEPARATOR = os.pathsep.encode()


class Baseline:
    """The directory, environment and import path with which this kernel started."""

    def mark(self) -> None:
        """Take the present state as the baseline, and begin to watch what cells import and assign."""
        self._cwd = os.getcwdb()
        self._env = dict(os.environb)
        self._path = list(sys.path)
        self._applied: dict[bytes, tuple[bytes | None, tuple[bytes, ...]]] = {}
        """For each variable that `apply` set: the value that it got, and the saved parts that gave it."""
        self._seen = set(sys.modules)
        self.sources: dict[str, bytes] = {}
        module_state.watch()
        InteractiveShell.instance().ast_transformers.append(package_state.recorder)

    def start_in(self, cwd: str) -> None:
        """Move the baseline to another directory, for a fork that has become a sub-agent's kernel."""
        os.chdir(cwd)
        self._cwd = os.environb[b"PWD"] = self._env[b"PWD"] = os.getcwdb()

    def difference(self) -> Surroundings:
        """Return what has changed since the baseline."""
        entries = [entry for entry in sys.path if isinstance(entry, str)]
        first = next((index for index, entry in enumerate(entries) if entry in self._path), len(entries))
        front = tuple(map(os.fsencode, entries[:first]))
        back = tuple(os.fsencode(entry) for entry in entries[first:] if entry not in self._path)
        return Surroundings(self._directory(), self._changed_env(), front, back, self._find_sources())

    def _changed_env(self) -> dict[bytes, tuple[bytes, ...]]:
        now = dict(os.environb)
        changed = {}
        for name in {name for name, _ in now.items() ^ self._env.items()} | self._applied.keys():
            value = now.get(name)
            # A restored change holds for the next caller too, even if this one happens to agree with it.
            if name in self._applied and self._applied[name][0] == value:
                changed[name] = self._applied[name][1]
            elif value != self._env.get(name):
                changed[name] = _parts(self._env.get(name), value)
        return changed

    def apply(self, changes: Surroundings) -> list[str]:
        """Make saved changes again, and return remarks for the model."""
        for name, parts in changes.env.items():
            old = self._env.get(name, b"")
            if not parts:
                os.environb.pop(name, None)
            elif old or len(parts) == 1:
                os.environb[name] = old.join(parts)
            else:
                stripped = (part.strip(_SEPARATOR) for part in parts)
                os.environb[name] = _SEPARATOR.join(filter(None, stripped))
            self._applied[name] = os.environb.get(name), parts
        self.sources = {name: os.path.join(self._cwd, source) for name, source in changes.sources.items()}
        sys.path[:0] = map(os.fsdecode, changes.path_front)
        sys.path += map(os.fsdecode, changes.path_back)
        shown = changes.cwd.decode("utf-8", "replace")
        try:
            os.chdir(changes.cwd)
        except OSError as error:
            return [f"The directory {shown} cannot be entered ({error.strerror}), so this is the session's."]
        return [f"The working directory is {shown} again."] if changes.cwd != b"." else []

    def _find_sources(self) -> dict[str, bytes]:
        for name in set(sys.modules) - self._seen:
            if source := source_of(name, self._path):
                self.sources[name] = source
            else:
                self.sources.pop(name, None)
                self._seen.add(name)
        return {name: self._relative(source) for name, source in self.sources.items() if name.isprintable()}

    def _directory(self) -> bytes:
        try:
            return self._relative(os.getcwdb())
        except OSError:
            return b"."

    def _relative(self, absolute: bytes) -> bytes:
        if absolute == self._cwd:
            return b"."
        path, start = Path(os.fsdecode(absolute)), Path(os.fsdecode(self._cwd))
        return os.fsencode(path.relative_to(start) if path.is_relative_to(start) else path)


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """Undo whatever the block does to the directory and the environment, as importing a module may."""
    cwd, env = os.getcwdb(), dict(os.environb)
    try:
        yield
    finally:
        os.environb.update(env)
        for name in os.environb.keys() - env.keys():
            del os.environb[name]
        with contextlib.suppress(OSError):
            os.chdir(cwd)


def _parts(old: bytes | None, new: bytes | None) -> tuple[bytes, ...]:
    """Describe a variable's new value in the form that `Surroundings.env` has."""
    if new is None:
        return ()
    if old:
        start = (_SEPARATOR + new + _SEPARATOR).find(_SEPARATOR + old + _SEPARATOR)
        if start >= 0:  # a search path was extended
            return new[:start], new[start + len(old) :]
    return (new,)


baseline = Baseline()
