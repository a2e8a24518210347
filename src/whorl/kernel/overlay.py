"""A project's overlay: a virtual environment that sees Whorl's packages and takes all new ones."""

import fcntl
import hashlib
import os
import re
import shlex
import sys
import sysconfig
from pathlib import Path

from whorl.core import files
from whorl.core.interpreter import library_path


def site_packages(overlay: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", vars={"base": str(overlay)}))


def _location(overlays: Path, project: Path) -> Path:
    digest = hashlib.sha256(os.fsencode(project)).hexdigest()[:12]
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", project.name)[:40]
    return overlays / f"{name}-{digest}-{sys.implementation.cache_tag}"


def ensure(overlays: Path, project: Path) -> Path:
    """Create the overlay, or point it at this installation of Whorl if that has moved."""
    overlay = _location(overlays, project)
    link = site_packages(overlay) / "whorl.pth"
    paths = [entry for entry in library_path() if not is_standard(entry)]
    wanted = os.fsencode("".join(f"{line}\n" for line in (f"# {sys.executable}", *paths)))

    def is_current() -> bool:
        return link.exists() and link.read_bytes() == wanted and (overlay / "bin" / "python").exists()

    if is_current():
        return overlay
    import venv

    overlay.mkdir(parents=True, exist_ok=True)
    with overlay.with_name(f"{overlay.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not is_current():
            # Cells can write here, and nothing must be written through a link that one has left.
            patterns = ("*", "bin/*", "include/*", "lib/*", "lib/*/site-packages")
            for stale in (path for pattern in patterns for path in overlay.glob(pattern)):
                if stale.is_symlink():
                    stale.unlink()
            venv.EnvBuilder(symlinks=True).create(overlay)
            files.replace(link, wanted, 0o644)
    return overlay


def move(overlays: Path, old_project: Path, new_project: Path) -> None:
    """Give a moved project's packages to its overlay at the new path. Any that this has already are kept."""
    old = _location(overlays, old_project)
    if not old.is_dir():
        return
    new = ensure(overlays, new_project)
    renamed = {os.fsencode(old): os.fsencode(new), os.fsencode(old_project): os.fsencode(new_project)}
    old_paths = re.compile(b"(?:%b)(?![\\w.-])" % b"|".join(map(re.escape, renamed)))

    def move_contents(source: Path, target: Path) -> None:
        for path in list(source.iterdir()):
            moved = target / path.name
            if _is_real_folder(path) and _is_real_folder(moved) and source != site_packages(old):
                move_contents(path, moved)
            elif not os.path.lexists(moved):
                path.rename(moved)
                if _holds_paths(moved):
                    text = old_paths.sub(lambda found: renamed[found[0]], moved.read_bytes())
                    files.replace(moved, text, moved.stat().st_mode & 0o777)

    move_contents(old, new)


def _is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _holds_paths(path: Path) -> bool:
    """Return whether it is a script or the link of an editable install, into which pip writes whole paths."""
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix == ".pth" or path.name.startswith("__editable__") or file.read(2) == b"#!"


def pip_command(*arguments: str) -> str:
    """Return a shell command that runs pip on the overlay. It works only inside a kernel."""
    words = [sys.executable, "-I", "-m", "pip", "--disable-pip-version-check", *arguments]
    return f"PIP_USER=0 PIP_ROOT_USER_ACTION=ignore {shlex.join(words)}"


def is_standard(entry: str) -> bool:
    """Return whether an entry of `sys.path` belongs to the standard library."""
    return entry == os.path.dirname(os.__file__) or entry.endswith(("lib-dynload", ".zip"))
