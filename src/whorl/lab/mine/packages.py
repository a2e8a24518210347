"""A project's Python packages: where a workspace has them, and where today's are installed. It blocks."""

import contextlib
import importlib.metadata
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import whorl
from whorl.lab.tasks.grading import editable

_USUAL_ROOTS = (Path("src"), Path("lib"), Path())
_NOT_THE_PRODUCT = re.compile(r"setup|conftest|noxfile|tests?|test_\w*|docs?|examples?|scripts|build|__\w+__")
_KERNEL_NEEDS = ("ipython", "cloudpickle", "msgspec", "psutil")
"""The distributions without which an agent's kernel does not work."""


@dataclass(frozen=True)
class Packages:
    project: Path
    tracked: Collection[str]
    roots: list[Path]
    """The folders that may belong on the import path, from the project's top."""
    names: list[Path]
    """Today's packages and modules, from their roots."""

    def roots_in(self, workspace: Path) -> list[Path]:
        """Return the folders of a workspace that have a package. The layout may have changed since."""
        return [root for root in self.roots if any((workspace / root / name).exists() for name in self.names)]

    def is_generated(self, name: Path) -> bool:
        path = self.project / name
        return os.path.isfile(path) and not path.is_symlink() and str(name) not in self.tracked

    def installed_copies(self, python: Path | None) -> tuple[list[Path], list[str]]:
        """Return the installed copies to hide, and a note about each that cannot be hidden."""
        copies = [path for site in _sites(python) for name in self.names for path in _files_of(site, name)]
        copies = sorted({path.resolve() for path in copies})
        is_whorls = any(path.is_relative_to(Path(sys.prefix).resolve()) for path in copies)
        needed = _kernels_packages() if is_whorls else set()
        own = Path(whorl.__file__).resolve().parent
        open_copies = [path for path in copies if path in needed or path == own]
        if own.is_relative_to(self.project) and Path(own.name) in self.names:
            open_copies.append(own)
        notes = [
            f"Whorl itself needs {path}, so an agent can read today's code there." for path in open_copies
        ]
        return [path for path in copies if path not in open_copies], notes


def find(project: Path, python: Path | None, tracked: Collection[str]) -> Packages:
    """Find the packages among the files that git tracks."""
    installed = map(Path, editable.installed_in(python) if python else ())
    linked = [path.relative_to(project) for path in installed if path.is_relative_to(project)]
    roots = [
        root for root in dict.fromkeys((*linked, *_USUAL_ROOTS)) if str(root / "__init__.py") not in tracked
    ]
    names = set()
    for path in (Path(name) for name in tracked if name.endswith(".py")):
        root = next((root for root in roots if path.is_relative_to(root)), None)
        name = _importable(path.relative_to(root), root, tracked) if root else None
        if name and not _NOT_THE_PRODUCT.fullmatch(name.parts[0].removesuffix(".py")):
            names.add(name)
    return Packages(project, tracked, roots, sorted(names))


def _importable(module: Path, root: Path, tracked: Collection[str]) -> Path | None:
    """Return the outermost package that holds a module, or the module if it is at the top."""
    if len(module.parts) == 1:
        return module
    outermost_first = reversed(module.parents[:-1])
    return next((folder for folder in outermost_first if str(root / folder / "__init__.py") in tracked), None)


def _sites(python: Path | None) -> set[Path]:
    """Return the folders of installed packages that the tests' Python, Whorl's and the system's have."""
    programs = [shutil.which("python3"), str(python / "bin/python") if python else None]
    prefixes = [sys.prefix, sys.base_prefix, "/usr", "/usr/local", os.path.expanduser("~/.local")]
    for program in filter(None, programs):
        prefixes += [str(Path(program).parent.parent), str(Path(program).resolve().parent.parent)]
    return {site for prefix in prefixes for site in Path(prefix).glob("lib/python*/*-packages")}


def _files_of(site: Path, name: Path) -> Iterator[Path]:
    if os.path.exists(site / name):
        yield site / name
        if name.suffix == ".py":
            yield from (site / "__pycache__").glob(f"{name.stem}.*.pyc")


def _kernels_packages() -> set[Path]:
    """Return the folders and files of the packages that a kernel imports."""
    wanted = list(_KERNEL_NEEDS)
    paths = set()
    for name in wanted:  # the list grows as requirements are found
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found = importlib.metadata.distribution(name)
            paths |= {Path(str(found.locate_file(file.parts[0]))).resolve() for file in found.files or ()}
            required = (re.split(r"[^\w.-]", text)[0] for text in found.requires or () if "extra" not in text)
            wanted += [each for each in required if each not in wanted]
    return paths
