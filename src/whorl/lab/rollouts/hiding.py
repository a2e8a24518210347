"""The user's other evaluations, whose results hold answers and graders' output."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from whorl.core.errors import UsageError
from whorl.core.home import Home, project_root
from whorl.lab.config import Study
from whorl.lab.isolation.cleanup import remove_folder
from whorl.lab.isolation.sandbox import with_history
from whorl.lab.tasks.task import digest_of


def register_evaluation(home: Home, folder: Path, scratch_root: Path) -> None:
    home.evaluations.mkdir(exist_ok=True)
    (folder / "rollouts").mkdir(exist_ok=True)
    (folder / "results.jsonl").touch()  # only what exists can be hidden
    for link in home.evaluations.iterdir():
        if not os.path.exists(link):
            link.unlink(missing_ok=True)
    is_hidden = folder.is_relative_to(home.path.resolve())  # and each link costs every later rollout
    for path in (
        (scratch_root,) if is_hidden else (folder / "rollouts", folder / "results.jsonl", scratch_root)
    ):
        with contextlib.suppress(FileExistsError):
            (home.evaluations / digest_of(str(path))).symlink_to(path)


def evaluation_paths(home: Home) -> tuple[str, ...]:
    return tuple(sorted(map(os.path.realpath, home.evaluations.iterdir())))


def paths_to_hide(study: Study, *more: str) -> tuple[str, ...]:
    sources = {path for task in study.tasks for path in task.hidden}
    return tuple(with_history((*sources, str(study.path), *more)))


@contextlib.contextmanager
def scratch_root_for(owner: Path) -> Iterator[Path]:
    """Where rollouts work. It is outside any checkout, and a killed run's is cleared by the next."""
    name = f"whorl-lab-{digest_of(os.geteuid(), owner)}"
    with scratch_root_at(Path(os.path.realpath(tempfile.gettempdir()), name)) as scratch_root:
        yield scratch_root


@contextlib.contextmanager
def scratch_root_at(scratch_root: Path) -> Iterator[Path]:
    if project_root(scratch_root) != scratch_root:
        raise UsageError(
            f"The temp folder {scratch_root.parent} is inside a git checkout. Set TMPDIR to one that is not."
        )
    remove_folder(scratch_root)
    scratch_root.mkdir(mode=0o700)
    try:
        yield scratch_root
    finally:
        remove_folder(scratch_root)
