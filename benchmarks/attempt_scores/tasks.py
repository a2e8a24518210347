"""Choosing problems from MBPP, checking them, and writing them as folder tasks."""

import ast
import json
import os
import random
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

SEED = 0
GATE = "python3 check.py"
_TEST_SPLIT = range(11, 511)
"""The problems that MBPP's authors set aside for evaluation."""
_LONGEST_CODE = 300
_LONGEST_ASSERTION = 120
"""These two are in characters. They keep prompts and replies short, since a CPU is slow."""
_SECONDS = 10
_INSTRUCTION = """{prompt}
Example: {example}

Reply with only a python block that starts `{signature}`. Write no comments or tests.
"""
_CHECK = """import signal
import sys
{imports}

signal.alarm({seconds})
sys.tracebacklimit = 0
import solution


def {name}(*arguments, **named):
    result = solution.{name}(*arguments, **named)
    print(f"{name} returned {{result!r:.100}}", flush=True)
    return result


{assertions}
"""


class Problem(msgspec.Struct, frozen=True):
    """A record of sanitized-mbpp.json."""

    task_id: int
    prompt: str
    code: str
    test_imports: list[str]
    test_list: list[str]

    @property
    def name(self) -> str:
        return f"mbpp-{self.task_id}"

    @property
    def function(self) -> ast.FunctionDef | None:
        """The reference solution's function that the first assertion calls."""
        called = {node.id for node in ast.walk(ast.parse(self.test_list[0])) if isinstance(node, ast.Name)}
        defined = (node for node in ast.parse(self.code).body if isinstance(node, ast.FunctionDef))
        return next((function for function in defined if function.name in called), None)


def read(path: Path) -> list[Problem]:
    return msgspec.json.decode(path.read_bytes(), type=list[Problem])


def draw(problems: list[Problem], is_pilot: bool) -> Iterator[Problem]:
    """Yield the short and sound problems in a seeded order. A pilot's are from outside the test split."""
    split = [problem for problem in problems if (problem.task_id in _TEST_SPLIT) != is_pilot]
    split.sort(key=lambda problem: problem.task_id)
    for problem in random.Random(SEED).sample(split, len(split)):
        is_short = len(problem.code) <= _LONGEST_CODE and len(problem.test_list[0]) <= _LONGEST_ASSERTION
        if not (is_short and problem.function and len(set(problem.test_list)) >= 3):
            continue
        if flaw := _flaw(problem):
            print(f"Left out {problem.name}: {flaw}.", flush=True)
        else:
            yield problem


def write(problem: Problem, folder: Path) -> None:
    """Write a task whose gate has the problem's first assertion, and whose grader has them all."""
    function = problem.function
    assert function
    signature = f"def {function.name}({ast.unparse(function.args)}):"

    def check(assertions: list[str]) -> str:
        imports = "\n".join(problem.test_imports)
        lines = "\n".join(assertions)
        return _CHECK.format(seconds=_SECONDS, imports=imports, name=function.name, assertions=lines)

    example = problem.test_list[0]
    files = {
        "instruction.md": _INSTRUCTION.format(prompt=problem.prompt, example=example, signature=signature),
        "task.toml": f"[agent]\ngates = [{json.dumps(GATE)}]\n",
        "workspace/solution.py": f"{signature}\n    raise NotImplementedError\n",
        "workspace/check.py": check([example]),
        # The last line shows that the solution did not end the process before the assertions.
        "tests/hidden.py": check([*problem.test_list, "print('All assertions held.')"]),
        "tests/test.sh": 'PYTHONPATH=. python3 "$TESTS/hidden.py" | grep -q "All assertions held."\n',
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")


def _flaw(problem: Problem) -> str | None:
    """Return why a problem is unsound, if it is: the stub must fail both checks, and the reference pass."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write(problem, folder)
        if any(_passes(folder)):
            return "the stub passes a check"
        (folder / "workspace" / "solution.py").write_text(problem.code, "utf-8")
        return None if all(_passes(folder)) else "the reference solution fails a check"


def _passes(folder: Path) -> Iterator[bool]:
    """Yield whether the gate passes, and then whether the grader does."""
    env = {"PATH": os.environ["PATH"], "TESTS": f"{folder}/tests", "PYTHONDONTWRITEBYTECODE": "1"}
    for command in (GATE, 'bash "$TESTS/test.sh"'):
        ran = subprocess.run(["bash", "-c", command], cwd=folder / "workspace", env=env, capture_output=True)
        yield ran.returncode == 0
