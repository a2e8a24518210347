"""Dividing tasks into those to learn from, those to choose by, and those held out for the test."""

import fnmatch
from collections import Counter
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from whorl.core import jsonfile
from whorl.core.errors import suggest
from whorl.lab.config import Study, Table
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.tasks.task import Task, digest_of
from whorl.lab.tomlfile import TomlFile

Part = Annotated[float, Meta(ge=0, le=1)] | tuple[str, ...] | None
_SHARES = {"train": 0.5, "validation": 0.2, "test": 0.3}


class Split(Table, frozen=True):
    """Each is a list of names or patterns, or a share of the tasks that no list has."""

    train: Part = None
    validation: Part = None
    test: Part = None


class Splits(Struct, frozen=True):
    train: list[Task]
    validation: list[Task]
    test: list[Task]


class _Dealt(Struct, frozen=True):
    """split.json: where each task has been, by its name and by its digest."""

    names: dict[str, str] = {}
    digests: dict[str, str] = {}
    version: int = 1


def divide(study: Study, folder: Path | None = None, needed: tuple[str, ...] = ("train", "test")) -> Splits:
    """By the file's `[split]`. With `folder`, a task stays where `remember` last recorded it there.

    Raises `UsageError` if splits overlap, or one that is `needed` is empty.
    """
    file = TomlFile(study.path)
    given = msgspec.structs.asdict(file.convert(file.data.get("split", {}), Split, "split"))
    places = _listed(file, given, study.tasks)
    earlier = _read(folder)
    for task in study.tasks:
        before = earlier.digests.get(task.digest) or earlier.names.get(task.id)
        if before and places.setdefault(task.digest, before) != before:
            problem = f"{task.id} was in {before} in an earlier run, so the splits would overlap."
            raise file.error(f"{problem} Put it back, or give another --out.", "split", places[task.digest])
    _deal(_shares(file, given), study.tasks, places)
    splits = Splits(*([each for each in study.tasks if places.get(each.digest) == name] for name in _SHARES))
    for name in (each for each in needed if not getattr(splits, each)):
        raise file.error(f"None of the {len(study.tasks):,} tasks is in the {name} split.", "split", name)
    return splits


def remember(splits: Splits, folder: Path) -> None:
    earlier, placed = _read(folder), [(task, name) for name in _SHARES for task in getattr(splits, name)]
    dealt = _Dealt(
        earlier.names | {task.id: name for task, name in placed},
        earlier.digests | {task.digest: name for task, name in placed},
    )
    ResultsFolder(folder).save("split.json", dealt)


def _read(folder: Path | None) -> _Dealt:
    if folder is None:
        return _Dealt()
    return jsonfile.convert(jsonfile.read_object(path := folder / "split.json"), _Dealt, str(path))


def _listed(file: TomlFile, given: dict[str, Part], tasks: list[Task]) -> dict[str, str]:
    """By digest, since a copy of a task under another name is the same task."""
    first: dict[str, tuple[str, str]] = {}
    for name, patterns in given.items():
        for pattern in patterns if isinstance(patterns, tuple) else ():
            found = [each for each in tasks if each.id == pattern or fnmatch.fnmatchcase(each.id, pattern)]
            if not found:
                hint = suggest(pattern, [each.id for each in tasks])
                raise file.error(f"There is no task {pattern!r}.{hint}", "split", name)
            for task in found:
                other, twin = first.setdefault(task.digest, (name, task.id))
                if other != name:
                    copy = f", as its copy {twin}," * (twin != task.id)
                    raise file.error(
                        f"The splits overlap: {task.id} is in {name} and{copy} in {other}.", "split", name
                    )
    return {digest: name for digest, (name, _) in first.items()}


def _shares(file: TomlFile, given: dict[str, Part]) -> dict[str, float]:
    """Splits that are not mentioned divide what is left."""
    stated = {name: each for name, each in given.items() if isinstance(each, float)}
    if (left := 1 - sum(stated.values())) < -1e-9:
        raise file.error("The splits overlap: their shares add up to more than 1.", "split")
    rest = {name: _SHARES[name] for name, each in given.items() if each is None}
    shares = stated | {name: left * each / sum(rest.values()) for name, each in rest.items()}
    return {name: each for name, each in shares.items() if each > 1e-9}


def _deal(shares: dict[str, float], tasks: list[Task], places: dict[str, str]) -> None:
    """In an order that is random but fixed, each to the split that is furthest below its share."""
    sizes = Counter(places.values())
    for task in sorted(tasks, key=lambda each: digest_of(each.id)):
        if shares and task.digest not in places:
            name = min(shares, key=lambda each: (sizes[each] > 0, (sizes[each] + 0.5) / shares[each]))
            places[task.digest] = name
            sizes[name] += 1
