"""Reading a task that has an `environment/`, and refusing those that cannot run here."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import yaml

from whorl.core import size_limits
from whorl.core.errors import UsageError
from whorl.core.text import decode, listed
from whorl.lab.guest.container import Engine
from whorl.lab.tasks import archives
from whorl.lab.tasks.containers.container_task import ContainerTask
from whorl.lab.tasks.containers.starting import COMPOSE_FILE, DOCKERFILE, Definition
from whorl.lab.tasks.containers.tables import Tables
from whorl.lab.tasks.task import Task, digest_of, outermost
from whorl.lab.tomlfile import TomlFile

_LARGEST_TEXT = 16 * size_limits.MIB
_CANARY_LINES = re.compile(r"(?i)\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t\r]*\n)+")
"""Marks at the top of an instruction, by which a benchmark is kept out of training data."""
_MOST_NAMED = 10


def needs_container(folder: Path) -> bool:
    """Tell whether a task's folder describes an environment of its own."""
    if any(path.name[0] != "." for path in folder.glob("environment/*")):
        return True
    toml = folder / "task.toml"
    table = TomlFile(toml).data.get("environment") if toml.exists() else None
    return isinstance(table, dict) and bool(table.get("docker_image"))


def read(folder: Path, root: Path) -> ContainerTask:
    """Load the task in `folder`, which is `root` or inside it."""
    tables = Tables()
    if (folder / "task.toml").exists():
        file = TomlFile(folder / "task.toml")
        tables = file.convert(file.data, Tables)
    try:
        prompt = "" if tables.steps else _instruction(folder)
        main_keys = _main_keys(folder / "environment" / COMPOSE_FILE)
        files = {
            name: list(archives.contents(folder / name, is_grader=name in ("tests", "solution")))
            for name in ("environment", "workspace", "tests", "solution")
        }
        packed = {name: archives.pack(members) for name, members in files.items()}
    except OSError as error:
        problem = f"{error.filename}: {error.strerror}"
        raise UsageError(f"The task {folder.name} cannot be read: {problem}.") from None
    definition = Definition(tables.environment, *packed["environment"], main_keys)
    unsupported = list(tables.unsupported(definition.has_compose))
    has_dockerfile = (folder / "environment" / DOCKERFILE).is_file()
    if not (has_dockerfile or definition.has_compose or tables.environment.docker_image):
        unsupported.append(f"an environment/ with no {DOCKERFILE}, {COMPOSE_FILE} or docker_image")
    secret = [source for name in ("tests", "solution") for _, source in files[name]]
    return ContainerTask(
        id=os.fsencode(folder.name).decode(errors="replace"),
        prompt=prompt,
        digest=digest_of(prompt, tables, definition.digest, packed["workspace"][1], packed["tests"][1]),
        hidden=(str(root), *sorted(map(str, outermost({folder.resolve(), *secret})))),
        gates=tables.agent.gates,
        seconds=tables.agent.timeout_sec,
        highest=tables.grade.range[1],
        needs_whorl=True,
        tables=tables,
        definition=definition,
        workspace=packed["workspace"][0] if files["workspace"] else None,
        tests=packed["tests"][0],
        solution=packed["solution"][0] if (folder / "solution" / "solve.sh").is_file() else None,
        unsupported=tuple(unsupported),
    )


def require_runnable(tasks: Sequence[Task]) -> None:
    """Raise `UsageError`, with their names, if any of the tasks needs a container that it cannot have."""
    contained = [task for task in tasks if isinstance(task, ContainerTask)]
    if refused := [task for task in contained if task.unsupported]:
        needs = _listed([f"{task.id} ({', '.join(task.unsupported)})" for task in refused])
        advice = "Leave them out with tasks.only, or run them under Harbor."
        raise UsageError(f"Whorl cannot give these tasks what they need: {needs}. {advice}")
    if not contained:
        return
    try:
        Engine.find(any(task.definition.has_compose for task in contained))
    except UsageError as error:
        names = _listed([task.id for task in contained])
        raise UsageError(
            f"These tasks have an environment of their own, which needs Docker or Podman: {names}. {error} "
            "To run a task on this machine instead, remove its environment/ and any docker_image."
        ) from None


def _listed(names: list[str]) -> str:
    return listed(names[:_MOST_NAMED], len(names))


def _instruction(folder: Path) -> str:
    prompt = _CANARY_LINES.sub("", decode(size_limits.read(folder / "instruction.md", _LARGEST_TEXT))).strip()
    if not prompt:
        raise UsageError(f"{folder / 'instruction.md'} is empty.")
    if not (folder / "tests" / "test.sh").is_file():
        raise UsageError(f"The task {folder} has no tests/test.sh.")
    return prompt


def _main_keys(path: Path) -> tuple[str, ...] | None:
    """Return the keys of the service `main` in a compose file, or None if there is no such file."""
    if not path.exists():
        return None
    try:
        found = yaml.load(decode(size_limits.read(path, _LARGEST_TEXT)), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UsageError(f"{path} is not YAML: {' '.join(str(error).split())}") from None
    for key in ("services", "main"):
        found = found.get(key) if isinstance(found, dict) else None
    return tuple(found) if isinstance(found, dict) else ()
