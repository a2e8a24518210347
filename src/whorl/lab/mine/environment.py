"""What a project's old tests need from the project as it is today, and what the agent must not see of it.

All of this blocks.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from whorl.core.errors import UsageError
from whorl.core.secrets.marker import MARKER
from whorl.core.secrets.redactor import Redactor
from whorl.lab.mine import packages
from whorl.lab.mine.history import History
from whorl.lab.mine.narrowing import narrowed
from whorl.lab.tasks.task import digest_of

_VERSION_FILES = ("_version.py", "version.py", "__version__.py")
"""Build tools write these into a package, which cannot be imported without them."""
_MANAGER = re.compile(r"^(uv|poetry|pdm) +run +(?!-)")
"""These would try to install into the environment, which is read-only."""


@dataclass(frozen=True)
class Environment:
    project: Path
    command: str
    """It runs the tests from the workspace's top."""
    python: Path | None
    """The virtual environment that the command uses."""
    code: packages.Packages
    hidden: list[Path]
    """The project, and then the other places that have its code as it is today."""
    notes: list[str]

    @property
    def borrowed(self) -> list[Path]:
        """The installed dependencies, which tasks may read."""
        return [path for path in (self.python, self.project / "node_modules") if path and path.is_dir()]

    @property
    def digest(self) -> str:
        """A hash that changes with the command and with the installed dependencies."""
        installed = (
            sorted(path.glob("lib/*/site-packages/*-info")) or sorted(path.iterdir())
            for path in self.borrowed
        )
        return digest_of(self.command, *installed)

    def furnish(self, workspace: Path) -> None:
        """Give a workspace links to the project's dependencies, and its packages' generated version files."""
        for path in self.borrowed:
            if path.parent == self.project and not os.path.lexists(workspace / path.name):
                (workspace / path.name).symlink_to(path)
        for name, generated in self._version_files():
            for package in (workspace / root / name for root in self.code.roots_in(workspace)):
                if package.is_dir() and not os.path.lexists(package / generated.name):
                    shutil.copyfile(generated, package / generated.name)

    def command_in(self, workspace: Path, touched: list[str] | None = None) -> str:
        """Return the command that tests a workspace's own code. It may run only the `touched` files."""
        settings = []
        if self.python:
            is_linked = self.python.parent == self.project
            place = f'"$PWD"/{shlex.quote(self.python.name)}' if is_linked else shlex.quote(str(self.python))
            settings.append(f'PATH={place}/bin:"$PATH"')
        if roots := self.code.roots_in(workspace):
            places = ['"$PWD"' + (f"/{shlex.quote(str(root))}" if root.parts else "") for root in roots]
            settings.append(f"PYTHONPATH={':'.join(places)}")
        command = self.command if touched is None else narrowed(self.command, touched, self.project)
        return f"export {' '.join(settings)}; {command}" if settings else command

    def _version_files(self) -> Iterator[tuple[Path, Path]]:
        """Yield each package's name with any version file of its that is not in git."""
        for root in self.code.roots:
            for name in self.code.names:
                paths = (root / name / file for file in _VERSION_FILES)
                yield from ((name, self.project / path) for path in paths if self.code.is_generated(path))


def find(project: Path, test: str, history: History, secrets: Redactor) -> Environment:
    """Work out how the command `test` is run on a copy of the project. Raises `UsageError`."""
    if not test.strip():
        raise UsageError("The test command is empty.")
    if MARKER in secrets.mask_strictly(test, is_code=True):
        raise UsageError(
            "The test command holds a key, which every task would have. Have it read a variable."
        )
    try:
        shlex.split(test)
    except ValueError as error:
        raise UsageError(f"The test command cannot be read: {error}.") from None
    command = re.sub(rf"(?<![\w.-]){re.escape(str(project))}(?![\w-]|\.\w)", ".", test.strip())
    python = _virtual_environment(project, command)
    command = _MANAGER.sub("", command) if python else command
    code = packages.find(project, python, history.files("HEAD").keys())
    copies, notes = code.installed_copies(python)
    others = [path for path in history.other_copies() if not project.is_relative_to(path)]
    return Environment(project, command, python, code, [project, *others, *copies], notes)


def _virtual_environment(project: Path, command: str) -> Path | None:
    """Return the one that the command names, or the project's if it has the program, or that on `PATH`."""
    own = sorted(path.parent for path in project.glob("*/pyvenv.cfg"))
    named = [Path(os.path.normpath(project / place)) for place in re.findall(r"([^\s'\":=]+)/bin\b", command)]
    programs = re.findall(r"(?<![^\s;&|(])\w[\w.-]{0,99}(?!\S)", _MANAGER.sub("", command))
    if {"make", "just", "sh", "bash"} & set(programs):  # what these run is likely to be in it
        programs.append("python3")
    on_path = [Path(found).parent.parent for found in map(shutil.which, programs) if found]
    with_program = [path for path in own if any((path / "bin" / word).is_file() for word in programs)]
    candidates = (*named, *(path for path in on_path if path in own), *with_program, *on_path)
    return next((path for path in candidates if (path / "pyvenv.cfg").is_file()), None)
