"""A project's overlay: a virtual environment that sees Whorl's packages and takes all new ones."""

import fcntl
import hashlib
import os
import re
import shlex
import sys
import sysconfig
from pathlib import Path

from whorl import files
from whorl.interpreter import library_path


def site_packages(overlay: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", vars={"base": str(overlay)}))


def ensure(overlays: Path, project: Path) -> Path:
    """Create the overlay, or point it at this installation of Whorl if that has moved."""
    digest = hashlib.sha256(os.fsencode(project)).hexdigest()[:12]
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", project.name)[:40]
    overlay = overlays / f"{name}-{digest}-{sys.implementation.cache_tag}"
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
            for stale in (each for pattern in patterns for each in overlay.glob(pattern)):
                if stale.is_symlink():
                    stale.unlink()
            venv.EnvBuilder(symlinks=True).create(overlay)
            files.replace(link, wanted, 0o644)
    return overlay


def pip_command(*arguments: str) -> str:
    """For a shell in a kernel, whose `sys.executable` is the overlay's."""
    words = [sys.executable, "-I", "-m", "pip", "--disable-pip-version-check", *arguments]
    return f"PIP_USER=0 PIP_ROOT_USER_ACTION=ignore {shlex.join(words)}"


def is_standard(entry: str) -> bool:
    """Whether an entry of `sys.path` belongs to the standard library."""
    return entry == os.path.dirname(os.__file__) or entry.endswith(("lib-dynload", ".zip"))
