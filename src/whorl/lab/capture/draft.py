"""A task folder while it is being written."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from whorl.core.secrets.redactor import Redactor
from whorl.core.text import listed
from whorl.lab.capture.runs import GatedRun

_LISTED = 12


@dataclass
class Draft:
    run: GatedRun
    root: Path
    """The project's top folder, as its checkpoint covers it."""
    folder: Path
    secrets: Redactor
    notes: list[str] = field(default_factory=list)
    """For the user."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Paths, each with the reason."""
    protected: list[Path] = field(default_factory=list)
    """Files that the grader puts back. This and the lists below are relative to the root."""
    borrowed: list[Path] = field(default_factory=list)
    """Installed packages, which the workspace links to."""
    programs: list[Path] = field(default_factory=list)
    """Folders in those, for the front of the gates' `PATH`."""
    editable: list[Path] = field(default_factory=list)
    """The folders of the project's own packages, which a borrowed environment looks for in the project."""

    @property
    def workspace(self) -> Path:
        return self.folder / "workspace"

    @property
    def inside(self) -> Path:
        """The folder in which the work was done, relative to the root."""
        return self.run.cwd.relative_to(self.root)

    def within(self, paths: list[str]) -> list[Path]:
        """Return those of the paths that are in the project, relative to its root."""
        return [Path(path).relative_to(self.root) for path in paths if Path(path).is_relative_to(self.root)]

    def rerooted(self, text: str) -> str:
        """Replace the project's absolute path with the way to it from the run's folder."""
        way = os.path.relpath(self.root, self.run.cwd)
        return re.sub(rf"(?<![\w.-]){re.escape(str(self.root))}(?![\w-]|\.\w)", lambda _: way, text)


def listing(names: list[str]) -> str:
    """List the first few names, and say how many more there are."""
    return listed(names[:_LISTED], len(names))
