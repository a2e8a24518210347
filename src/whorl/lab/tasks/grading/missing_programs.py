"""Telling a grader that lacks a program from work that lacks one."""

import re
import shutil
from pathlib import Path

from whorl.core.text import decode
from whorl.lab.tasks.task import GraderFailure

_NOT_FOUND = 127
"""The exit code of a shell whose command does not exist."""
_SHELL_SAYS = re.compile(
    r"(?m)^(?P<script>[^\n]+?): (?:line )?\d+: (?:exec: )?(?P<name>[^\s:]+): (?:command )?not found$"
)
_PYTHON_SAYS = re.compile(r"\S*python[\d.]*: No module named pytest")


def require_none(code: int, output: str, instruction: str, tests: Path, command: str | None) -> None:
    """Raise `GraderFailure` if a grader gave 0 because this machine lacks a program that the grader runs.

    The grader is `command`, or else the scripts in `tests`. A program is the agent's to write if it is named
    by a path, or if the instruction names it and the grader looks for it on a `PATH` of its own.
    """
    scripts = [decode(path.read_bytes()) for path in tests.rglob("*.sh") if path.is_file()]
    grader = "\n".join((command or "", *scripts))
    last_line = output.rpartition("\n")[2]
    if _PYTHON_SAYS.fullmatch(last_line) and _has_word(grader, "pytest"):
        raise GraderFailure(f"The grader needs a program that is not installed. {last_line}")
    # A grader that went on after the complaint, and ended in another way, did not need the program.
    for complaint in _SHELL_SAYS.finditer(output if code == _NOT_FOUND else last_line):
        name = complaint["name"]
        is_graders = complaint["script"].startswith(str(tests)) or complaint["script"] in ("bash", "sh")
        is_agents = "/" in name or ("PATH=" in grader and _has_word(instruction, name))
        if is_graders and not is_agents and _has_word(grader, name) and not shutil.which(name):
            raise GraderFailure(f"The grader needs the program {name}, which is not installed.")


def _has_word(text: str, word: str) -> bool:
    return bool(re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text))
