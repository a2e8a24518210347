"""Controlling the imports that loading makes: where the user's modules are found, and which must not run."""

import contextlib
import importlib
import importlib.util
import os
import sys
import threading
import types
from collections.abc import Collection, Iterator, Mapping
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from typing import Any

from whorl.kernel.inside import origins
from whorl.kernel.inside.trials import effects, trial
from whorl.kernel.inside.values.salvage import Unloadable


def source_of(name: str, usual: Collection[str]) -> bytes | None:
    """Return the file of a loaded top-level module, unless it is installed or in a `usual` folder."""
    module = sys.modules.get(name)
    spec = vars(module).get("__spec__") if "." not in name and type(module) is types.ModuleType else None
    if not (isinstance(spec, ModuleSpec) and type(spec.loader) is SourceFileLoader and spec.origin):
        return None
    path = Path(spec.origin)
    folder = path.parent.parent if path.stem == "__init__" else path.parent
    if spec.name != name or str(folder) in usual or "site-packages" in path.parts:
        return None
    return os.fsencode(path)


class SourceFinder:
    """An import hook that finds the user's modules in the files that they came from."""

    def __init__(self, sources: Mapping[str, bytes]) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        source = os.fsdecode(self._sources.get(name, b""))
        return importlib.util.spec_from_file_location(name, source) if os.path.isfile(source) else None


class ImportFilter:
    """An import hook that keeps one load from importing what its trials have not passed."""

    def __init__(self) -> None:
        self.banned: dict[str, str] = {}
        """What each module with an effect would do."""
        self._tried: set[str] = set()
        self._only_installed = False
        self._thread = threading.get_ident()

    def import_installed(self, names: list[str]) -> None:
        """Import modules for good, outside any trial. They cannot import the user's modules."""
        self._tried.update(names)
        self._only_installed = True
        try:
            for name in names:
                with contextlib.suppress(Exception, SystemExit):
                    importlib.import_module(name)
        finally:
            self._only_installed = False

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if threading.get_ident() != self._thread:
            return None
        if name in self.banned:
            self._refuse(name)
        if not (self._only_installed or effects.in_trial):
            return None
        spec = self._find_elsewhere(name, path, target)
        if spec is None or spec.loader is None:
            return spec
        if spec.origin and origins.is_users_file(spec.origin):
            if self._only_installed:
                raise ImportError(f"{name} cannot be imported before it has been tried", name=name)
        elif effects.in_trial and self._is_new_package(name):
            trial.end(trial.Needs([name]))
        return spec

    def _is_new_package(self, name: str) -> bool:
        return name not in self._tried and name.partition(".")[0] not in sys.stdlib_module_names

    def _refuse(self, name: str) -> None:
        effect = trial.effect_here(self.banned[name])
        if effects.in_trial and effect.modules:  # the importer might catch the error, and end up different
            trial.end(effect)
        raise Unloadable(f"importing {name} again would {effect.action}")

    def _find_elsewhere(self, name: str, path: Any, target: Any) -> ModuleSpec | None:
        for finder in sys.meta_path:
            if type(finder) is ImportFilter or not hasattr(finder, "find_spec"):
                continue
            if spec := finder.find_spec(name, path, target):
                return spec
        return None


@contextlib.contextmanager
def finder_first(finder: SourceFinder | ImportFilter) -> Iterator[None]:
    """Put a finder in front of all others, for the length of the block."""
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(finder)
