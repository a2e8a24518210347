"""Dividing tasks into those to learn from, those to choose by, and those held out for the test."""

import itertools
from collections import Counter, defaultdict
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from whorl.core import jsonfile
from whorl.core.errors import suggest
from whorl.lab.config import Study, Table
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.tasks.related import matching
from whorl.lab.tasks.task import Task, digest_of
from whorl.lab.tomlfile import TomlFile

Part = Annotated[float, Meta(ge=0, le=1)] | tuple[str, ...] | None
_DEFAULT_SHARES = {"train": 0.5, "validation": 0.2, "test": 0.3}
_ORDER = list(_DEFAULT_SHARES)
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

    Related tasks share a split. Captured tasks are divided by time, so those may move to an earlier split.
    Raises `UsageError` if splits overlap, or one that is `needed` is empty.
    """
    file = TomlFile(study.path)
    table = asdict(file.convert(file.data.get("split", {}), SplitTable, "split"))
    tasks = study.tasks
    shares = _shares(file, table)
    split_of = _assign_listed(file, table, tasks)
    earlier = _read(folder) if folder else _Assignments()
    latest_allowed: dict[str, str] = {}
    for task in tasks:
        key = _key(task)
        before = earlier.digests.get(task.digest) or earlier.names.get(task.id)
        if before and task.captured and key not in split_of:
            latest_allowed[key] = min(before, latest_allowed.get(key, before), key=_ORDER.index)
        elif before and split_of.setdefault(key, before) != before:
            problem = f"{task.id} was in {before} in an earlier run, so the splits would overlap."
            raise file.error(f"{problem} Put it back, or give another --out.", "split", split_of[key])
    for history in _histories(tasks):
        _assign_by_time(shares, history, split_of, latest_allowed)
        _require_time_order(file, history, split_of)
    _assign_rest(shares, tasks, split_of)
    parts = {name: [task for task in tasks if split_of.get(_key(task)) == name] for name in table}
    for name in needed:
        if not parts[name]:
            problem = f"None of the {len(tasks):,} tasks is in the {name} split."
            if any(task.cluster for task in tasks):
                problem += " Copies and related tasks stay in one split."
            raise file.error(problem, "split", name)
    return Splits(**parts)


def remember(splits: Splits, folder: Path) -> None:
    """Record each task's split in `folder`, so that later runs keep it there."""
    assignments = _read(folder)
    for name, tasks in asdict(splits).items():
        for task in tasks:
            assignments.names[task.id] = assignments.digests[task.digest] = name
    ResultsFolder(folder).save("split.json", assignments)


def _key(task: Task) -> str:
    """Return what a task shares with those that must be in its split."""
    return task.cluster or task.digest


def _read(folder: Path) -> _Assignments:
    path = folder / "split.json"
    return jsonfile.convert(jsonfile.read_object(path), _Assignments, str(path))


def _assign_listed(file: TomlFile, table: dict[str, Part], tasks: list[Task]) -> dict[str, str]:
    """Return the split of each listed task by its key. Its related tasks go with it."""
    first_seen: dict[str, tuple[str, Task]] = {}
    for name, patterns in table.items():
        for pattern in patterns if isinstance(patterns, tuple) else ():
            found = matching(tasks, pattern)
            if not found:
                hint = suggest(pattern, [task.id for task in tasks])
                raise file.error(f"There is no task {pattern!r}.{hint}", "split", name)
            for task in found:
                other, twin = first_seen.setdefault(_key(task), (name, task))
                if other != name:
                    relation = "its copy" if twin.digest == task.digest else "the related task"
                    copy = "" if twin is task else f", as {relation} {twin.id},"
                    problem = f"The splits overlap: {task.id} is in {name} and{copy} in {other}."
                    raise file.error(problem, "split", name)
    return {key: name for key, (name, _) in first_seen.items()}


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
    """Put each remaining cluster, in a fixed random order, in the split that is furthest below its share."""
    members = Counter(key for key, _ in {(_key(task), task.digest) for task in tasks})
    sizes = Counter[str]()
    for key, name in split_of.items():
        sizes[name] += members[key]
    for key in map(_key, sorted(tasks, key=lambda task: digest_of(task.id))):
        if shares and key not in split_of:
            split_of[key] = _emptiest(shares, sizes)
            sizes[split_of[key]] += members[key]


def _emptiest(shares: dict[str, float], sizes: Counter[str]) -> str:
    return min(shares, key=lambda name: (sizes[name] > 0, (sizes[name] + 0.5) / shares[name]))


def _histories(tasks: list[Task]) -> list[list[Task]]:
    """Return the captured tasks of each project, oldest first."""
    by_project = defaultdict[str, list[tuple[float, str, Task]]](list)
    for task in tasks:
        if task.captured:
            by_project[task.captured.project].append((task.captured.time, task.id, task))
    return [[task for *_, task in sorted(timed)] for timed in by_project.values()]


def _assign_by_time(
    shares: dict[str, float], history: list[Task], split_of: dict[str, str], latest_allowed: dict[str, str]
) -> None:
    """Give the oldest unlisted tasks to training and the newest to the test, as near the shares as may be."""
    periods = _periods([_key(task) for task in history])
    sizes = Counter[str]()
    for _ in periods if shares else ():
        sizes[_emptiest(shares, sizes)] += 1
    wanted = sorted(sizes.elements(), key=_ORDER.index)
    latest = _ORDER[-1]
    for period, name in reversed(list(zip(periods, wanted, strict=False))):
        listed = [split_of[key] for key in period if key in split_of]
        allowed = [latest_allowed[key] for key in period if key in latest_allowed]
        latest = min(latest, *(listed or [name]), *allowed, key=_ORDER.index)
        for key in period:
            split_of.setdefault(key, latest)


def _periods(keys: list[str]) -> list[list[str]]:
    """Cut a sequence of keys wherever none has members on both sides."""
    last_place = {key: place for place, key in enumerate(keys)}
    periods: list[list[str]] = []
    end = -1
    for place, key in enumerate(keys):
        if place > end:
            periods.append([])
        periods[-1].append(key)
        end = max(end, last_place[key])
    return periods


def _require_time_order(file: TomlFile, history: list[Task], split_of: dict[str, str]) -> None:
    """Refuse to hold out a task whose answer may be in the files of a later one that is learned from."""
    assigned = [(task, split_of[_key(task)]) for task in history if _key(task) in split_of]
    for (older, held_out), (newer, learned) in itertools.pairwise(assigned):
        if _ORDER.index(held_out) > _ORDER.index(learned):
            problem = f"{newer.id} is in {learned}, and its files may hold the answer to {older.id}"
            advice = "Hold out the latest captured tasks."
            raise file.error(f"{problem}, which is older and in {held_out}. {advice}", "split", held_out)
