"""Dividing tasks into those to learn from, those to choose by, and those held out for the test."""

import fnmatch
from collections import Counter
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from whorl.core import jsonfile
from whorl.core.errors import suggest
from whorl.lab.config import Study, Table
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.tasks.task import Task, digest_of
from whorl.lab.tomlfile import TomlFile

Part = Annotated[float, Meta(ge=0, le=1)] | tuple[str, ...] | None
_DEFAULT_SHARES = {"train": 0.5, "validation": 0.2, "test": 0.3}
_ROUNDING = 1e-9


class SplitTable(Table, frozen=True):
    """The `[split]` table. A value is a list of names or patterns, or a share of the unlisted tasks."""

    train: Part = None
    validation: Part = None
    test: Part = None


class Splits(Struct, frozen=True):
    train: list[Task]
    validation: list[Task]
    test: list[Task]


class _Assignments(Struct, frozen=True):
    """split.json: the split that each task has been in, by its name and by its digest."""

    names: dict[str, str] = {}
    digests: dict[str, str] = {}
    version: int = 1


def divide(study: Study, folder: Path | None = None, needed: tuple[str, ...] = ("train", "test")) -> Splits:
    """Divide the tasks as `[split]` says. A task stays where `remember` recorded it in `folder`.

    Raises `UsageError` if splits overlap, or one that is `needed` is empty.
    """
    file = TomlFile(study.path)
    table = asdict(file.convert(file.data.get("split", {}), SplitTable, "split"))
    split_of = _assign_listed(file, table, study.tasks)
    earlier = _read(folder) if folder else _Assignments()
    for task in study.tasks:
        before = earlier.digests.get(task.digest) or earlier.names.get(task.id)
        if before and split_of.setdefault(task.digest, before) != before:
            problem = f"{task.id} was in {before} in an earlier run, so the splits would overlap."
            raise file.error(f"{problem} Put it back, or give another --out.", "split", split_of[task.digest])
    _assign_rest(_shares(file, table), study.tasks, split_of)
    parts = {name: [task for task in study.tasks if split_of.get(task.digest) == name] for name in table}
    for name in needed:
        if not parts[name]:
            raise file.error(f"None of the {len(study.tasks):,} tasks is in the {name} split.", "split", name)
    return Splits(**parts)


def remember(splits: Splits, folder: Path) -> None:
    """Record each task's split in `folder`, so that later runs keep it there."""
    assignments = _read(folder)
    for name, tasks in asdict(splits).items():
        for task in tasks:
            assignments.names[task.id] = assignments.digests[task.digest] = name
    ResultsFolder(folder).save("split.json", assignments)


def matching(tasks: list[Task], pattern: str) -> list[Task]:
    """Return the tasks whose name is `pattern`, or matches it as a glob."""
    return [task for task in tasks if task.id == pattern or fnmatch.fnmatchcase(task.id, pattern)]


def _read(folder: Path) -> _Assignments:
    path = folder / "split.json"
    return jsonfile.convert(jsonfile.read_object(path), _Assignments, str(path))


def _assign_listed(file: TomlFile, table: dict[str, Part], tasks: list[Task]) -> dict[str, str]:
    """Return the split of each listed task by digest, since a copy under another name is the same task."""
    first_seen: dict[str, tuple[str, str]] = {}
    for name, patterns in table.items():
        for pattern in patterns if isinstance(patterns, tuple) else ():
            found = matching(tasks, pattern)
            if not found:
                hint = suggest(pattern, [task.id for task in tasks])
                raise file.error(f"There is no task {pattern!r}.{hint}", "split", name)
            for task in found:
                other, twin = first_seen.setdefault(task.digest, (name, task.id))
                if other != name:
                    copy = "" if twin == task.id else f", as its copy {twin},"
                    problem = f"The splits overlap: {task.id} is in {name} and{copy} in {other}."
                    raise file.error(problem, "split", name)
    return {digest: name for digest, (name, _) in first_seen.items()}


def _shares(file: TomlFile, table: dict[str, Part]) -> dict[str, float]:
    """Return each split's share of the unlisted tasks. Splits that are not mentioned divide what is left."""
    stated = {name: part for name, part in table.items() if isinstance(part, float)}
    left = 1 - sum(stated.values())
    if left < -_ROUNDING:
        raise file.error("The splits overlap: their shares add up to more than 1.", "split")
    rest = {name: _DEFAULT_SHARES[name] for name, part in table.items() if part is None}
    shares = stated | {name: left * share / sum(rest.values()) for name, share in rest.items()}
    return {name: share for name, share in shares.items() if share > _ROUNDING}


def _assign_rest(shares: dict[str, float], tasks: list[Task], split_of: dict[str, str]) -> None:
    """Put each remaining task, in a fixed random order, in the split that is furthest below its share."""
    sizes = Counter(split_of.values())
    for task in sorted(tasks, key=lambda task: digest_of(task.id)):
        if shares and task.digest not in split_of:
            emptiest = min(shares, key=lambda name: (sizes[name] > 0, (sizes[name] + 0.5) / shares[name]))
            split_of[task.digest] = emptiest
            sizes[emptiest] += 1
