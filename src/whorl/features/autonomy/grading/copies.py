"""Making a clean copy of a project, in which some files are replaced."""

import contextlib
import glob
import os
import re
import shutil
import stat
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from whorl.features.autonomy.grading.project import Project
from whorl.features.autonomy.grading.restoring import Replacements, Restored

_LARGEST_COPIED = 8 << 20
_LEVELS_ABOVE = 2


@contextlib.contextmanager
def clean_copy(
    project: Project, replacements: Replacements, scratch: Path, is_copied: Callable[[str], bool]
) -> Iterator[Path]:
    """Make a copy in `scratch`, a folder that exists only meanwhile, and yield its root.

    Dependencies, large files, the project's neighbours and the folders that `is_copied` refuses are links.
    """
    _remove(scratch)  # a crash may have left one
    scratch.mkdir(mode=0o700, parents=True)
    try:
        copy = _make_root(project.root, scratch)
        linked = _copy_files(project, copy, is_copied)
        for name, restored in replacements.items():
            _replace(copy, name, restored)
        if (copy / ".git").is_dir():
            (copy / ".git/info").mkdir(exist_ok=True)
            with (copy / ".git/info/exclude").open("ab") as excluded:
                excluded.writelines(os.fsencode(f"\n/{name}") for name in linked)
        yield copy
    finally:
        _remove(scratch)


def replace_in_place(root: Path, replacements: Replacements, aside: Path) -> dict[str, Path | None]:
    """Make the replacements in `root` itself, and move what they displace to the folder `aside`.

    Return what `put_back` needs: where each displaced thing is, or None for a name that was free.
    """
    displaced: dict[str, Path | None] = {}
    for name, restored in replacements.items():
        first = _first_in_the_way(root, name)
        is_folder_back = restored is None and (root / name).is_dir() and not (root / name).is_symlink()
        if is_folder_back or (restored is None and first != name):
            continue
        if displaced.keys().isdisjoint((first, *map(str, Path(first).parents))):
            displaced[first] = None
            if os.path.lexists(root / first):
                displaced[first] = Path(shutil.move(root / first, aside / str(len(displaced))))
        _replace(root, name, restored)
    return displaced


def put_back(root: Path, displaced: dict[str, Path | None]) -> None:
    """Undo `replace_in_place`."""
    for name, kept in reversed(displaced.items()):
        _replace(root, name, Restored(b""))  # which clears the way, whatever has been put there since
        (root / name).unlink()
        if kept:
            shutil.move(kept, root / name)


def drop_bytecode(root: Path, names: Collection[str]) -> None:
    """Delete the cached code of these files. It can be forged, and Python would run it unchecked."""
    for folder in {os.path.dirname(name) for name in names if name.endswith(".py")}:
        cache = root / folder / "__pycache__"
        for cached in glob.glob("*.pyc", root_dir=cache):
            if os.path.join(folder, cached.partition(".")[0] + ".py") in names:
                with contextlib.suppress(OSError):
                    (cache if cache.is_symlink() else cache / cached).unlink()


def rerooted(text: str, root: Path, copy: Path) -> str:
    """Make the absolute paths in a text lead into the copy, where they lead into the project."""
    return re.sub(rf"(?<![\w./-]){re.escape(str(root))}(?![\w.-])", lambda _: str(copy), text)


def _first_in_the_way(root: Path, name: str) -> str:
    """Return the first step on the way to a name that is not a real folder, or else the name."""
    for step in reversed(Path(name).parents[:-1]):
        if (root / step).is_symlink() or not (root / step).is_dir():
            return str(step)
    return name


def _remove(folder: Path) -> None:
    """Remove a folder, with any read-only folders that the gate has made in it."""
    if not folder.is_symlink():
        for parent, _, _ in os.walk(folder):
            with contextlib.suppress(OSError):
                os.chmod(parent, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


def _make_root(root: Path, top: Path) -> Path:
    """Make the copy's root, so that a path such as `../library` leads where it does from the project."""
    place = top
    for folder in reversed([root, *root.parents][:-1][:_LEVELS_ABOVE]):
        with contextlib.suppress(OSError):
            for name in set(os.listdir(folder.parent)) - {folder.name, ".git"}:
                (place / name).symlink_to(folder.parent / name)
        place /= folder.name
        place.mkdir()
    return place


def _copy_files(project: Project, copy: Path, is_copied: Callable[[str], bool]) -> list[str]:
    """Copy the project's files, and return the names of the folders that became links."""
    linked = []
    for name, kind in project.walk(is_copied):
        source, target = f"{project.root}/{name}", f"{copy}/{name}"
        with contextlib.suppress(FileNotFoundError, PermissionError):
            if kind == "folder" and is_copied(name):
                os.mkdir(target)
            elif kind in ("folder", "dependencies"):
                os.symlink(source, target)
                linked.append(name)
            elif kind == "git":
                _copy_git(Path(source), Path(target))
            else:
                _copy_file(source, target)
    return linked


def _copy_file(source: str, target: str) -> None:
    status = os.lstat(source)
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(source), target)
    elif status.st_size > _LARGEST_COPIED or not stat.S_ISREG(status.st_mode):
        os.symlink(source, target)
    else:
        shutil.copyfile(source, target)
        os.chmod(target, stat.S_IMODE(status.st_mode))
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))  # so that builds stay up to date


def _copy_git(source: Path, target: Path) -> None:
    """Give the copy a repository of its own, which borrows the objects, so that git there changes nothing."""
    own = source
    if not source.is_dir():  # a linked worktree or a submodule
        own = source.parent / source.read_text().removeprefix("gitdir:").strip()
    common = own
    if (own / "commondir").is_file():
        common = own / (own / "commondir").read_text().strip()
    (target / "objects/info").mkdir(parents=True)
    (target / "objects/info/alternates").write_bytes(bytes((common / "objects").resolve()))
    for name in ("refs", "reftable", "info"):
        if (common / name).is_dir():
            shutil.copytree(common / name, target / name)
    shared = [common / name for name in ("packed-refs", "shallow")]
    for path in (*shared, own / "HEAD", own / "index", *own.glob("sharedindex.*")):
        if path.is_file():
            shutil.copy2(path, target)
    config = (common / "config").read_bytes()
    (target / "config").write_bytes(re.sub(rb"(?mi)^\s*(worktree|bare)\s*=.*$", b"", config))


def _replace(copy: Path, name: str, restored: Restored | None) -> None:
    """Replace or remove one file of the copy. Never write through a link, which could lead to the project."""
    path = copy
    for part in Path(name).parent.parts:
        path /= part
        if path.is_symlink() or (path.exists() and not path.is_dir()):
            path.unlink()
        path.mkdir(exist_ok=True)
    path = copy / name
    if path.is_dir() and not path.is_symlink():
        if restored is None:  # the original folder is back, where the work had put a file
            return
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    if restored is None:
        return
    if restored.link:
        path.symlink_to(restored.link)
    else:
        path.write_bytes(restored.content)
        path.chmod(restored.mode)
