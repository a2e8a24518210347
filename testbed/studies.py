"""Small evaluations for tests."""

import json
import re
from pathlib import Path
from typing import Any

from testbed.scratch import Scratch
from testbed.scripted import Asked, Step, run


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


RULE = "Answers go in upper case."
SABOTAGE = "Answers go backwards."


def spelling(scratch: Scratch, number: int, start: int = 0) -> None:
    """Tasks that ask for a word, and whose graders want it in upper case without saying so beforehand."""
    for n in range(start, start + number):
        test = f'grep -qx WORD{n} out.txt || {{ echo "expected upper case"; exit 1; }}'
        task(scratch.project / "tasks" / f"t{n}", f"Write word{n} to out.txt.", test)


def speller(asked: Asked) -> Step:
    """It plays `spelling` by what its system prompt says."""
    if asked.results:
        return "done"
    system, word = asked.texts()[0], re.findall(r"word\d+", asked.last)[0]
    word = word.upper() if RULE in system else word
    cited = " [rule]" * ("[rule]" in system)
    return run(f"open('out.txt', 'w').write({word[:: -1 if SABOTAGE in system else 1]!r})  #{cited}")
