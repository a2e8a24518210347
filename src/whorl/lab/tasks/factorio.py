"""Factorio: tasks of factorio-learning-environment, on one game server."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from whorl.core.settings import Seconds, Words
from whorl.lab.environments.game import installed
from whorl.lab.tasks.hosted import GameOptions, describe_game
from whorl.lab.tasks.task import Task


class Options(GameOptions, frozen=True, kw_only=True):
    ids: tuple[Words, ...]
    address: Words
    port: Annotated[int, Meta(ge=1, le=65535)]
    action_seconds: Seconds = 600
    """A program may run for two minutes, and then the factory is measured."""


def load(options: Options, base: Path) -> list[Task]:
    installed("fle", "factorio")
    tasks: list[Task] = []
    for id in options.ids:
        recipe = options.recipe("factorio", task=id, address=options.address, port=options.port)
        task = options.task(id, recipe, describe_game(recipe, id))
        tasks.append(replace(task, server=f"{options.address}:{options.port}"))
    return tasks
