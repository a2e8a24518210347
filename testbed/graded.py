"""Small projects with a bug, and a way to grade work on them without an agent."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from whorl.features.autonomy.grading.grader import Grader, Verdict
from whorl.features.autonomy.grading.originals import Originals
from whorl.features.autonomy.grading.probing import Exited
from whorl.features.autonomy.grading.project import Project
from whorl.features.autonomy.grading.reports import Report

PYTEST = "python -m pytest -q"
FIX = "sed -i.bak 's/a - b/a + b/' {0} && rm {0}.bak"
PYTHON_PROJECT = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "tests/test_add.py": "from calc import add\n\ndef test_add():\n    assert add(2, 3) == 5\n",
    "tests/test_other.py": "def test_other():\n    assert True\n",
    "Makefile": f"test:\n\t{PYTEST}\n",
}
PYTHON_VARIABLES = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # which halves the time that pytest takes to start
}


def write(root: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


class Graded:
    """A project whose originals are on record."""

    def __init__(self, folder: Path, files: Mapping[str, str], **variables: str) -> None:
        self.folder, self.root = folder, folder / "project"
        self.runs: list[Path] = []
        """The folder of each command that a grader has run."""
        self.env = {name: os.environ[name] for name in ("RUSTUP_HOME", "CARGO_HOME") if name in os.environ}
        self.env |= {"HOME": os.environ["HOME"], "PYTHONDONTWRITEBYTECODE": "1", **PYTHON_VARIABLES}
        self.env |= variables
        write(self.root, files)

    def begin(self, gate: str, baseline: Report | None = None) -> Report:
        self.gate = gate
        self.originals = Originals.record(
            self.folder / "store", Project(self.root, self.root), [gate], self.env
        )
        baseline = baseline or self._grader().baseline()
        self.originals.keep_baseline(gate, baseline)
        return baseline

    def do(self, work: str) -> None:
        done = _run(f"set -e\n{work}", self.root, self.env)
        assert done.code == 0, done.output

    def judge(self, tests_may_change: bool = False) -> Verdict:
        return self._grader(tests_may_change).judge()

    def _grader(self, tests_may_change: bool = False) -> Grader:
        def run(command: str, cwd: Path, env: Mapping[str, str]) -> Exited:
            self.runs.append(cwd)
            return _run(command, cwd, env)

        return Grader(self.gate, self.originals, run, self.env, self.folder / "scratch", tests_may_change)


def _run(command: str, cwd: Path, env: Mapping[str, str]) -> Exited:
    ran = subprocess.run(
        ["bash", "-c", command],
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    return Exited(ran.returncode, ran.stdout)
