"""What cells have changed around the namespace: the directory, the environment and the import path."""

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
    """The way that this kernel started."""

    def mark(self) -> None:
        self._cwd, self._env, self._path = os.getcwdb(), dict(os.environb), list(sys.path)
        self._applied: dict[bytes, tuple[bytes | None, tuple[bytes, ...]]] = {}
        self._seen = set(sys.modules)
        self.sources: dict[str, bytes] = {}
        module_state.watch()
        InteractiveShell.instance().ast_transformers.append(package_state.reader)

    def start_in(self, cwd: str) -> None:
        """For a fork that has become a sub-agent's kernel."""
        os.chdir(cwd)
        self._cwd = os.environb[b"PWD"] = self._env[b"PWD"] = os.getcwdb()

    def difference(self) -> Surroundings:
        now, env = dict(os.environb), {}
        for name in {name for name, _ in now.items() ^ self._env.items()} | self._applied.keys():
            value = now.get(name)
            # A restored change holds for the next caller too, even if this one happens to agree with it.
            if name in self._applied and self._applied[name][0] == value:
                env[name] = self._applied[name][1]
            elif value != self._env.get(name):
                env[name] = _change(self._env.get(name), value)
        entries = [entry for entry in sys.path if isinstance(entry, str)]
        first = next((index for index, entry in enumerate(entries) if entry in self._path), len(entries))
        front, back = (
            tuple(os.fsencode(entry) for entry in part if entry not in self._path)
            for part in (entries[:first], entries[first:])
        )
        return Surroundings(self._directory(), env, front, back, self._find_sources())

    def apply(self, changes: Surroundings) -> list[str]:
        """Returns remarks for the model."""
        for name, parts in changes.env.items():
            if not parts:
                os.environb.pop(name, None)
            elif (old := self._env.get(name)) or len(parts) == 1:
                os.environb[name] = (old or b"").join(parts)
            else:
                os.environb[name] = _SEPARATOR.join(filter(None, (p.strip(_SEPARATOR) for p in parts)))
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
    """Undo what importing a module again does to the directory and the environment, which are up to date."""
    cwd, env = os.getcwdb(), dict(os.environb)
    try:
        yield
    finally:
        os.environb.update(env)
        for name in os.environb.keys() - env.keys():
            del os.environb[name]
        with contextlib.suppress(OSError):
            os.chdir(cwd)


def _change(old: bytes | None, new: bytes | None) -> tuple[bytes, ...]:
    if new is None:
        return ()
    if old and _SEPARATOR + old + _SEPARATOR in _SEPARATOR + new + _SEPARATOR:  # a search path was extended
        start = (_SEPARATOR + new + _SEPARATOR).index(_SEPARATOR + old + _SEPARATOR)
        return new[:start], new[start + len(old) :]
    return (new,)


baseline = Baseline()
