"""One rollout, from an empty folder to its row."""

import asyncio
import contextlib
import dataclasses
import logging
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from whorl.core import files
from whorl.core.errors import WhorlError
from whorl.core.secrets.redactor import Redactor, mask_strings
from whorl.core.text import clip_middle, encodable
from whorl.features.exchange.keys import known_keys
from whorl.lab.config import Config
from whorl.lab.isolation.cleanup import end_processes, remove_folder
from whorl.lab.isolation.sandbox import RolloutSandbox, without_secrets
from whorl.lab.players import external_command, in_container, whorl_agent
from whorl.lab.players.context import RolloutContext, RolloutResult
from whorl.lab.results import kept_work
from whorl.lab.results.row import Outcome, Row
from whorl.lab.rollouts import grading
from whorl.lab.tasks.containers.container_task import ContainerTask
from whorl.lab.tasks.judge import Judge
from whorl.lab.tasks.task import PATCH_FILE, Attempt, Task, Work, digest_of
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
    kept: tuple[Row, bytes] | None = None
    """The row and the kept work of a rollout that has run. With these, the job is only to grade that work."""

    def row(self, outcome: Outcome, problem: str, score: float = 0.0, **fields: Any) -> Row:
        """Return a row for this job, with any more `fields`."""
        fields |= {"task": self.task.id, "model": self.config.model.id, "harness": digest_of(self.harness)}
        return Row(repeat=self.repeat, score=score, outcome=outcome, problem=problem, **fields)


async def run(job: Job, host: Host, env: Mapping[str, str], folder: Path, scratch_root: Path) -> Row:
    """Run a job, with retries, under `scratch_root`, and keep its files in `folder`. A failure is a row."""
    row = None
    for _ in range(1 + job.config.run.retries):
        async with grading.scratch_in(scratch_root) as scratch:
            if job.kept:
                row = await _grade_again(job, *job.kept, host, env, folder, scratch)
            else:
                row = (await _play(job, host, env, folder, scratch)).after(row)
        if row.is_scored and row.outcome not in _RETRIED:
            break
        if job.kept:  # no agent may run, and `folder` may be on another machine
            job = dataclasses.replace(job, kept=(row, job.kept[1]))
        else:
            job = dataclasses.replace(job, kept=await asyncio.to_thread(ungraded_work, row, folder))
    assert row
    return await asyncio.to_thread(_without_secrets, row, folder, host, env)


def _without_secrets(row: Row, folder: Path, host: Host, env: Mapping[str, str]) -> Row:
    """Mask the user's secrets in a row, and in the lines that its patch adds. This blocks."""
    mask = Redactor.of(known_keys(host.home, env)).mask_known
    if (patch := folder / PATCH_FILE).is_file():
        text = patch.read_bytes().decode(errors="replace")
        masked = re.sub(r"(?m)(?<=^\+).*", lambda added: mask(added[0]), text)
        files.replace(patch, masked.encode(), 0o644)
    details = mask_strings(row.details, mask)
    return replace(row, answer=mask(row.answer), problem=mask(row.problem), details=details)


def ungraded_work(row: Row | None, folder: Path) -> tuple[Row, bytes] | None:
    """Return a rollout's row and its kept work, if it lacks only a grade. This blocks."""
    if row and row.awaits_grade:
        with contextlib.suppress(kept_work.NotKept):
            return row, kept_work.read(folder)
    return None


async def sandbox_in(
    scratch: Path, config: Config, hidden: Sequence[str], host: Host, env: Mapping[str, str], *readable: str
) -> RolloutSandbox:
    """Make an empty workspace in `scratch`, and return a sandbox around it."""
    models = host.catalog(env)
    await models.locate_keys(config.model.id)
    await models.locate_keys(config.tasks.get("judge", ""))
    hidden = (*hidden, host.home.location)
    needed = without_secrets(readable, host.home, env)
    readable = (*config.agent.read, *needed, *config.agent.settings.get("skills", ()))
    return grading.new_sandbox(scratch, models, env, hidden, readable, config.run.isolate)


async def _play(job: Job, host: Host, env: Mapping[str, str], folder: Path, scratch: Path) -> Row:
    await asyncio.to_thread(remove_folder, folder)
    folder.mkdir(parents=True)
    try:
        row = await _play_and_grade(job, host, env, folder, scratch)
    except (WhorlError, OSError) as error:
        row = job.row("harness failure", encodable(str(error)))
    except Exception as error:
        _logger.exception("In the task %s", job.task.id)
        row = job.row("harness failure", encodable(repr(error)))
    return replace(row, model_version=row.model_version or job.config.model.id.partition("/")[2])


