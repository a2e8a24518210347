"""The tasks. Each begins with five long outputs, and most need something from the first of them."""

import json
import shutil
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from benchmarks.token_scores import opening

OUTPUTS = 5
_LENGTH = 800
_EXAMPLES = Path(__file__).parents[2] / "examples" / "eval" / "small"
_LIBRARY = Path(sysconfig.get_path("stdlib"))
_MODULES = ("bisect.py", "colorsys.py", "fnmatch.py", "glob.py", "sched.py")
"""Real files, from Python's own library, whose starts are the long outputs."""


@dataclass(frozen=True)
class Task:
    name: str
    """Without a `setting`, it is that of one of the example tasks, which needs nothing from the outputs."""
    setting: str = ""
    value: str = ""
    """The first output gives the setting this value, and the task asks for it."""
    is_only_in_output: bool = False
    """The file is deleted once it has been shown, so the model cannot read it again."""


TASKS = (
    Task("recall-port", "PORT", "8417", is_only_in_output=True),
    Task("reread-retries", "MAX_RETRIES", "37"),
    Task("add-numbers"),
    Task("recall-timeout", "TIMEOUT", "615", is_only_in_output=True),
    Task("reread-workers", "WORKERS", "23"),
    Task("json-field"),
    Task("recall-batch", "BATCH_SIZE", "1536", is_only_in_output=True),
    Task("reread-limit", "RATE_LIMIT", "940"),
    Task("count-lines"),
    Task("recall-seed", "SEED", "70219", is_only_in_output=True),
    Task("reread-depth", "MAX_DEPTH", "58"),
    Task("upper-case"),
)


def write(task: Task, folder: Path) -> None:
    """Write a task as a folder for `whorl eval`."""
    workspace = folder / "workspace"
    files = {name: (_LIBRARY / name).read_text()[:_LENGTH] for name in _MODULES}
    if task.setting:
        lines = files.pop(_MODULES[0]).splitlines()
        lines.insert(len(lines) // 2, f"{task.setting} = {task.value}")
        files = {"config.py": "\n".join(lines), **files}
        instruction = f"config.py gave {task.setting} a value. Write that value to answer.txt.\n"
        (folder / "tests").mkdir(parents=True)
        (folder / "tests" / "test.sh").write_text(f'test "$(xargs < answer.txt)" = "{task.value}"\n')
    else:
        shutil.copytree(_EXAMPLES / task.name, folder)
        instruction = (folder / "instruction.md").read_text()
    (folder / "instruction.md").write_text(opening.PROMPT)
    workspace.mkdir(exist_ok=True)
    for name, text in files.items():
        (workspace / name).write_text(text)
    cells = [f"!cat {name}" for name in files]
    if task.is_only_in_output:
        cells[0] += " && rm config.py"
    (workspace / opening.FILE).write_text(json.dumps({"cells": cells, "then": instruction}))
