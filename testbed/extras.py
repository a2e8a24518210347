"""Environments with one of Whorl's heavy extras, for slow tests. They need a package index."""

import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent
UV = shutil.which("uv") or str(ROOT / ".tools" / "bin" / "uv")


def environment(
    folder: Path, extra: str, minor: int = 11, editable: bool = True, python: Path | None = None
) -> Path:
    """Returns its folder of programs. Python 3.`minor` or later must be given, on PATH, or in pyenv."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()  # whose shims stop uv's search
    fitting = (each for n in range(minor, 20) for each in pyenv.glob(f"versions/3.{n}.*/bin/python"))
    chosen = str(python or next(fitting, f">=3.{minor}"))
    subprocess.run(
        [UV, "venv", "-q", "--no-project", "--no-python-downloads", "--python", chosen, folder], check=True
    )
    package = ["-e"] * editable + [f"{ROOT}[{extra}]"]
    subprocess.run([UV, "pip", "install", "-q", "--python", folder / "bin" / "python", *package], check=True)
    return folder / "bin"
