"""A small repository with a bug and a later fix, and its row in SWE-bench's format."""

import json
import subprocess
from pathlib import Path
from typing import Any

BROKEN = "def add(a, b):\n    return a - b\n\n\ndef half(a):\n    return a / 2\n"
FIXED = BROKEN.replace("a - b", "a + b")
_OLD_TESTS = """import pytest
from calc import add, half

@pytest.mark.parametrize("name", ["two words", "/tmp/path"])
def test_half(name):
    assert half(4) == 2

@pytest.mark.skip
def test_skipped(): ...

def test_unlisted():
    assert False
"""
_NEW_TEST = "\ndef test_add():\n    assert add(40, 2) == 42\n"


def git(folder: Path, *words: str) -> str:
    command = [
        "git",
        "-c",
        "user.name=T",
        "-c",
        "user.email=t@example.com",
        "-c",
        "commit.gpgsign=false",
        *words,
    ]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def calculator(clone: Path) -> dict[str, Any]:
    """Make the repository at `clone`, and return the row."""
    files = {
        "src/calc.py": BROKEN,
        "tests/test_calc.py": _OLD_TESTS,
        "tests/test_obsolete.py": "",
        "notes.txt": "old\n",
        ".gitignore": "*.log\n",
    }
    for name, text in files.items():
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        (clone / name).write_text(text)
    git(clone, "init")
    git(clone, "add", ".")
    git(clone, "commit", "-m", "Begin")
    base = git(clone, "rev-parse", "HEAD").strip()
    (clone / "src/calc.py").write_text(FIXED)
    (clone / "tests/test_calc.py").write_text(_OLD_TESTS + _NEW_TEST)
    (clone / "tests/test_obsolete.py").unlink()
    git(clone, "commit", "-am", "The future")
    git(clone, "tag", "v2")
    kept = ["test_half[two", "test_half[/path]", "test_skipped"]
    return {
        "instance_id": "acme__calc-1",
        "repo": "acme/calc",
        "base_commit": base,
        "problem_statement": "add subtracts.",
        "hints_text": "",
        "patch": git(clone, "diff", base, "--", "src"),
        "test_patch": git(clone, "diff", base, "--", "tests"),
        "FAIL_TO_PASS": json.dumps(["tests/test_calc.py::test_add"]),
        "PASS_TO_PASS": json.dumps([f"tests/test_calc.py::{name}" for name in kept]),
        "version": "1.0",
    }
