"""The temp folders that rollouts work in, and the paths that are hidden from rollouts."""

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
    """Have the user's other evaluations hide this one's folders, which hold answers and graders' output."""
    home.evaluations.mkdir(exist_ok=True)
    (folder / "rollouts").mkdir(exist_ok=True)
    (folder / "results.jsonl").touch()  # only what exists can be hidden
    for link in home.evaluations.iterdir():
        if not os.path.exists(link):
            link.unlink(missing_ok=True)
    paths = [scratch_root]
    if not folder.is_relative_to(home.path.resolve()):  # the home is hidden, and each link slows rollouts
        paths += [folder / "rollouts", folder / "results.jsonl"]
    for path in paths:
        with contextlib.suppress(FileExistsError):
            (home.evaluations / digest_of(str(path))).symlink_to(path)


def evaluation_paths(home: Home) -> tuple[str, ...]:
    """Return the paths that the user's evaluations have registered."""
    return tuple(sorted(map(os.path.realpath, home.evaluations.iterdir())))


def evaluation_folders(home: Home) -> list[Path]:
    """Return the folders of the user's registered evaluations."""
    paths = map(Path, evaluation_paths(home) if home.evaluations.is_dir() else ())
    return [path.parent for path in paths if path.name == "results.jsonl"]


def paths_to_hide(study: Study, *more: str) -> tuple[str, ...]:
    """Return the paths of the study's graders and configuration, and `more`, with their git folders."""
    sources = {path for task in study.tasks for path in task.hidden}
    return tuple(with_history((*sources, str(study.path), *more)))


def scratch_root_for(owner: Path) -> contextlib.AbstractContextManager[Path]:
    """Make the temp folder in which the rollouts of `owner` work. The next run clears a killed run's."""
    name = f"whorl-lab-{digest_of(os.geteuid(), owner)}"
    return scratch_root_at(Path(os.path.realpath(tempfile.gettempdir()), name))


@contextlib.contextmanager
def scratch_root_at(scratch_root: Path) -> Iterator[Path]:
    """Make an empty folder, which must be outside any checkout, and remove it afterwards."""
    if project_root(scratch_root) != scratch_root:
        advice = "Set TMPDIR to one that is not."
        raise UsageError(f"The temp folder {scratch_root.parent} is inside a git checkout. {advice}")
    remove_folder(scratch_root)
    scratch_root.mkdir(mode=0o700)
    try:
        yield scratch_root
    finally:
        remove_folder(scratch_root)
