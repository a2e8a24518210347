"""One evaluation's configuration. docs/evaluation/evaluation.md describes each key."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from whorl.core.errors import UsageError, suggest
from whorl.core.messages import Thinking
from whorl.core.settings import MOST_ATTEMPTS, Positive, Seconds, Settings, Words
from whorl.lab import tasks
from whorl.lab.tasks.task import Task
from whorl.lab.tomlfile import TomlFile

LIVE = ("global", "project")
"""The values of `agent.harness` that stand for the user's own harness, and not for a path."""

_USUAL_SECONDS = 3600

Dollars = Annotated[float, Meta(gt=0, le=1e9)]


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    """A table of the file, in which an unknown key is an error."""


class Model(Table, frozen=True):
    id: Words
    thinking: Thinking | None = None


class Agent(Table, frozen=True):
    command: Words | None = None
    """The shell command of another harness, to run in Whorl's place."""
    harness: Words | None = None
    """A ledger that each rollout starts with a copy of, or the user's: `global`, or with it `project`."""
    gates: tuple[Words, ...] = ()
    attempts: Annotated[int, Meta(ge=1, le=MOST_ATTEMPTS)] = 1
    """How many ways each rollout tries its task at once. The gates choose the one that is graded."""
    read: tuple[Words, ...] = ()
    """Paths that stay readable though they are inside something hidden, such as /tmp."""
    settings: dict[str, Any] = {}


class Limits(Table, frozen=True):
    """The most that one rollout may spend, with all its sub-agents and attempts."""

    turns: Positive | None = 200
    tokens: Positive | None = None
    cost: Dollars | None = None
    seconds: Seconds | None = _USUAL_SECONDS
    """None if the file gives none and some task has its own."""
    tokens_by_task: dict[str, Positive] = {}
    """For the tasks that it names, this takes the place of `tokens`."""

    def tokens_for(self, task: Task) -> int | None:
        return self.tokens_by_task.get(task.id, self.tokens)

    def seconds_for(self, task: Task) -> float:
        return min(filter(None, (self.seconds, task.seconds)), default=_USUAL_SECONDS)


class Run(Table, frozen=True):
    repeats: Annotated[int, Meta(ge=1, le=10_000)] = 1
    parallel: Annotated[int, Meta(ge=1, le=1000)] = 4
    retries: Annotated[int, Meta(ge=0, le=100)] = 0
    checkpoints: bool = True
    grader_seconds: Seconds = 600
    keep_workspaces: bool = False
    isolate: bool = True
    margin: Annotated[float, Meta(ge=0.001, le=0.5)] = 0.1
    """The loss of score that still counts as being as good."""


class ScoreAt(Table, frozen=True):
    """The amounts of spending at which the summary gives the score."""

    tokens: Positive | None = None
    cost: Dollars | None = None
    seconds: Seconds | None = None


class Config(Table, frozen=True):
    model: Model
    tasks: dict[str, Any]
    agent: Agent = Agent()
    limits: Limits = Limits()
    run: Run = Run()
    score_at: ScoreAt = ScoreAt()
    version: Annotated[int, Meta(ge=1, le=1)] = 1


class Study(Struct, frozen=True):
    """A configuration that has been checked, with its paths made absolute, and its tasks."""

    config: Config
    tasks: list[Task]
    path: Path

    def with_model(self, name: str) -> "Study":
        return self.with_tables(model=replace(self.config.model, id=name))

    def with_harness(self, given: str | None) -> "Study":
        return self.with_tables(agent=replace(self.config.agent, harness=given))

    def with_tables(self, **tables: Table) -> "Study":
        return replace(self, config=replace(self.config, **tables))

    def with_tasks(self, tasks: list[Task]) -> "Study":
        return replace(self, tasks=tasks)


def read(file: TomlFile) -> Config:
    """Return the configuration as it is written, without the tables that other commands read."""
    others = ("split", "evolve", "train")
    return file.convert({name: table for name, table in file.data.items() if name not in others}, Config)


def load(
    path: Path, drawn: Collection[str] = (), attempts: int | None = None, has_agent: bool = True
) -> Study:
    """Read and check a configuration, and load its tasks. Raises `UsageError`.

    A sample keeps the tasks that were `drawn` for an earlier run. `attempts` replaces the file's.
    The file needs to name a model only if it `has_agent` to run.
    """
    file = TomlFile(Path(os.path.abspath(path)))
    if not has_agent:
        file.data.setdefault("model", {"id": "none"})
    config = read(file)
    agent = replace(config.agent, attempts=attempts or config.agent.attempts)
    settings = file.convert(agent.settings, Settings, "agent", "settings")
    if settings.sandbox == "off" and config.run.isolate:
        problem = "Without the sandbox the agent can read graders. To accept that, set run.isolate = false."
        raise file.error(problem, "agent", "settings", "sandbox")
    if agent.command and (agent.harness or agent.gates or agent.attempts > 1 or agent.settings):
        problem = "harness, gates, attempts and settings are Whorl's, and cannot go with a command."
        raise file.error(problem, "agent", "command")

    def existing(given: str, *keys: str) -> str:
        real = os.path.realpath(file.path.parent / os.path.expanduser(given))
        if not os.path.exists(real):
            raise file.error(f"There is no {real}.", "agent", *keys)
        return real

    if skills := [existing(folder, "settings", "skills") for folder in settings.skills]:
        agent = replace(agent, settings=agent.settings | {"skills": skills})
    if agent.harness and agent.harness not in LIVE:
        agent = replace(agent, harness=existing(agent.harness, "harness"))
    agent = replace(agent, read=tuple(existing(given, "read") for given in agent.read))
    loaded = tasks.load(file, config.tasks, drawn=drawn)
    if not loaded:
        raise UsageError(f"{file.path}: there is no task.")
    if agent.command and any(task.needs_whorl for task in loaded):
        raise file.error("Only Whorl's kernel can reach this kind of task.", "agent", "command")
    if agent.attempts > 1 and any(task.needs_whorl for task in loaded):
        problem = "An environment cannot be copied, so attempts would disturb one another. Use run.repeats."
        raise file.error(problem, "agent", "attempts")
    ids = [task.id for task in loaded]
    for missing in sorted(config.limits.tokens_by_task.keys() - ids):
        problem = f"The evaluation has no task {missing!r}.{suggest(missing, ids)}"
        raise file.error(problem, "limits", "tokens_by_task")
    if "seconds" not in file.data.get("limits", {}) and any(task.seconds for task in loaded):
        config = replace(config, limits=replace(config.limits, seconds=None))
    return Study(replace(config, agent=agent), loaded, file.path)
