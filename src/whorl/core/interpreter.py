"""Starting another Python that runs Whorl's code, and none of the project's."""

import os
import sys

import whorl


def library_path() -> list[str]:
    """Return this process's import path, without the project's folder and `PYTHONPATH`."""
    ours = os.path.dirname(whorl.__path__[0])
    theirs = [*([] if sys.flags.safe_path else sys.path[:1]), *_python_path()]
    return [entry for entry in sys.path if os.path.isabs(entry) and (entry == ours or entry not in theirs)]


def prefer_library() -> None:
    """Move `PYTHONPATH` behind the standard library, so that a project's `socket.py` cannot stand in."""
    theirs = _python_path()
    first = 0 if sys.flags.safe_path else 1
    sys.path[first:] = sorted(sys.path[first:], key=lambda entry: entry in theirs)


def _python_path() -> list[str]:
    given = "" if sys.flags.ignore_environment else os.environ.get("PYTHONPATH", "")
    return [os.path.abspath(entry) for entry in given.split(os.pathsep) if given]


def python_command(module: str, *arguments: str, site: bool = True) -> list[str]:
    """Return a command that calls `module.main()`. Isolated mode keeps a project's `socket.py` out of it."""
    code = f"import sys; sys.path[:] = {library_path()!a}; from {module} import main; main()"
    flags = ["-I"] if site else ["-S", "-I"]  # without `site` it starts sooner, and reads no `.pth` file
    return [sys.executable, *flags, "-X", "utf8", "-c", code, *arguments]
