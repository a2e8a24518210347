"""Making and removing private copies of a project.

The copies that are made together share one folder:

    base/      the project as it was, which nothing changes
    objects/   git's objects, which every copy borrows
    copies     the list of the copies, which is written last
    1/ 2/ ...  each copy: its `files`, `tmp`, `jobs` and `ports`

A layered copy is an overlay mount on `base`, so its `files` has only what it has changed. Where the system
has no such mounts, `files` is a whole copy. Once the work is over, only each copy's `changes` are kept.
"""

import asyncio
import contextlib
import os
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from whorl.core import files
from whorl.core.errors import WhorlError
from whorl.core.git import Git
from whorl.core.log.location import Copy
from whorl.core.tasks import uninterrupted
from whorl.safety.copies import changes, staging, trees
from whorl.safety.copies.redirection import Redirection
from whorl.safety.sandbox import views
from whorl.safety.sandbox.confinement.abilities import abilities_soon
from whorl.safety.sandbox.confinement.rules import HIDE, PathRules

_LIST = "copies"
_REMOVED = ".removed"


async def make(
    project: Path, place: Path, count: int, shared: Collection[Path], rules: PathRules
) -> list[Copy]:
    """Make copies of a project in the new folder `place`, or return those that were made there before.

    Neither the `shared` folders nor what the sandbox's `rules` hide are copied. Raises `WhorlError`.
    """
    with contextlib.suppress(FileNotFoundError):
        return msgspec.json.decode((place / _LIST).read_bytes(), type=list[Copy])
    delete(place)  # what a crash has left
    inside = [path for path in shared if path.is_relative_to(project)]
    try:
        place.mkdir(mode=0o700, parents=True)
        commit = await _freeze(project, place, rules, inside)
        for folder in inside:
            (place / "base" / folder.relative_to(project)).mkdir()
        first = Copy(str(place / "1"), str(project), True, commit, tuple(map(str, inside)))
        copies = [replace(first, folder=str(place / str(number))) for number in range(1, count + 1)]
        for copy in copies:
            for name in ("tmp", "ports", "work"):
                Path(copy.folder, name).mkdir(parents=True)
        if not await _mount(copies):
            copies = [await _fill(replace(copy, is_layered=False)) for copy in copies]
        files.replace(place / _LIST, msgspec.json.encode(copies), durable=False)
    except BaseException as error:
        delete(place)
        if isinstance(error, OSError):
            raise WhorlError(f"The project could not be copied: {error}.") from None
        raise
    return copies


async def another(copy: Copy, number: int) -> Copy:
    """Make one more copy of the same `base`, as that is now. Raises `WhorlError`."""
    new = replace(copy, folder=str(copy.base.with_name(str(number))))
    try:
        for name in ("tmp", "ports", "work"):
            Path(new.folder, name).mkdir(parents=True)
        if new.is_layered and await _mount([new]):
            return new
        return await _fill(replace(new, is_layered=False))
    except OSError as error:
        raise WhorlError(f"The project could not be copied: {error}.") from None


def shrink(copies: Sequence[Copy]) -> None:
    """Free all but the changes of copies that were made together. This blocks.

    A copy whose changes cannot be read, or do not fit on the disk, stays whole, and so does what they share.
    """
    shrunk = []
    for copy in copies:
        with contextlib.suppress(WhorlError, OSError):
            staging.keep_changes(copy)
            shrunk.append(copy)
        views.close_all_in(Path(copy.folder))
    unneeded = [Path(copy.folder, name) for copy in shrunk for name in ("files", "work", "tmp", "jobs")]
    if shrunk and len(shrunk) == len(copies):
        unneeded += (copies[0].base, copies[0].base.with_name("objects"))
    for folder in unneeded:
        with contextlib.suppress(OSError):  # then it goes when the copy is removed
            delete(folder)


def remove(copy: Copy) -> None:
    """Remove a copy, and with the last one all that they shared. The disk is freed later."""
    place = copy.base.parent
    others = [folder for folder in place.glob("[0-9]*") if folder != Path(copy.folder)]
    delete(Path(copy.folder) if others else place)


def delete(folder: Path) -> None:
    """Take a folder away at once, and delete it in the background, with any that a crash has left."""
    if not folder.exists():
        return
    views.close_all_in(folder)
    removed = folder.parent / _REMOVED
    while folder.exists():
        removed.mkdir(exist_ok=True)
        with contextlib.suppress(FileNotFoundError):  # an earlier deletion has just ended
            folder.rename(removed / os.urandom(8).hex())
    trees.delete_soon(removed)


async def _freeze(project: Path, place: Path, rules: PathRules, shared: Collection[Path]) -> str:
    """Copy the project to `base`. Return the commit that it has checked out, if there is one."""
    base = place / "base"
    hidden = (Path(path) for path, rule in rules.items() if rule == HIDE)
    left_out = {*shared, *(path for path in hidden if path.is_relative_to(project))}
    await trees.copy_project(project, base, rules, left_out)
    if not (base / ".git").is_dir():
        return ""
    git = Git(base, {"PATH": os.environ.get("PATH", os.defpath)}, avoid_side_effects=True, repository="here")
    return await git.find("rev-parse", "--verify", "--quiet", "HEAD") or ""


async def _mount(copies: list[Copy]) -> bool:
    """Mount the copies as layers. Return False if this system or this file system cannot."""
    if not (await abilities_soon()).namespaces:
        return False
    for copy in copies:
        copy.files.mkdir()
        shutil.copymode(copy.base, copy.files)
    try:
        # A layer marks folders in this way. Without it the mount succeeds, and then cannot remove a folder.
        os.setxattr(copies[0].folder, "user.whorl", b"")
        for copy in copies:
            await uninterrupted(asyncio.to_thread(views.holder, copy))
    except (WhorlError, OSError):
        views.close_all_in(copies[0].base.parent)
        for copy in copies:
            copy.files.rmdir()
        return False
    return True


async def _fill(copy: Copy) -> Copy:
    """Give a copy all the files, and make its links and environments lead to itself."""
    await trees.copy(copy.base, copy.files)
    project = Path(copy.project)
    redirection = Redirection(project, copy.root)
    redirected = await uninterrupted(asyncio.to_thread(redirection.in_copy, project, copy.root))
    changes.mark_start(copy, redirected)
    return copy
