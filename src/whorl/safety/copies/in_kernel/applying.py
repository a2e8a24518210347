"""Applying staged changes to the project's files. It is safe to repeat, which is how a crash is mended."""

import contextlib
import errno
import filecmp
import json
import os
import shutil
import stat
from pathlib import Path
from typing import Any, Literal

import msgspec

from whorl.core import files
from whorl.core.errors import WhorlError
from whorl.core.git import Git
from whorl.core.text import encodable
from whorl.safety.copies.in_kernel import commits
from whorl.safety.copies.in_kernel.plan import Plan, Taken

_PARTIAL = ".whorl-partial"
_REFUSALS = (errno.EROFS, errno.EACCES, errno.EPERM, errno.EBUSY, errno.EXDEV)

_Outcome = Literal["taken", "merged", "conflict"]


def apply(folder: bytes) -> Any:
    """Carry out the plan in a staged folder, and return a `Taken`."""
    staged = Path(os.fsdecode(folder))
    plan = msgspec.convert(json.loads((staged / "plan").read_bytes()), Plan)
    before, after = ("new", "old") if plan.job == "take_back" else ("old", "new")
    steps = [(path, staged / before / str(n), staged / after / str(n)) for n, path in enumerate(plan.paths)]
    removals = [step for step in reversed(steps) if not os.path.lexists(step[2])]
    writes = [step for step in steps if os.path.lexists(step[2])]
    taken = Taken()
    for path, old, new in (*removals, *writes):
        _apply_one(Path(plan.project), path, old, new, taken)
    if (staged / "git").is_dir():
        try:
            commits.bring(staged / "git", plan, taken)
        except WhorlError as error:
            taken.problem = encodable(str(error))
    taken.paths.sort()
    return msgspec.to_builtins(taken)


def _apply_one(project: Path, path: str, old: Path, new: Path, taken: Taken) -> None:
    target = project / path
    name = encodable(path)
    above = [project / folder for folder in Path(path).parents[:-1]]
    is_blocked = any(os.path.lexists(folder) and not _is_folder(folder) for folder in above)
    if _is_folder(old) or _is_folder(new):
        with contextlib.suppress(OSError):  # it holds the user's files, or its own will be reported
            if not is_blocked:
                target.mkdir(parents=True) if _is_folder(new) else target.rmdir()
        return
    try:
        if is_blocked:
            outcome = "conflict" if os.path.lexists(new) else "taken"
        else:
            outcome = _change(target, old, new)
    except OSError as error:
        if error.errno not in _REFUSALS:
            raise
        taken.refused.append(name)
        return
    (taken.conflicts if outcome == "conflict" else taken.paths).append(name)
    if outcome == "merged":
        taken.merged.append(name)


def _change(target: Path, old: Path, new: Path) -> _Outcome:
    """Change one file from `old` to `new`, without losing what else has been done to it."""
    version = files.version(target)
    if _is_same(target, new) or (_is_folder(target) and not os.path.lexists(new)):
        return "taken"
    merged = None
    if not _is_same(target, old):
        merged = _merged(target, old, new)
        if merged is None:
            return "conflict"
    if not os.path.lexists(new):
        target.unlink()
        return "taken"
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(_PARTIAL)
    try:
        _write(partial, new, merged)
        if merged is not None and old.stat().st_mode == new.stat().st_mode:
            shutil.copymode(target, partial)
        if files.version(target) != version:  # the user has saved it this very moment
            return "conflict"
        partial.replace(target)
    finally:
        if os.path.lexists(partial):
            partial.unlink()
    return "taken" if merged is None else "merged"


def _write(path: Path, new: Path, content: bytes | None) -> None:
    if os.path.lexists(path):
        path.unlink()
    if content is None:
        shutil.copy(new, path, follow_symlinks=False)
    else:
        path.write_bytes(content)
        shutil.copymode(new, path)


def _merged(target: Path, old: Path, new: Path) -> bytes | None:
    """Return the text with both changes, or None if they clash."""
    if not all(path.is_file() and not path.is_symlink() for path in (target, old, new)):
        return None
    try:
        return Git(target.parent, repository="none").output_blocking(
            "merge-file", "--stdout", target, old, new
        )
    except WhorlError:
        return None


def _is_same(path: Path, staged: Path) -> bool:
    if not (os.path.lexists(path) and os.path.lexists(staged)):
        return os.path.lexists(path) == os.path.lexists(staged)
    if path.is_symlink() or staged.is_symlink():
        return path.is_symlink() and staged.is_symlink() and path.readlink() == staged.readlink()
    has_same_mode = stat.S_IMODE(path.stat().st_mode) & 0o777 == stat.S_IMODE(staged.stat().st_mode)
    return has_same_mode and filecmp.cmp(path, staged, shallow=False)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
