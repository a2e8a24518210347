"""Putting a copy's changes in a folder, from which a confined kernel can apply them. All of this blocks.

The folder has a `plan`, each change's `old/NUMBER` and `new/NUMBER`, and in `git` the copy's commits.
"""

import contextlib
import json
import os
import shutil
import stat
from pathlib import Path

import msgspec

from whorl.core import files
from whorl.core.log.location import Copy
from whorl.safety.copies import changes, repository
from whorl.safety.copies.in_kernel.plan import Job, Plan
from whorl.safety.copies.redirection import Redirection
from whorl.safety.sandbox import views

_PATHS = "paths"
_REFS = ("HEAD", "packed-refs", "shallow", "logs/refs/stash")


def stage(copy: Copy, job: Job, folder: Path) -> None:
    """Make the folder, which appears only once it is complete."""
    kept = keep_changes(copy)
    partial = folder.with_name(f".{folder.name}")
    shutil.rmtree(partial, ignore_errors=True)
    shutil.copytree(kept, partial, symlinks=True, copy_function=_link_or_copy)
    plan = Plan(job, copy.project, copy.name, copy.commit, json.loads((kept / _PATHS).read_bytes()))
    files.replace(partial / "plan", json.dumps(msgspec.to_builtins(plan)).encode())
    partial.rename(folder)
    files.sync_folder(folder.parent)


def keep_changes(copy: Copy) -> Path:
    """Put the changes of a copy whose agent has ended in a folder of their own, once, and return that."""
    kept = Path(copy.folder, "changes")
    if not kept.is_dir():
        partial = kept.with_name(f".{kept.name}")
        shutil.rmtree(partial, ignore_errors=True)
        try:
            _collect(copy, partial)
            partial.rename(kept)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return kept


def _collect(copy: Copy, partial: Path) -> None:
    found = changes.with_folders(copy)
    for name in ("old", "new"):
        (partial / name).mkdir(parents=True)
    for number, change in enumerate(found):
        if change.kind != "added":
            _copy(copy.base, change.path, partial / "old" / str(number), change.is_folder)
        if change.kind != "removed":
            new = partial / "new" / str(number)
            _copy(copy.files, change.path, new, change.is_folder)
            if not copy.is_layered:
                _lead_back(copy, change.path, new)
    if (copy.base / ".git").is_dir() and Path(copy.project, ".git").exists():
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):  # a cell has removed it
            _stage_commits(copy, partial / "git")
    files.replace(partial / _PATHS, json.dumps([change.path for change in found]).encode())


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


def _copy(top: Path, path: str, target: Path, is_folder: bool = False) -> None:
    if is_folder:
        target.mkdir()
    elif leads_to := changes.link_target(top, path):
        target.symlink_to(leads_to)
    else:
        with changes.open_file(top, path) as source, target.open("wb") as file:
            shutil.copyfileobj(source, file)
            os.fchmod(file.fileno(), os.fstat(source.fileno()).st_mode & 0o777 | stat.S_IRUSR)


def _lead_back(copy: Copy, path: str, staged: Path) -> None:
    """Make a link or an environment's script lead to the project, where it led to the copy."""
    back = Redirection(copy.root, Path(copy.project))
    if staged.is_symlink():
        target = back.in_text(os.readlink(staged))
        staged.unlink()
        staged.symlink_to(target)
    elif any((copy.files / folder / "pyvenv.cfg").exists() for folder in Path(path).parents):
        back.in_script(staged)


def _stage_commits(copy: Copy, target: Path) -> None:
    """Make a repository of the copy's refs and new objects. It has none of the settings that cells made."""
    root = views.on_disk(copy, copy.root)
    with changes.folder_of(root, ".git/HEAD") as git:
        objects = [path for path in _files(git, "objects") if not path.startswith("objects/info/")]
        if not objects:
            return
        for path in (*objects, *_files(git, "refs"), *_files(git, "reftable"), *_REFS):
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                if changes.link_target(root, f".git/{path}") is None:
                    _copy(root, f".git/{path}", target / path)
    for name in ("refs", "objects/info"):
        (target / name).mkdir(exist_ok=True)
    shutil.copyfile(copy.base / ".git/config", target / "config")
    borrowed = repository.folders(Path(copy.project, ".git"))[1] / "objects"
    (target / "objects/info/alternates").write_bytes(bytes(borrowed.resolve()))


def _files(git: int, folder: str) -> list[str]:
    """List the files below one of the folders in a git folder, without following links."""
    try:
        return [f"{above}/{name}" for above, _, names, _ in os.fwalk(folder, dir_fd=git) for name in names]
    except FileNotFoundError:
        return []