async def _play_and_grade(job: Job, host: Host, env: Mapping[str, str], folder: Path, scratch: Path) -> Row:
    config = job.config
    task = job.task
    empty = await sandbox_in(scratch, config, job.hidden, host, env, *task.readable)
    judge = grading.judge_of(task, host.catalog(env), config.agent.settings)
    player = external_command if config.agent.command else whorl_agent
    if isinstance(task, ContainerTask):
        player = in_container
    async with grading.set_up(task, empty, config.run.grader_seconds) as (attempt, sandbox):
        start = await asyncio.to_thread(kept_work.snapshot, sandbox.workspace)
        agents_env = {**env, **attempt.env}
        context = RolloutContext(task, attempt, config, job.harness, host, agents_env, sandbox, folder)
        result: RolloutResult = await player.play(context)
        await asyncio.to_thread(end_processes, scratch)
        ending = context.point(result.bill, 0.0)  # before grading, which is no part of its time
        if task.start_digest and result.outcome in GRADED:
            await asyncio.to_thread(_keep_work, context, result, start)
        score = await _grade(context, result, judge)
    await asyncio.to_thread(_save_files, attempt, folder)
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
        judging=grading.judging_of(judge),
        is_excused=result.is_excused,
        **result.facts,
    )


def _save_files(attempt: Attempt, folder: Path) -> None:
    for name, data in attempt.files.items():
        files.replace(folder / name, data, 0o644)


def _keep_work(context: RolloutContext, result: RolloutResult, start: kept_work.Snapshot) -> None:
    """Keep the work before a grader can change it, and note in `result` whether that could be done."""
    answer = result.answer and encodable(result.answer)
    ending = kept_work.Ending(
        result.outcome, encodable(result.problem), answer, str(context.sandbox.workspace)
    )
    secrets = known_keys(context.host.home, context.env)
    try:
        kept_work.keep(context.folder, ending, start, secrets, not context.config.run.keep_workspaces)
        result.facts["is_kept"] = True
    except kept_work.NotKept as error:
        result.facts["why_not_kept"] = str(error)


async def _grade(context: RolloutContext, result: RolloutResult, judge: Judge | None) -> float:
    """Return the final score. If the task's tools or its grader failed, `result` is changed to say so."""
    attempt = context.attempt
    attempt.details.clear()  # those of checkpoints
    failure = await attempt.failure() if attempt.failure and result.outcome != "violation" else None
    if failure:
        result.end_with("harness failure", failure, is_excused=True)
    if result.outcome not in GRADED:
        return 0.0
    work = Work(result.answer, context.sandbox, True, context.config.run.grader_seconds, judge)
    grade = await grading.grade(context.task, attempt, work)
    result.end_with(grade.outcome(result.outcome), grade.problem or result.problem)
    return grade.score or 0.0


async def _grade_again(
    job: Job, earlier: Row, packed: bytes, host: Host, env: Mapping[str, str], folder: Path, scratch: Path
) -> Row:
    """Put a rollout's kept work into a new workspace, grade it, and return the rollout's new row."""
    seconds = job.config.run.grader_seconds
    judge = grading.judge_of(job.task, host.catalog(env), job.config.agent.settings)
    earlier = replace(earlier, gradings=earlier.gradings + 1)
    try:
        empty = await sandbox_in(scratch, job.config, job.hidden, host, env, *job.task.readable)
        async with grading.set_up(job.task, empty, seconds) as (attempt, sandbox):
            ending = await asyncio.to_thread(kept_work.restore, packed, sandbox.workspace)
            grade = await grading.grade(job.task, attempt, Work(ending.answer, sandbox, True, seconds, judge))
        await asyncio.to_thread(_save_files, attempt, folder)
    except (WhorlError, OSError) as error:
        return earlier.graded_again("grader failure", encodable(str(error)), 0.0, {})
    problem = grade.problem or ending.problem
    outcome = grade.outcome(ending.outcome)
    return earlier.graded_again(
        outcome, problem, grade.score or 0.0, attempt.details, grading.judging_of(judge)
    )
