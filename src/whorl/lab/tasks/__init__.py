"""The kinds of task. Each is a module with `Options`, for its `[tasks]` table, and `load(options, base)`."""

import importlib
import random
from collections import Counter
from collections.abc import Collection
from typing import Annotated, Any

from msgspec import Meta, Struct

from whorl.core.errors import UsageError, suggest
from whorl.lab.tasks import related
from whorl.lab.tasks.containers import loading as containers
from whorl.lab.tasks.task import Task
from whorl.lab.tomlfile import TomlFile

KINDS = {
    "arc": "arc",
    "factorio": "factorio",
    "gymnasium": "gym",
    "mazebench": "maze",
    "folders": "folders",
    "qa": "answers",
    "oolong": "oolong",
    "oolong-pairs": "pairs",
    "longbench-v2": "longbench",
    "obliq": "obliq",
    "labelled": "generator",
    "swe-bench": "swebench",
}
"""The module of each kind. These are imported only when they are used."""


class _Choice(Struct):
    kind: str
    only: tuple[str, ...] = ()
    sample: Annotated[int, Meta(ge=1)] | None = None
    """How many to keep. They are drawn at random, and are the same in every run."""
    clusters: tuple[str, ...] = ()
    """Patterns. The tasks that one matches are related."""
    cluster_by_source: bool = True


def load(
    file: TomlFile, table: dict[str, Any], name: str = "tasks", drawn: Collection[str] = ()
) -> list[Task]:
    """Load the tasks that a table of the configuration describes. A sample takes those in `drawn` first."""
    choice = file.convert(table, _Choice, name)
    if choice.kind not in KINDS:
        hint = suggest(choice.kind, KINDS) or f" The kinds are {', '.join(KINDS)}."
        raise file.error(f"There is no kind of task {choice.kind!r}.{hint}", name, "kind")
    module = importlib.import_module(f"{__name__}.{KINDS[choice.kind]}")
    own = {key: value for key, value in table.items() if key not in _Choice.__struct_fields__}
    try:
        found: list[Task] = module.load(file.convert(own, module.Options, name), file.path.parent)
    except FileNotFoundError as error:
        raise file.error(f"There is no {error.filename}.", name, "path") from None
    ids = [task.id for task in found]
    if repeated := [id for id, times in Counter(ids).items() if times > 1]:
        raise UsageError(f"Two tasks have the id {repeated[0]!r}.")
    for missing in set(choice.only) - set(ids):
        raise file.error(f"There is no task {missing!r}.{suggest(missing, ids)}", name, "only")
    for pattern in choice.clusters:
        if not related.matching(found, pattern):
            raise file.error(f"There is no task {pattern!r}.{suggest(pattern, ids)}", name, "clusters")
    found = related.clustered(found, choice.clusters, choice.cluster_by_source)
    ids = [id for id in ids if not choice.only or id in choice.only]
    order = random.Random(0).sample(ids, len(ids))  # all of them, so that a larger sample holds a smaller
    earlier = set(drawn)
    chosen = set(sorted(order, key=lambda id: id not in earlier)[: choice.sample])
    found = [task for task in found if task.id in chosen]
    containers.require_runnable(found)
    return found
