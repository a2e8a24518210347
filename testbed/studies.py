"""Small evaluations for tests."""

import json
from pathlib import Path
from typing import Any

from testbed.scratch import Scratch


def task(folder: Path, instruction: str, test: str, **files: str) -> Path:
    """`files` start in its workspace."""
    for name in ("tests", "workspace"):
        (folder / name).mkdir(parents=True)
    (folder / "instruction.md").write_text(instruction)
    (folder / "tests" / "test.sh").write_text(test)
    for name, text in files.items():
        (folder / "workspace" / name).write_text(text)
    return folder


def configure(scratch: Scratch, more: str = "", tasks: str = 'kind = "folders"\npath = "tasks"') -> str:
    """Write eval.toml in the project."""
    (scratch.project / "eval.toml").write_text(f'[model]\nid = "mine/m"\n[tasks]\n{tasks}\n{more}')
    return "eval.toml"


def evaluate(scratch: Scratch, *arguments: str, out: str = "out") -> dict[str, Any]:
    """Run eval.toml, and return the last row of each task."""
    finished = scratch("eval", "eval.toml", "--out", out, *arguments, timeout=600)
    if finished.returncode or "Traceback" in finished.stderr:
        raise AssertionError(finished.stderr)
    return {row["task"]: row for row in rows(scratch.project / out)}


def rows(folder: Path) -> list[dict[str, Any]]:
    path = folder / "results.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
