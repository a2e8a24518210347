"""Telling a grader that lacks a program from work that lacks one."""

import re
import shutil
from pathlib import Path

from whorl.core.text import decode
from whorl.lab.tasks.grading.runs import Ran
from whorl.lab.tasks.task import GraderFailure

_NOT_FOUND = 127
"""The exit code of a shell whose command does not exist."""
_SHELL_SAYS = re.compile(
    r"(?m)^(?P<script>[^\n]+?): (?:line )?\d+: (?:exec: )?(?P<name>[^\s:]+): (?:command )?not found$"
)
_PYTHON_SAYS = re.compile(r"(?m)^\S*python[\d.]*: No module named pytest$")
_BEFORE_A_PROGRAM = (
    r"(?:^|[;&|()`=]|:-|(?:[{!]|=\S*|-c|\b(?:if|elif|then|else|do|while|until|exec|time)) )[ \t\"']*"
)


def require_none(ran: Ran, instruction: str, tests: Path, command: str | None) -> None:
    """Raise `GraderFailure` if a grader gave 0 because this machine lacks a program that the grader runs.

    The grader is `command`, or else the scripts in `tests`. A program is the agent's to write if it is named
    by a path, or if the instruction names it and the grader looks for it on a `PATH` of its own.
    """
    if ran.report.has_failures or ran.report.unfinished:
        return  # the tests ran, so the work may have printed anything
    scripts = [decode(path.read_bytes()) for path in tests.rglob("*.sh") if path.is_file()]
    grader = "\n".join((command or "", *scripts))
    lacks_pytest = _PYTHON_SAYS.search(ran.output)
    if lacks_pytest and _has_word(grader, "pytest") and not ran.report.has_begun:
        raise GraderFailure(f"The grader needs a program that is not installed. {lacks_pytest[0]}")
    for complaint in _SHELL_SAYS.finditer(ran.output):
        name = complaint["name"]
        is_graders = complaint["script"].startswith(str(tests)) or complaint["script"] in ("bash", "sh")
        is_agents = "/" in name or ("PATH=" in grader and _has_word(instruction, name))
        call = rf"(?m){_BEFORE_A_PROGRAM}{re.escape(name)}(?![\w.-])"
        if is_agents or not (is_graders and re.search(call, grader)) or shutil.which(name):
            continue
        # A grader that went on after the complaint did not need the program, unless it asked how that ended.
        was_last = ran.code == _NOT_FOUND or complaint.end() == len(ran.output)
        asks = rf"{call}.*(?:&&|[;\n].*\$\?)|\bif .*(?<![\w-]){re.escape(name)}(?![\w.-])"
        if was_last or (re.search(asks, grader) and not ran.report.has_begun):
            raise _lacking(name)


def require_none_in_container(output: str, instruction: str, script: str) -> None:
    """Raise `GraderFailure` if a script gave 0 as it lacks its last program, as when its download failed."""
    complaint = _SHELL_SAYS.fullmatch(output.rpartition("\n")[2])
    name = complaint["name"] if complaint and complaint["script"] == script else ""
    if name and "/" not in name and not _has_word(instruction, name):
        raise _lacking(name)


def _lacking(name: str) -> GraderFailure:
    return GraderFailure(f"The grader needs the program {name}, which is not installed.")


def _has_word(text: str, word: str) -> bool:
    return bool(re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text))
