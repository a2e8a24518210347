"""Features that other packages offer, by the entry point `whorl.features`."""

import functools
import importlib
import inspect
import os
import sys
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


def added_to(own: Sequence[type[Feature]]) -> tuple[Features, tuple[str, ...]]:
    """All the features, and why any plugin is not among them. This blocks."""
    folders = tuple((each, os.stat(each).st_mtime_ns) for each in sys.path if each and os.path.isdir(each))
    return _load(cast(Any, tuple(own)), folders)


def describer() -> Describer:
    """Return a describer for logs that are not loaded, which knows every feature and plugin. This blocks."""
    features, _ = added_to(FEATURES)
    return Describer(features)


@functools.lru_cache(maxsize=4)
def _load(own: Features, folders: tuple[tuple[str, int], ...]) -> tuple[Features, tuple[str, ...]]:
    """Load the plugins. `folders` is the cache's key: a folder's time changes when a package is installed."""
    importlib.invalidate_caches()
    found, problems = list[type[Feature]](), []
    for point in sorted(metadata.entry_points(group=GROUP), key=lambda each: each.name):
        try:
            if not (isinstance(plugin := point.load(), type) and issubclass(plugin, Feature)):
                raise TypeError(f"{point.value} is not a subclass of whorl.Feature")
            _check(plugin)
            if taken := _names([plugin]) & _names([*own, *found]):
                raise ValueError(f"there is already a command {', '.join(sorted(taken))}")
            found.append(plugin)
        except (Exception, SystemExit) as error:
            problems.append(f"The plugin {point.name} was not loaded: {type(error).__name__}: {error}")
    # The last of Whorl's own measures the request as it will be sent.
    return (*own[:-1], *found, *own[-1:]), tuple(problems)


def _check(plugin: type[Feature]) -> None:
    if not all(isinstance(each, type) and issubclass(each, Fold) for each in plugin.folds):
        raise TypeError("its `folds` must be subclasses of Fold")
    for each in declared_by(cast(type, plugin)):
        if not inspect.iscoroutinefunction(inspect.unwrap(each.function)):
            raise TypeError(f"its command {each.name} must be an `async def`")


def _names(features: Sequence[type[Feature]]) -> set[str]:
    commands = [each for feature in features for each in declared_by(cast(type, feature))]
    return {each.name for each in commands} | {f"/{each.slash}" for each in commands if each.slash}
