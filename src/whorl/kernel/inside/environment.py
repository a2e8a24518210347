"""Giving a new kernel its session's directory, environment, confinement and import path."""

import os
import site
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from whorl.kernel import frames, overlay
from whorl.kernel.supervision import supervisor

# No program may wait for a person. `true` as an editor accepts the text that git proposes.
_UNATTENDED = {
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "true"),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "cat"),
    "GIT_TERMINAL_PROMPT": "0",
    "DEBIAN_FRONTEND": "noninteractive",
    "PIP_NO_INPUT": "1",
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PYTHONUNBUFFERED": "1",
}


class _ProjectsTests:
    """An import hook that finds a project's package `test`, which Python's own tests would hide."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [""]) if name == "test" else None


def enter(start: frames.Start, confine: Callable[..., None] | None, host: int) -> None:
    """Set this process up as `start` says. A supervised kernel sends its listener on the socket `host`."""
    os.chdir("/")
    if start.umask is not None:
        os.umask(start.umask)
    os.environb.clear()
    os.environb.update(start.env)
    os.environ.update(_UNATTENDED, PWD=start.cwd)
    # Last, so that the project's own tools win over those that `%pip` installed.
    os.environ["PATH"] = f"{os.environ.get('PATH', os.defpath)}{os.pathsep}{start.overlay}/bin"
    time.tzset()
    tempfile.tempdir = None
    sys.argv = [""]
    # A cached module can be stale when its source is edited twice in a second, and is litter anyway.
    sys.dont_write_bytecode = True
    sys.executable = f"{start.overlay}/bin/python"
    # Before the overlay joins the path: its `.pth` files are code that a cell may have written.
    if confine and start.confinement:
        enforcers = supervisor.load_enforcers(start.policies)
        confine(**start.confinement.options)
        if enforcers:
            supervisor.begin(enforcers, host)
    os.chdir(start.cwd)  # only now, since a folder of a private copy may exist only in the sandbox
    _arrange_imports(overlay.site_packages(Path(start.overlay)))


def _arrange_imports(packages: Path) -> None:
    """Order the import path: the standard library, the project, the overlay, Whorl's own packages."""
    standard = [entry for entry in sys.path if overlay.is_standard(entry)]
    ours = [entry for entry in sys.path if entry not in standard]
    extra = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    sys.path[:] = [*standard, "", *extra]
    sys.meta_path.insert(0, _ProjectsTests())
    site.addsitedir(str(packages))
    sys.path += [entry for entry in ours if entry not in sys.path]
