"""Finding a project's Python environment, without running any of the tools that make them."""

import base64
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from whorl.core.home import project_root
from whorl.core.text import decode

_FOLDERS = (".venv", "venv", "env", ".conda", ".pixi/envs/default")
_POETRY_CACHES = ("~/.cache/pypoetry", "~/Library/Caches/pypoetry")
_CONDA_NAME = re.compile(r"""^name:\s*["']?([\w.-]+)""", re.MULTILINE)


def is_conda(environment: str) -> bool:
    return os.path.isdir(f"{environment}/conda-meta")


def activated() -> str | None:
    """Return the environment that the user has activated. Conda's `base` is active whatever the project."""
    conda = os.environ.get("CONDA_PREFIX") if os.environ.get("CONDA_DEFAULT_ENV") != "base" else None
    return os.environ.get("VIRTUAL_ENV") or conda


def nearest(cwd: str) -> str | None:
    """Return the environment of `cwd`, or of the nearest folder above it in the same checkout."""
    root = str(project_root(Path(cwd)))
    folder = cwd
    while True:
        for candidate in _candidates(folder):
            is_environment = os.path.isfile(f"{candidate}/pyvenv.cfg") or is_conda(candidate)
            if is_environment and os.access(f"{candidate}/bin/python", os.X_OK):
                return candidate
        if folder == root:
            return None
        folder = os.path.dirname(folder)


def _candidates(folder: str) -> Iterator[str]:
    if chosen := os.environ.get("UV_PROJECT_ENVIRONMENT"):
        yield os.path.join(folder, chosen)
    yield from (os.path.join(folder, name) for name in _FOLDERS)
    if os.path.isfile(f"{folder}/poetry.lock"):
        yield from _of_poetry(folder)
    for name in ("environment.yml", "environment.yaml"):
        if os.path.isfile(f"{folder}/{name}"):
            yield from _of_conda(Path(folder, name))


def _of_poetry(folder: str) -> Iterator[str]:
    """Yield Poetry's environments for a folder, newest first. Their names hold a digest of its path."""
    digest = base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(folder)).digest()).decode()[:8]
    caches = filter(None, (os.environ.get("POETRY_CACHE_DIR"), *_POETRY_CACHES))
    places = (os.environ.get("POETRY_VIRTUALENVS_PATH"), *(f"{cache}/virtualenvs" for cache in caches))
    for place in filter(None, places):
        found = Path(place).expanduser().glob(f"*-{digest}-py*")
        yield from sorted(map(str, found), key=os.path.getmtime, reverse=True)


def _of_conda(description: Path) -> Iterator[str]:
    """Yield the environments in Conda's list that have the name which `description` gives."""
    name = _CONDA_NAME.search(decode(description.read_bytes()))
    register = Path("~/.conda/environments.txt").expanduser()
    if name and register.is_file():
        paths = os.fsdecode(register.read_bytes()).splitlines()
        yield from (path for path in paths if os.path.basename(path) == name[1])
