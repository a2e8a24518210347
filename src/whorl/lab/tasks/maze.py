"""MazeBench: a task for each room to start in."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from whorl.lab.environments.game import installed
from whorl.lab.tasks.hosted import Common, examine
from whorl.lab.tasks.task import Task


class Options(Common, frozen=True):
    levels: tuple[Annotated[str, Meta(pattern="^[A-Z]x[A-Z]$")], ...] = ("HxI",)
    observation: Literal["ascii", "json"] = "ascii"
    view: Literal["top", "top-diagonal", "diagonal", "side-diagonal", "side"] = "top-diagonal"
    hide_names: bool = False


def load(options: Options, base: Path) -> list[Task]:
    installed("mazebench_cli", "maze")
    looks = {name: getattr(options, name) for name in ("observation", "view", "hide_names")}
    recipes = [(level, options.recipe("maze", level=level, **looks)) for level in options.levels]
    return [options.task(level, each, examine(each, f"The room {level}")) for level, each in recipes]
