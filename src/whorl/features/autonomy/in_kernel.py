"""Running a gate's command, in a kernel that runs nothing else."""

import os
import tempfile
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from whorl.core.text import as_shown, clip_middle, encodable
from whorl.features.autonomy.grading.copies import rerooted
from whorl.features.autonomy.grading.grader import Grader, Verdict
from whorl.features.autonomy.grading.originals import Originals
from whorl.features.autonomy.grading.probing import Exited
from whorl.features.autonomy.grading.project import Project
from whorl.kernel.inside.shell_commands.jobs import run_attached


class Request(msgspec.Struct, frozen=True):
    """The arguments of `baseline` and `judge`. Paths are bytes, since they may not be text."""

    command: str
    timeout: float
    output_limit: int
    agent: str
    store: bytes
    root: bytes
    copied_from: bytes | None
    private: list[bytes]
    tests_may_change: bool


def baseline(**arguments: Any) -> Any:
    """The `Report` of the gate before the work."""
    return msgspec.to_builtins(_grader(Request(**arguments)).baseline())


def judge(**arguments: Any) -> tuple[int, bool, str, str | None]:
    """The gate's exit code, whether it timed out, its output, and any objection to its success."""
    request = Request(**arguments)
    return _as_answer(_grader(request).judge(), request)


def measure(**arguments: Any) -> tuple[int, bool, str, str | None]:
    """The same of a command whose output is a score."""
    request = Request(**arguments)
    return _as_answer(_grader(request).measure(), request)


def _as_answer(verdict: Verdict, request: Request) -> tuple[int, bool, str, str | None]:
    output = encodable(clip_middle(verdict.exited.output.strip(), request.output_limit))
    objection = verdict.objection and encodable(verdict.objection)
    return verdict.exited.code, verdict.exited.timed_out, output, objection


def _grader(request: Request) -> Grader:
    def run(command: str, cwd: Path, env: Mapping[str, str]) -> Exited:
        if project.copied_from:
            command = rerooted(
                command, project.copied_from, Path(env.get("WHORL_PROJECT_COPY", project.root))
            )
        os.chdir(cwd)
        result = run_attached(command, echo=False, timeout=request.timeout, env=env)
        os.chdir(project.cwd)
        return Exited(result.exit_code, as_shown(result.output), result.timed_out)

    # Not in Whorl's home: servers and tools ignore what lies below a folder whose name starts with a dot.
    # The name stays the same for an agent, so that compilers can reuse their work.
    name = sha256(request.store + request.agent.encode()).hexdigest()[:16]
    scratch = Path(tempfile.gettempdir()).resolve() / f"whorl-gate-{name}"
    private = frozenset((scratch, *(Path(os.fsdecode(path)) for path in request.private)))
    copied_from = Path(os.fsdecode(request.copied_from)) if request.copied_from else None
    project = Project(Path(os.fsdecode(request.root)).resolve(), Path.cwd(), private, copied_from)
    originals = Originals.load(Path(os.fsdecode(request.store)), project)
    if originals is None:
        raise FileNotFoundError("the record of the original tests is missing")
    # A cached module would be stale if the agent's fix came within the same second.
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    return Grader(request.command, originals, run, env, scratch, request.tests_may_change)
