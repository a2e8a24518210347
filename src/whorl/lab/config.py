"""One evaluation's configuration. docs/evaluation.md describes each key."""

import os
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from whorl.core.errors import UsageError
from whorl.core.messages import Thinking
from whorl.core.settings import Positive, Seconds, Settings, Words
from whorl.lab import tasks
from whorl.lab.tasks.task import Task
from whorl.lab.tomlfile import TomlFile

LIVE = ("global", "project")
"""What `agent.harness` can be besides a path."""

Dollars = Annotated[float, Meta(gt=0, le=1e9)]


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Model(Table, frozen=True):
    id: Words
    thinking: Thinking | None = None


class Agent(Table, frozen=True):
    command: Words | None = None
    """Another harness, in Whorl's place."""
    harness: Words | None = None
    """A ledger that each rollout starts with a copy of, or the user's: `global`, or with it `project`."""
    gates: tuple[Words, ...] = ()
    read: tuple[Words, ...] = ()
    """Paths that stay readable though they are inside something hidden, such as /tmp."""
    settings: dict[str, Any] = {}


class Limits(Table, frozen=True):
    """For one rollout, with all its sub-agents."""

    turns: Positive | None = 200
    tokens: Positive | None = None
    cost: Dollars | None = None
    seconds: Seconds = 3600


class Run(Table, frozen=True):
    repeats: Annotated[int, Meta(ge=1, le=10_000)] = 1
    parallel: Annotated[int, Meta(ge=1, le=1000)] = 4
    retries: Annotated[int, Meta(ge=0, le=100)] = 0
    checkpoints: bool = True
    grader_seconds: Seconds = 600
    keep_workspaces: bool = False
    isolate: bool = True


class Expenditure(Table, frozen=True):
    tokens: Positive | None = None
    cost: Dollars | None = None
    seconds: Seconds | None = None


class Config(Table, frozen=True):
    model: Model
    tasks: dict[str, Any]
    agent: Agent = Agent()
    limits: Limits = Limits()
    run: Run = Run()
    score_at: Expenditure = Expenditure()
    version: Annotated[int, Meta(ge=1, le=1)] = 1


class Study(Struct, frozen=True):
    """A configuration that has been checked, with its paths made absolute, and its tasks."""

    config: Config
    tasks: list[Task]
    path: Path

    def with_model(self, name: str) -> "Study":
        return replace(self, config=replace(self.config, model=replace(self.config.model, id=name)))

    def with_harness(self, given: str | None) -> "Study":
        return replace(self, config=replace(self.config, agent=replace(self.config.agent, harness=given)))

    def with_tasks(self, tasks: list[Task]) -> "Study":
        return replace(self, tasks=tasks)


def read(file: TomlFile) -> Config:
    """As it is written. The tables for learning are for the caller to read."""
    others = ("split", "evolve", "train")
    return file.convert({name: each for name, each in file.data.items() if name not in others}, Config)


def load(path: Path) -> Study:
    """Raises `UsageError`."""
    file, base = TomlFile(path := Path(os.path.abspath(path))), path.parent
    agent = (config := read(file)).agent
    settings = file.convert(agent.settings, Settings, "agent", "settings")
    if settings.sandbox == "off" and config.run.isolate:
        problem = "Without the sandbox the agent can read graders. To accept that, set run.isolate = false."
        raise file.error(problem, "agent", "settings", "sandbox")
    if agent.command and (agent.harness or agent.gates or agent.settings):
        raise file.error(
            "harness, gates and settings are Whorl's, and cannot go with a command.", "agent", "command"
        )

    def existing(given: str, *keys: str) -> str:
        if not os.path.exists(found := os.path.realpath(base / os.path.expanduser(given))):
            raise file.error(f"There is no {found}.", "agent", *keys)
        return found

    skills = (
        {"skills": [existing(each, "settings", "skills") for each in settings.skills]}
        if settings.skills
        else {}
    )
    agent = replace(
        agent,
        harness=agent.harness if agent.harness in (None, *LIVE) else existing(agent.harness or "", "harness"),
        read=tuple(existing(each, "read") for each in agent.read),
        settings=agent.settings | skills,
    )
    if not (found := tasks.load(file, config.tasks)):
        raise UsageError(f"{path}: there is no task.")
    if agent.command and any(each.needs_whorl for each in found):
        raise file.error("Only Whorl's kernel can reach this kind of task.", "agent", "command")
    return Study(replace(config, agent=agent), found, path)
