"""Factorio: tasks of factorio-learning-environment, on one game server."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from whorl.core.settings import Seconds, Words
from whorl.lab.environments.game import installed
from whorl.lab.tasks.hosted import Common, examine
from whorl.lab.tasks.task import Task


class Options(Common, frozen=True, kw_only=True):
    ids: tuple[Words, ...]
    address: Words
    port: Annotated[int, Meta(ge=1, le=65535)]
    action_seconds: Seconds = 600
    """A program may run for two minutes, and then the factory is measured."""


def load(options: Options, base: Path) -> list[Task]:
    installed("fle", "factorio")
    server = f"{options.address}:{options.port}"
    recipes = [
        (id, options.recipe("factorio", task=id, address=options.address, port=options.port))
        for id in options.ids
    ]
    return [options.task(id, each, examine(each, id)).at(server) for id, each in recipes]
