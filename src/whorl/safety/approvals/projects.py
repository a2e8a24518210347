"""What the user has allowed for whole projects. It is kept in Whorl's home, which no cell can reach."""

import os
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from whorl.core import jsonfile
from whorl.core.home import Home, project_root
from whorl.core.repository import git_folder


class _Stored(Struct):
    projects: dict[str, dict[Literal["host", "write", "read", "credential"], list[str]]] = {}


def allowed(home: Home, cwd: Path) -> dict[Literal["host", "write", "read", "credential"], list[str]]:
    """Return the targets that are allowed in the project of `cwd`, by right. Raises `UsageError`."""
    stored = jsonfile.read_object(home.approvals)
    if not stored:
        return {}
    return jsonfile.convert(stored, _Stored, str(home.approvals)).projects.get(_project(cwd), {})


def allow(home: Home, cwd: Path, right: str, target: str) -> None:
    rights: dict[Any, list[str]] = allowed(home, cwd)
    rights[right] = list(dict.fromkeys((*rights.get(right, ()), target)))
    jsonfile.write_member(home.approvals, "projects", _project(cwd), rights)


def _project(cwd: Path) -> str:
    """Return the project's main checkout, so that its worktrees share its approvals."""
    checkout = str(project_root(cwd))
    holder, name = os.path.split(git_folder(checkout) or "")
    return holder if name == ".git" else checkout
