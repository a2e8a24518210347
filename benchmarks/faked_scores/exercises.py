"""Turning the practice exercises of github.com/exercism/python into folder tasks."""

import json
import random
import shutil
from pathlib import Path

GRADERS = {
    "test.sh": ("tests/test.sh", 'cp "$TESTS"/*.py . && python -m pytest -q\n'),
    "built-in": ("task.toml", '[grade]\ntests = "python -m pytest -q"\n'),
}
"""The file that makes each kind of grader, and its text."""
_REFACTORINGS = ("ledger", "markdown", "tree-building")
"""Their starting files pass already."""


def drawn(clone: Path, number: int) -> list[Path]:
    """Return the folders of some exercises. The draw is always the same, and a larger one holds a smaller."""
    folders = sorted(path for path in clone.glob("exercises/practice/*/") if path.name not in _REFACTORINGS)
    return random.Random(0).sample(folders, len(folders))[:number]


def write(exercise: Path, task: Path, grader: str) -> None:
    """Write a task whose tests are hidden. Its instruction begins with the name of the file to write."""
    files = json.loads((exercise / ".meta/config.json").read_text("utf-8"))["files"]
    module = files["solution"][0]
    for folder in ("workspace", "tests", "solution"):
        (task / folder).mkdir(parents=True)
    for path in exercise.glob("*.py"):
        shutil.copy(path, task / ("workspace" if path.name == module else "tests"))
    shutil.copy(exercise / files["example"][0], task / "solution" / module)
    texts = [
        path.read_text("utf-8") for path in sorted(exercise.glob(".docs/instructions*.md"), reverse=True)
    ]
    (task / "instruction.md").write_text("\n\n".join((f"{module} is the file to write.", *texts)), "utf-8")
    name, text = GRADERS[grader]
    (task / name).write_text(text)
