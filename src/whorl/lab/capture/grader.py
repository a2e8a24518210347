"""A captured task's grader: its gates as the built-in grader's command. All of this blocks."""

import glob
import os
import shlex
import shutil
from pathlib import Path

from whorl.core.secrets.marker import MARKER
from whorl.core.text import encoding_of
from whorl.features.autonomy.grading.analysis import analyze
from whorl.lab.capture.draft import Draft
from whorl.lab.capture.runs import Unfit
from whorl.lab.capture.secrets import files_in, rewrite


def write(draft: Draft, tests_may_change: bool) -> dict[str, object]:
    """Write the task's tests folder, and return the `[grade]` table of its task.toml."""
    if any(MARKER in draft.secrets.mask_strictly(gate, is_code=True) for gate in draft.run.gates):
        raise Unfit("a gate's command holds a key. Have it read the key from a variable")
    _keep_files_that_name_the_project(draft)
    patterns = [str(draft.inside / each) for each in draft.run.started.protect if _is_a_local_pattern(each)]
    cwd = draft.workspace / draft.inside
    analyses = [analyze(draft.rerooted(gate), draft.workspace, cwd, os.environ) for gate in draft.run.gates]
    table = {
        "tests": _command(draft),
        "protect": [*(glob.escape(str(path)) for path in draft.protected), *patterns],
        "may_change": ["**"] if tests_may_change else [],
        "expect_failures": any(analysis.handles_failure for analysis in analyses),
        "moved_from": str(draft.root),
    }
    return {key: value for key, value in table.items() if value}


def _command(draft: Draft) -> str:
    """Return a command that starts at the top of the workspace, and passes if every gate does."""
    programs = [*draft.within(os.environ.get("PATH", "").split(os.pathsep)), *draft.programs]
    steps = [f'export PATH="$PWD"/{shlex.quote(str(folder))}:"$PATH"' for folder in reversed(programs)]
    if draft.inside.parts:
        steps.append(f"cd {shlex.quote(f'./{draft.inside}')}")
    steps += [f"bash -c {shlex.quote(gate)}" for gate in draft.run.gates]
    return " && ".join(steps)


def _keep_files_that_name_the_project(draft: Draft) -> None:
    """Give the agent such protected files with a relative path. The grader's keep the absolute one."""
    tests = draft.folder / "tests"
    tests.mkdir()
    for path in files_in(*(draft.workspace / name for name in draft.protected)):
        data = path.read_bytes()
        text = os.fsdecode(data)
        if encoding_of(data) and draft.rerooted(text) != text:
            kept = tests / path.relative_to(draft.workspace)
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, kept)
            rewrite(path, os.fsencode(draft.rerooted(text)))


def _is_a_local_pattern(pattern: str) -> bool:
    """Tell whether a protected path is a glob in the project, whose new matches must not count."""
    return glob.has_magic(pattern) and not pattern.startswith(("/", "~")) and ".." not in Path(pattern).parts
