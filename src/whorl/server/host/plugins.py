"""Features that other packages offer, by the entry point `whorl.features`."""

import functools
import importlib
import inspect
import os
import sys
import threading
from collections.abc import Sequence
from importlib import metadata
from typing import Any, cast

from whorl.agent.commands import declared_by
from whorl.agent.describing import Describer
from whorl.agent.feature import Feature
from whorl.core.log.fold import Fold
from whorl.server.host.feature_list import FEATURES

GROUP = "whorl.features"

Features = tuple[type[Feature], ...]

_loading = threading.RLock()


def added_to(built_in: Sequence[type[Feature]]) -> tuple[Features, tuple[str, ...]]:
    """Return the built-in features and the plugins, and why any plugin was left out. This blocks."""
    folders = tuple((path, os.stat(path).st_mtime_ns) for path in sys.path if os.path.isdir(path))
    with _loading:  # two threads in `importlib.invalidate_caches` at once can raise a KeyError
        return _load(cast(Any, tuple(built_in)), folders)


def describer() -> Describer:
    """Return a describer for logs that are not loaded, which knows every feature and plugin. This blocks."""
    features, _ = added_to(FEATURES)
    return Describer(features)


@functools.lru_cache(maxsize=4)
def _load(built_in: Features, folders: tuple[tuple[str, int], ...]) -> tuple[Features, tuple[str, ...]]:
    """Load the plugins. `folders` is the cache's key: a folder's time changes when a package is installed."""
    importlib.invalidate_caches()
    found: list[type[Feature]] = []
    problems = []
    for point in sorted(metadata.entry_points(group=GROUP), key=lambda point: point.name):
        try:
            plugin = point.load()
            if not (isinstance(plugin, type) and issubclass(plugin, Feature)):
                raise TypeError(f"{point.value} is not a subclass of whorl.Feature")
            _check(plugin)
            if taken := _names([plugin]) & _names([*built_in, *found]):
                raise ValueError(f"there is already a command {', '.join(sorted(taken))}")
            found.append(plugin)
        except (Exception, SystemExit) as error:
            problems.append(f"The plugin {point.name} was not loaded: {type(error).__name__}: {error}")
    # The last of Whorl's own measures the request as it will be sent.
    return (*built_in[:-1], *found, *built_in[-1:]), tuple(problems)


def _check(plugin: type[Feature]) -> None:
    if not all(isinstance(fold, type) and issubclass(fold, Fold) for fold in plugin.folds):
        raise TypeError("its `folds` must be subclasses of Fold")
    for command in declared_by(cast(type, plugin)):
        if not inspect.iscoroutinefunction(inspect.unwrap(command.function)):
            raise TypeError(f"its command {command.name} must be an `async def`")


def _names(features: Sequence[type[Feature]]) -> set[str]:
    commands = [command for feature in features for command in declared_by(cast(type, feature))]
    slashes = {f"/{command.slash}" for command in commands if command.slash}
    return slashes | {command.name for command in commands}
