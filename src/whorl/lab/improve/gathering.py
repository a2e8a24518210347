"""Gathering a project's tasks, and fixing the order in which they are run."""

import json
from collections import defaultdict
from pathlib import Path

from msgspec import Struct

from whorl.core import files, jsonfile
from whorl.core.errors import UsageError
from whorl.core.text import encodable
from whorl.lab import config
from whorl.lab.capture.collection import DEFAULT_FOLDER, capture_new_runs
from whorl.lab.config import Study
from whorl.lab.mine import mining
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.rollouts.progress import say
from whorl.lab.rollouts.runner import Lab
from whorl.lab.tasks.task import Task, digest_of

_CONFIG = """\
# `whorl improve` writes this file on each run. To change it, copy it and pass the copy as --eval.
[model]
id = {model}
[tasks]
kind = "folders"
path = {tasks}
[limits]
turns = 50
seconds = 1800
[run]
checkpoints = false
[split]
train = 0.3
validation = 0.0
"""


class Order(Struct, frozen=True):
    """order.json: the digest of each task by its name, in the order in which the tasks are run."""

    tasks: dict[str, str] = {}
    generation: int = 1
    """It goes up when a task has changed or gone, since the rollouts so far were of other tasks."""
    version: int = 1


async def project_study(lab: Lab, project: Path, test: str | None, model: str, out: Path) -> Study:
    """Add the project's new gated runs and commits to its tasks, and return a study of them all."""
    tasks = project / DEFAULT_FOLDER
    await capture_new_runs(lab.host.home, project, tasks, lab.host.home.sessions)
    try:
        await mining.mine(lab, project, test or mining.evident_command(project), tasks)
        problem = "`whorl eval mine` says why each commit was passed over."
    except UsageError as error:
        problem = str(error)
        say(f"No commit was made into a task. {problem}")
    if not any(tasks.glob("*/instruction.md")):
        raise UsageError(f"{project} has no gated run or commit that can be a task. {problem}")
    if encodable(str(tasks)) != str(tasks):
        raise UsageError(f"The path {encodable(str(tasks))} is not text, so no configuration can name it.")
    text = _CONFIG.format(model=_quoted(model), tasks=_quoted(str(tasks)))
    files.replace(out / "eval.toml", text.encode(), 0o644)
    return config.load(out / "eval.toml")


def order_of(tasks: list[Task], out: Path) -> Order:
    """Return the order of earlier runs, followed by the new tasks, newest first. It is saved in `out`.

    A test that may stop early is valid only if looking at results cannot change what came before.
    """
    path = out / "order.json"
    earlier = jsonfile.convert(jsonfile.read_object(path), Order, str(path))
    newest_first = sorted(
        tasks, key=lambda task: (-task.captured.time if task.captured else 0, digest_of(task.id))
    )
    digests = {task.id: task.digest for task in newest_first}
    kept = {name: digests[name] for name in earlier.tasks if name in digests}
    order = Order(kept | digests, earlier.generation + (kept != earlier.tasks))
    ResultsFolder(out).save(path.name, order)
    return order


def in_clusters(tasks: list[Task], order: Order) -> list[list[Task]]:
    """Return the tasks in order, with related ones together."""
    by_name = {task.id: task for task in tasks}
    clusters = defaultdict[str, list[Task]](list)
    for task in (by_name[name] for name in order.tasks if name in by_name):
        clusters[task.cluster or task.digest].append(task)
    return list(clusters.values())


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
