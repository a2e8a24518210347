"""Finding the workspace's folders that an editable install looks for somewhere else."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

_IN_ANY_PROJECT = {"setup", "conftest", "noxfile", "test", "tests", "docs", "examples", "scripts", "build"}


def installed_in(environment: Path) -> Iterator[str]:
    """Yield the folders of editable installs, from .pth files and from setuptools' finders."""
    for path in sorted(environment.glob("lib/*/site-packages/*.pth")):
        yield from filter(os.path.isabs, os.fsdecode(path.read_bytes()).splitlines())
    for path in sorted(environment.glob("lib/*/site-packages/__editable__*_finder.py")):
        for mapping in re.findall(r"(?m)^MAPPING\b.*", os.fsdecode(path.read_bytes())):
            yield from map(os.path.dirname, re.findall(r": '(/[^']+)'", mapping))


def counterparts(environments: Iterable[Path], workspace: Path) -> list[Path]:
    """Return, from the workspace's top, its own copy of each folder that is installed as editable."""
    found = []
    for installed in (Path(folder) for each in environments for folder in installed_in(each)):
        endings = [Path(*installed.parts[cut:]) for cut in range(1, len(installed.parts) + 1)]
        found += [ending for ending in endings if _is_copy(workspace / ending, installed)][:1]
    return list(dict.fromkeys(found))


def _is_copy(folder: Path, installed: Path) -> bool:
    """Tell whether a folder has a module of an installed one, or could have, if that one is gone."""
    return folder.is_dir() and (
        not installed.is_dir() or not _modules(folder).isdisjoint(_modules(installed))
    )


def _modules(folder: Path) -> set[str]:
    importable = [path for path in folder.glob("[!.]*") if path.suffix == ".py" or path.is_dir()]
    return {path.stem for path in importable} - _IN_ANY_PROJECT
