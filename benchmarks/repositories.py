"""Making a git repository of any number of files."""

import os
import subprocess
from pathlib import Path

_FILES_IN_A_FOLDER = 20
_FOLDERS_IN_A_PACKAGE = 50
_FUNCTIONS_IN_A_FILE = 20


def path_of(number: int) -> str:
    """Return the relative path of one of the repository's files."""
    folder = number // _FILES_IN_A_FOLDER
    return f"package{folder // _FOLDERS_IN_A_PACKAGE}/part{folder}/module{number}.py"


def make(folder: Path, files: int) -> Path:
    """Fill a folder with a clean, packed checkout of one commit. Each file is different, and about 1 kB."""
    folder.mkdir(parents=True, exist_ok=True)
    commit = [b"commit refs/heads/main\ncommitter T <t@example.invalid> 0 +0000\ndata 5\nStart\n"]
    commit.append(_file(".gitignore", "__pycache__/\n.venv/\n"))
    commit += (_file(path_of(number), _source(number)) for number in range(files - 1))
    _git(folder, "init", "-q", "-b", "main")
    _git(folder, "fast-import", "--quiet", given=b"".join(commit))
    _git(folder, "reset", "-q", "--hard")
    return folder


def _source(number: int) -> str:
    steps = range(_FUNCTIONS_IN_A_FILE)
    return "".join(
        f"def step_{step}(value):\n    return value + {number * step + number}\n\n\n" for step in steps
    )


def _file(path: str, text: str) -> bytes:
    return f"M 100644 inline {path}\ndata {len(text)}\n{text}\n".encode()


def _git(folder: Path, *arguments: str, given: bytes = b"") -> None:
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(["git", *arguments], cwd=folder, env=env, input=given, check=True)
