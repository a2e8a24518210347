"""A Gymnasium environment: a task for each seed."""

import importlib.util
import math
import os
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from whorl.core.settings import Words
from whorl.lab.environments.game import installed
from whorl.lab.tasks.hosted import GameOptions, describe_game, files_of
from whorl.lab.tasks.task import Task


class Options(GameOptions, frozen=True):
    id: Words
    seeds: Annotated[tuple[Annotated[int, Meta(ge=0)], ...], Meta(min_length=1)] = (0,)
    arguments: dict[str, Any] = {}
    path: str | None = None
    """A module or package of the user's that registers the environment."""
    info: tuple[str, ...] = ()
    idle: Any = None
    returns: tuple[float, float] | None = None
    """The total rewards that score 0 and 1."""

    def __post_init__(self) -> None:
        if self.returns and not -math.inf < self.returns[0] < self.returns[1] < math.inf:
            raise ValueError("returns must be [worst, best], with the lower first")


def load(options: Options, base: Path) -> list[Task]:
    installed("gymnasium", "gym")
    module = None
    files = {}
    paths = []
    if options.path:
        path = (base / os.path.expanduser(options.path)).resolve(strict=True)
        module = path.stem
        files = files_of(path, path.name)
        paths.append(path)
        if path.is_file():
            paths.append(Path(importlib.util.cache_from_source(path)).parent)
    settings = {name: getattr(options, name) for name in ("id", "arguments", "info", "idle", "returns")}
    recipes = [options.recipe("gym", files, module=module, seed=seed, **settings) for seed in options.seeds]
    about = describe_game(recipes[0], options.id)
    return [options.task(f"seed-{recipe.settings['seed']}", recipe, about, paths) for recipe in recipes]
