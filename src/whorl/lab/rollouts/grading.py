"""Setting a task up in a sandbox, and giving its final grade."""

import asyncio
import contextlib
import dataclasses
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from whorl.core.secrets.redactor import Redactor
from whorl.core.text import encodable
from whorl.lab.isolation.cleanup import end_processes, remove_folder
from whorl.lab.isolation.sandbox import RolloutSandbox
from whorl.lab.results.row import Judging, Outcome
from whorl.lab.tasks.judge import Judge
from whorl.lab.tasks.task import Attempt, GraderFailure, GraderTimeout, Task, Work
from whorl.models.catalog import Catalog


class Grade(NamedTuple):
    score: float | None
    """None if the grader failed."""
    problem: str = ""

    def outcome(self, agents: Outcome) -> Outcome:
        """Return the outcome of a rollout with this grade, given how its agent ended."""
        return "grader failure" if self.score is None else agents


@contextlib.asynccontextmanager
async def scratch_in(scratch_root: Path) -> AsyncIterator[Path]:
    """Make a folder for one rollout. Afterwards, end its processes and remove it."""
    scratch = Path(tempfile.mkdtemp(dir=scratch_root))
    try:
        yield scratch
    finally:
        await asyncio.to_thread(end_processes, scratch)
        await asyncio.to_thread(remove_folder, scratch)


def new_sandbox(
    scratch: Path,
    models: Catalog,
    env: Mapping[str, str],
    hidden: Sequence[str],
    readable: Sequence[str],
    is_enabled: bool,
) -> RolloutSandbox:
    """Make an empty workspace in `scratch`, and return a sandbox around it that has no key of `models`."""
    workspace = scratch / "workspace"
    workspace.mkdir()
    keys = Redactor(models.secrets)
    env = {name: text for name, text in env.items() if not (name in models.key_variables or keys.holds(text))}
    return RolloutSandbox(scratch, workspace, workspace, env, hidden, readable, is_enabled)


@contextlib.asynccontextmanager
async def set_up(
    task: Task, sandbox: RolloutSandbox, seconds: float
) -> AsyncIterator[tuple[Attempt, RolloutSandbox]]:
    """Give the task's attempt, ready for an agent, and the sandbox with whatever the attempt adds to it."""
    async with task.attempt(sandbox.files) as attempt:
        if attempt.prepare:
            await attempt.prepare(sandbox, seconds)
        env = {**sandbox.env, **attempt.env}
        yield attempt, dataclasses.replace(sandbox, env=env, readable=(*sandbox.readable, *attempt.readable))


def judge_of(task: Task, models: Catalog, settings: Mapping[str, Any]) -> Judge | None:
    """Return a judge for one grading of a task, if it needs one. `settings` are the agent's."""
    return Judge(task.judge, models, settings.get("maxOutage")) if task.judge else None


def judging_of(judge: Judge | None) -> Judging | None:
    if not judge:
        return None
    return Judging(judge.name, judge.bill.calls, judge.bill.usage.total, judge.bill.whole_cost)


async def require_judges(tasks: Sequence[Task], models: Catalog) -> None:
    """Raise `UsageError` if a task's judge cannot be asked. This also tells `models` of the judges' keys."""
    for name in sorted({task.judge for task in tasks} - {""}):
        await Judge(name, models).chosen()


async def grade(task: Task, attempt: Attempt, work: Work) -> Grade:
    """Grade finished work. Running out of time is the work's fault only if the starting files do not."""
    try:
        return Grade(float(await attempt.grade(work)))
    except GraderTimeout as error:
        if await _grades_untouched_task(task, work):
            return Grade(0.0, f"{error} It does not on the starting files, so the work is the cause.")
        return Grade(None, str(error))
    except Exception as error:
        return Grade(None, encodable(str(error) if isinstance(error, GraderFailure) else repr(error)))


async def _grades_untouched_task(task: Task, work: Work) -> bool:
    """Tell whether the grader gives a score to the task's starting files."""
    elsewhere = dataclasses.replace(work.sandbox, files=Path(tempfile.mkdtemp(dir=work.sandbox.scratch)))
    try:
        async with set_up(task, elsewhere, work.seconds) as (untouched, sandbox):
            await untouched.grade(dataclasses.replace(work, answer=None, sandbox=sandbox))
    except GraderFailure:
        return False
    return True
