"""One rollout, from an empty folder to its row."""

import asyncio
import contextlib
import dataclasses
import logging
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from whorl.core.errors import WhorlError
from whorl.core.secrets.redactor import Redactor
from whorl.core.text import clip_middle, encodable
from whorl.lab.config import Config
from whorl.lab.isolation.cleanup import end_processes, remove_folder
from whorl.lab.isolation.sandbox import RolloutSandbox
from whorl.lab.players import external_command, whorl_agent
from whorl.lab.players.context import RolloutContext, RolloutResult
from whorl.lab.results.row import Outcome, Row
from whorl.lab.tasks.task import GraderFailure, GraderTimeout, Task, Work, digest_of
from whorl.server.host.host import Host

GRADED = ("completed", "out of budget")
_RETRIED = ("model failure", "harness failure")
_LONGEST_ANSWER = 2000

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Job:
    """All that a rollout needs, wherever it runs."""

    task: Task
    repeat: int
    config: Config
    harness: bytes
    hidden: tuple[str, ...]

    def row(self, outcome: Outcome, problem: str, score: float = 0.0, **fields: Any) -> Row:
        """Return a row for this job, with any more `fields`."""
        fields |= {"task": self.task.id, "model": self.config.model.id, "harness": digest_of(self.harness)}
        return Row(repeat=self.repeat, score=score, outcome=outcome, problem=problem, **fields)


async def run(job: Job, host: Host, env: Mapping[str, str], folder: Path, scratch_root: Path) -> Row:
    """Run a job, with retries, under `scratch_root`, and keep its files in `folder`. A failure is a row."""
    earlier: list[Row] = []
    while True:
        await asyncio.to_thread(remove_folder, folder)
        folder.mkdir(parents=True)
        scratch = Path(tempfile.mkdtemp(dir=scratch_root))
        try:
            row = await _attempt(job, host, env, folder, scratch)
        except (WhorlError, OSError) as error:
            row = job.row("harness failure", encodable(str(error)))
        except Exception as error:
            _logger.exception("In the task %s", job.task.id)
            row = job.row("harness failure", encodable(repr(error)))
        finally:
            await asyncio.to_thread(end_processes, scratch)
            await asyncio.to_thread(remove_folder, scratch)
        if (row.is_scored and row.outcome not in _RETRIED) or len(earlier) == job.config.run.retries:
            return replace(
                row,
                model_version=row.model_version or job.config.model.id.partition("/")[2],
                attempts=len(earlier) + 1,
                retried_tokens=sum(failed.total_tokens for failed in earlier),
                retried_cost=sum(failed.cost or 0.0 for failed in earlier),
            )
        earlier.append(row)


async def sandbox_in(
    scratch: Path, config: Config, hidden: Sequence[str], host: Host, env: Mapping[str, str], *readable: str
) -> RolloutSandbox:
    """Make an empty workspace in `scratch`, and return a sandbox around it."""
    models = host.catalog(env)
    await models.choose(config.model.id, None, scratch)  # which tells it where the keys are
    workspace = scratch / "workspace"
    workspace.mkdir()
    keys = Redactor(models.secrets)
    env = {name: text for name, text in env.items() if not (name in models.key_variables or keys.holds(text))}
    hidden = (*hidden, host.home.location)
    readable = (*config.agent.read, *readable, *config.agent.settings.get("skills", ()))
    return RolloutSandbox(scratch, workspace, workspace, env, hidden, readable, config.run.isolate)


async def _attempt(job: Job, host: Host, env: Mapping[str, str], folder: Path, scratch: Path) -> Row:
    config = job.config
    sandbox = await sandbox_in(scratch, config, job.hidden, host, env, *job.task.readable)
    player = external_command if config.agent.command else whorl_agent
    async with job.task.attempt(sandbox.workspace) as attempt:
        context = RolloutContext(job.task, attempt, config, job.harness, host, env, sandbox, folder)
        result: RolloutResult = await player.play(context)
        await asyncio.to_thread(end_processes, scratch)
        ending = context.point(result.bill, 0.0)  # before grading, which is no part of its time
        score = float(await _grade(context, result))
    if config.run.keep_workspaces:
        with contextlib.suppress(OSError):  # what cannot be copied, such as a pipe, must not cost the score
            await asyncio.to_thread(shutil.move, sandbox.workspace, folder / "workspace")
    checkpoints = context.curve if result.outcome in GRADED else []
    return job.row(
        result.outcome,
        encodable(result.problem),
        score,
        answer=clip_middle(result.answer or "", _LONGEST_ANSWER),
        tokens=result.bill.tokens,
        cost=ending.cost,
        seconds={"wall": ending.seconds} | result.bill.seconds,
        calls=result.bill.calls,
        curve=[*checkpoints, replace(ending, score=score)],
        details=attempt.details,
        is_excused=result.is_excused,
        **result.facts,
    )


async def _grade(context: RolloutContext, result: RolloutResult) -> float:
    """Return the final score. If the task's tools or its grader failed, `result` is changed to say so."""
    attempt = context.attempt
    attempt.details.clear()  # those of checkpoints
    failure = await attempt.failure() if attempt.failure and result.outcome != "violation" else None
    if failure:
        result.end_with("harness failure", failure, is_excused=True)
    if result.outcome in GRADED:
        work = Work(result.answer, context.sandbox, True, context.config.run.grader_seconds)
        try:
            return await attempt.grade(work)
        except GraderTimeout as error:
            if await _grades_untouched_task(context):
                result.problem = f"{error} It does not on the starting files, so the work is the cause."
            else:
                result.end_with("grader failure", str(error))
        except Exception as error:
            result.end_with("grader failure", str(error) if isinstance(error, GraderFailure) else repr(error))
    return 0.0


async def _grades_untouched_task(context: RolloutContext) -> bool:
    """Tell whether the grader gives a score to the task's starting files."""
    files = Path(tempfile.mkdtemp(dir=context.sandbox.scratch))
    work = Work(
        None, dataclasses.replace(context.sandbox, files=files), True, context.config.run.grader_seconds
    )
    try:
        async with context.task.attempt(files) as untouched:
            await untouched.grade(work)
    except GraderFailure:
        return False
    return True
