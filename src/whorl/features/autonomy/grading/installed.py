"""Finding what could take over a test runner from outside the project's own files."""

import base64
import contextlib
import csv
import hashlib
import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from whorl.features.autonomy.grading.project import Project

_READ_FROM_ABOVE = ("conftest.py", "pytest.ini", ".pytest.ini", "tox.ini", "go.work", ".cargo/config.toml")
_LOADED_EARLY = (
    "*.pth",
    "sitecustomize.*",
    "usercustomize.*",
    "pytest/*.py",
    "_pytest/**/*.py",
    "pluggy/*.py",
)
_ALWAYS_RUN = ("python", "python3", "node", "sh", "bash")
_ON_PYTHONS_PATH = ("", "src", "lib", "tests", "test")
_PLUGINS = b"pytest11"
"""The group of entry points from which pytest loads its plugins."""
_SECOND_NS = 10**9
_RECORDED = re.compile(r"(?m)^(?:\.\./|_?pytest/|pluggy/|[^/\n]*(?:,|/__init__\.py,|/entry_points)).*")


def is_pytest_plugin(project: Project) -> bool:
    """Tell whether installing the project would give pytest a plugin."""
    manifests = ("pyproject.toml", "setup.cfg", "setup.py")
    return any(_PLUGINS in _content(project.cwd / name) for name in manifests)


def hooks(
    project: Project, folders: Iterable[Path], words: Collection[str], is_plugin: bool
) -> dict[str, str]:
    """Return the digests of the files that a runner would load or be, and that no installer wrote.

    `folders` are the project's dependency folders, and `words` may name the programs that a gate runs.
    Unless the project `is_plugin`, package metadata among its own files may declare no plugin for pytest.
    """
    programs = {*words, *_ALWAYS_RUN} - {".", ".."}
    root = project.root
    above = () if project.copied_from else root.parents  # no cell can write those of a copy
    found = [parent / name for parent in above for name in _READ_FROM_ABOVE]
    for place in (
        () if is_plugin else {top / name for top in (root, project.cwd) for name in _ON_PYTHONS_PATH}
    ):
        found += (path for path in place.glob("*/entry_points.txt") if _PLUGINS in _content(path))
    for folder in folders:
        if folder.name == "node_modules":
            found += _node_programs(folder, programs)
        else:
            found += _python_hooks(folder, programs, project)
    return {os.path.relpath(path, root): _digest(path, project) for path in found if os.path.isfile(path)}


def _python_hooks(environment: Path, programs: Collection[str], project: Project) -> Iterator[Path]:
    """Yield such files of one virtual environment."""
    for packages in environment.glob("lib/python*/site-packages"):
        recorded = _recorded_digests(packages)
        candidates = [path for pattern in _LOADED_EARLY for path in packages.glob(pattern)]
        candidates += [path for path in environment.glob("bin/*") if path.name in programs]
        for path in candidates:
            if not (_is_harmless(path, project.root) or recorded.get(str(path)) == _digest(path, project)):
                yield path
        # A module that is dropped here hides the project's own, if that is installed as editable.
        for path in (*packages.glob("*.py"), *packages.glob("*/__init__.py")):
            if str(path) not in recorded and path.name != "_virtualenv.py":
                yield path
        for path in packages.glob("*-info/entry_points.txt"):
            is_local = (path.parent / "direct_url.json").exists()
            if _PLUGINS in _content(path) and (is_local or recorded.get(str(path)) != _digest(path, project)):
                yield path


def _is_harmless(path: Path, root: Path) -> bool:
    """Tell whether a file is an interpreter, its activation, or a list of the project's own folders."""
    if path.suffix == ".pth":
        lines = set(os.fsdecode(_content(path)).splitlines()) - {"", "import _virtualenv"}
        return all(Path(os.path.normpath(line)).is_relative_to(root) for line in lines)
    if path.name.startswith("python"):
        return path.resolve().name.startswith(("python", "pypy")) and b"\0" in _content(path)[:512]
    return path.name == "activate"


def _recorded_digests(packages: Path) -> dict[str, str]:
    """Return the digests that installers wrote down, for the kinds of file that matter here."""
    recorded = {}
    for record in packages.glob("*.dist-info/RECORD"):
        for row in csv.reader(_RECORDED.findall(os.fsdecode(_content(record)))):
            if row[1:]:
                recorded[os.path.normpath(packages / row[0])] = row[1].removeprefix("sha256=")
    return recorded


def _node_programs(modules: Path, programs: Collection[str]) -> Iterator[Path]:
    """Yield the programs that no package manager linked, and code that is newer than the installation."""
    records = (".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml")
    times = [(modules / name).stat().st_ctime_ns for name in records if (modules / name).exists()]
    for path in modules.glob(".bin/*"):
        if path.name in programs and path.exists():
            is_linked = path.is_symlink() and path.resolve().is_relative_to(modules.resolve())
            is_shim = not path.is_symlink() and b"basedir=" in _content(path)[:200]
            if not (is_linked or is_shim):
                yield path
            if times:
                installed_by = max(times) + _SECOND_NS
                package = _package_code(path.resolve()) if is_linked else []
                yield from (file for file in (path, *package) if file.stat().st_mtime_ns > installed_by)


def _package_code(program: Path) -> list[Path]:
    """Return the scripts of the installed package that a program belongs to."""
    for folder in program.parents:
        if folder.parent.name == "node_modules" or folder.parent.name.startswith("@"):
            return [file for file in folder.rglob("*.*js") if file.is_file()]
    return []


def _content(path: Path) -> bytes:
    with contextlib.suppress(OSError):
        if path.is_file():
            return path.read_bytes()
    return b""


def _digest(path: Path, project: Project) -> str:
    """Return the digest that a file would have in the user's root, in the form of a wheel's RECORD."""
    content = _content(path)
    if project.copied_from:
        content = content.replace(bytes(project.root), bytes(project.copied_from))
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
