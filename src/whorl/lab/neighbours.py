"""The user's other evaluations, whose results hold answers and graders' output."""

import contextlib
import os
from pathlib import Path

from whorl.core.home import Home
from whorl.lab.tasks.task import digest_of


def announce(home: Home, folder: Path, yard: Path) -> None:
    home.evaluations.mkdir(exist_ok=True)
    (folder / "rollouts").mkdir(exist_ok=True)
    (folder / "results.jsonl").touch()  # only what exists can be hidden
    for link in home.evaluations.iterdir():
        if not os.path.exists(link):
            link.unlink(missing_ok=True)
    is_hidden = folder.is_relative_to(home.path.resolve())  # and each link costs every later rollout
    for path in (yard,) if is_hidden else (folder / "rollouts", folder / "results.jsonl", yard):
        with contextlib.suppress(FileExistsError):
            (home.evaluations / digest_of(str(path))).symlink_to(path)


def paths(home: Home) -> tuple[str, ...]:
    return tuple(sorted(map(os.path.realpath, home.evaluations.iterdir())))
