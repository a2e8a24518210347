"""MazeBench: a task for each room to start in."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from whorl.lab.environments.game import installed
from whorl.lab.tasks.hosted import GameOptions, describe_game
from whorl.lab.tasks.task import Task


class Options(GameOptions, frozen=True):
    levels: tuple[Annotated[str, Meta(pattern="^[A-Z]x[A-Z]$")], ...] = ("HxI",)
    observation: Literal["ascii", "json"] = "ascii"
    view: Literal["top", "top-diagonal", "diagonal", "side-diagonal", "side"] = "top-diagonal"
    hide_names: bool = False


def load(options: Options, base: Path) -> list[Task]:
    installed("mazebench_cli", "maze")
    settings = {name: getattr(options, name) for name in ("observation", "view", "hide_names")}
    recipes = [(level, options.recipe("maze", level=level, **settings)) for level in options.levels]
    return [
        options.task(level, recipe, describe_game(recipe, f"The room {level}")) for level, recipe in recipes
    ]
