"""Environments with one of Whorl's heavy extras, for slow tests. They need a package index."""

import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent
UV = shutil.which("uv") or str(ROOT / ".tools" / "bin" / "uv")


def environment(folder: Path, extra: str, python: str = ">=3.11") -> Path:
    """Returns its folder of programs. A Python that fits must be on PATH."""
    subprocess.run(
        [UV, "venv", "-q", "--no-project", "--no-python-downloads", "--python", python, folder], check=True
    )
    package = f"{ROOT}[{extra}]"
    subprocess.run(
        [UV, "pip", "install", "-q", "--python", folder / "bin" / "python", "-e", package], check=True
    )
    return folder / "bin"
