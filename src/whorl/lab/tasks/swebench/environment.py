"""The virtual environment in which a SWE-bench task's agent and tests run."""

import json
import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from whorl.core import processes
from whorl.core.errors import UsageError
from whorl.core.text import clip_middle, decode_output
from whorl.lab.isolation.sandbox import RolloutSandbox

_DESCRIBE = (
    "import json, sys;"
    "packages = [path for path in sys.path if path.endswith('-packages')];"
    "print(json.dumps([[sys.prefix, sys.base_prefix], packages]))"
)
_SOURCE_FOLDERS = ("src", "lib")
_PYTEST = '#!/bin/sh\nexec "$(dirname "$0")/python" -m pytest "$@"\n'


@dataclass(frozen=True)
class Python:
    program: str
    folders: tuple[str, ...]
    """Where it is installed."""
    packages: tuple[str, ...]
    """The folders of its packages."""


def describe(given: str | None, base: Path) -> Python:
    """Find a Python by its name, its path or its environment's folder. Raises `UsageError`."""
    path = Path(os.path.abspath(base / os.path.expanduser(given or "python3")))
    if given and path.exists():
        program = str(path / "bin" / "python" if path.is_dir() else path)
    else:
        program = shutil.which(given or "python3") or (str(path) if given else sys.executable)
    try:
        code, output, errors = processes.run_blocking([program, "-I", "-c", _DESCRIBE], None, 60)
        if code:
            raise ValueError(clip_middle(decode_output(errors).strip(), 300))
        folders, packages = json.loads(output)
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"tasks.python: {program} is not a Python that runs: {error}") from None
    return Python(program, (*folders, *packages), tuple(packages))


def variables(folder: Path, sandbox: RolloutSandbox) -> dict[str, str]:
    """Return the variables that activate the environment in `folder`."""
    return {"VIRTUAL_ENV": str(folder), "PATH": f"{folder}/bin:{sandbox.env.get('PATH', os.defpath)}"}


async def make(
    folder: Path, python: Python, setup: str | None, sandbox: RolloutSandbox, seconds: float
) -> str:
    """Make an environment that imports the workspace's code, and then the packages of `python`.

    Run `setup` in it. Return what went wrong, if anything did.
    """
    folder.mkdir()

    async def problem_in(step: str, command: str) -> str:
        try:
            code, output = await sandbox.run(command, variables(folder, sandbox), seconds, writable=[folder])
        except TimeoutError:
            return f"{step} took over {seconds:g} s."
        return f"{step} exited with {code}: {clip_middle(output, 600)}" if code else ""

    venv = shlex.join([python.program, "-I", "-m", "venv", str(folder)])
    command = f"{venv} || {venv} --without-pip" if setup else f"{venv} --without-pip"
    if problem := await problem_in("Making a virtual environment", command):
        return problem
    sources = [sandbox.workspace / name for name in _SOURCE_FOLDERS if (sandbox.files / name).is_dir()]
    lines = [str(path) for path in (*sources, sandbox.workspace)]
    lines += [f"import site; site.addsitedir({path!a})" for path in python.packages]
    for packages in folder.glob("lib/*/site-packages"):
        (packages / "workspace.pth").write_text("\n".join(lines) + "\n")
    (folder / "bin" / "pytest").write_text(_PYTEST)
    (folder / "bin" / "pytest").chmod(0o755)
    return await problem_in("The setup command", setup) if setup else ""
