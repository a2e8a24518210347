"""Keeping what cells can write out of the search paths of programs that run outside the sandbox.

With a project's `.venv` activated, a cell could otherwise put its own `git` or `ssh` first on `PATH`.
"""

from __future__ import annotations

import contextlib
import os
import sys

from whorl.core.home import Home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from pathlib import Path

_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
_OWN = ("worktrees", "packages", "overlays")
"""The folders of Whorl's home that cells can write."""
_DEPENDENCIES = (".venv", "venv", "node_modules")


def without_projects(env: Mapping[str, str], *directories: Path | str) -> dict[str, str]:
    """Return the environment for a program that is not confined.

    Its search paths lack relative folders, the projects of `directories` and of this process, the worktrees
    and caches in Whorl's home, and the dependencies of any checkout.
    """
    user = os.path.realpath(env.get("HOME") or os.path.expanduser("~"))
    home = Home.locate(os.environ).location
    with contextlib.suppress(OSError):  # it has been deleted
        directories = (*directories, os.getcwd())
    projects = [_project(os.path.realpath(directory), user) for directory in directories]
    writable = [*filter(None, projects), *(os.path.realpath(f"{home}/{name}") for name in _OWN)]
    safe = dict(env)
    real = {"/": "/"}
    for name in env.keys() & _SEARCH_PATHS:
        folders = env[name].split(os.pathsep)
        safe[name] = os.pathsep.join(folder for folder in folders if _is_safe(folder, writable, user, real))
    if not safe.get("PATH"):  # an empty one means the current directory
        safe["PATH"] = os.defpath
    return safe


def _is_safe(folder: str, writable: Iterable[str], user: str, real: dict[str, str]) -> bool:
    if not os.path.isabs(folder):
        return False
    # Each step on the way counts, since a cell could replace any folder of the project with a link.
    steps = [_real_path(step, real) for step in _with_parents(folder)]
    if folder == f"{sys.prefix}/bin" and steps[0] == folder:  # the sandbox keeps Whorl's own read-only
        return True
    inside = tuple(f"{project.rstrip('/')}/" for project in writable)
    if any(f"{step}/".startswith(inside) for step in steps):
        return False
    dependencies = [step for step in _with_parents(folder) if os.path.basename(step) in _DEPENDENCIES]
    return not any(_checkout(os.path.realpath(os.path.dirname(step)), user) for step in dependencies)


def _real_path(path: str, known: dict[str, str]) -> str:
    """Resolve an absolute path as `realpath` does, but look only once at a folder that several share."""
    if path not in known:
        above, _, name = path.rpartition("/")
        entry = f"{_real_path(above or '/', known).rstrip('/')}/{name}"
        is_plain = name not in ("", ".", "..") and not os.path.islink(entry)
        known[path] = entry if is_plain else os.path.realpath(entry)
    return known[path]


def _project(directory: str, user: str) -> str | None:
    """Return the folder that a session in `directory` works in. The user's whole home never is one."""
    return None if _is_within(user, directory) else _checkout(directory, user) or directory


def _checkout(directory: str, user: str) -> str | None:
    """Return the checkout around a directory, unless it takes in the user's home, as one of dotfiles does."""
    top = next((folder for folder in _with_parents(directory) if os.path.exists(f"{folder}/.git")), None)
    return None if top is None or _is_within(user, top) else top


def _with_parents(path: str) -> list[str]:
    parts = path.rstrip("/").split("/")
    return ["/".join(parts[:length]) or "/" for length in range(len(parts), 0, -1)]


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")
