"""The `[train]` table. docs/learning/training.md describes each key."""

import random
from typing import Annotated

from msgspec import Meta

from whorl.lab.config import Study, Table
from whorl.lab.tasks.task import Task
from whorl.lab.tomlfile import TomlFile

_Count = Annotated[int, Meta(ge=1, le=100_000)]


class Options(Table, frozen=True):
    steps: _Count = 50
    tasks_per_step: Annotated[int, Meta(ge=1, le=1000)] = 2
    group: Annotated[int, Meta(ge=2, le=1000)] = 8
    """Rollouts of one task, which are compared with each other."""
    temperature: Annotated[float, Meta(gt=0, le=10)] = 1.0
    reply_tokens: _Count | None = None
    learning_rate: Annotated[float, Meta(gt=0, le=1)] = 1e-4
    rank: Annotated[int, Meta(ge=1, le=1024)] = 16
    layers: _Count | None = None
    """How many of the last layers get adapters."""
    seed: Annotated[int, Meta(ge=0, lt=1 << 32)] = 0


def read(study: Study) -> Options:
    file = TomlFile(study.path)
    if study.config.agent.command:
        raise file.error("Only Whorl's own rollouts can be trained on.", "agent", "command")
    if study.config.agent.attempts > 1:
        raise file.error("A rollout with several attempts cannot be trained on.", "agent", "attempts")
    for name in ("autoRefine", "fallbackModel"):
        if study.config.agent.settings.get(name):
            problem = "It makes calls that the model did not choose, so it cannot be on in training."
            raise file.error(problem, "agent", "settings", name)
    return file.convert(file.data.get("train", {}), Options, "train")


def schedule(tasks: list[Task], options: Options) -> list[Task]:
    """Return a task for each group, in shuffled rounds. More steps only make the list longer."""
    rng = random.Random(options.seed)
    length = options.steps * options.tasks_per_step
    order: list[Task] = []
    while len(order) < length:
        order += rng.sample(tasks, len(tasks))
    return order[:length]
