"""One rollout, from an empty folder to its row."""

import asyncio
import contextlib
import logging
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from whorl.core.errors import WhorlError
from whorl.core.secrets.redactor import Redactor
from whorl.core.text import clip_middle, scrub
from whorl.lab.config import Config
from whorl.lab.isolation.cleanup import end_processes, remove_folder
from whorl.lab.isolation.sandbox import RolloutSandbox
from whorl.lab.players import external_command, whorl_agent
from whorl.lab.players.context import RolloutContext, RolloutResult
from whorl.lab.results.row import Row
from whorl.lab.tasks.task import GraderFailure, Task, Work, digest_of
from whorl.server.host.host import Host

GRADED = ("completed", "out of budget")
_RETRIED = ("model failure", "harness failure")

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """All that a rollout needs, wherever it runs."""

    task: Task
    repeat: int
    config: Config
    harness: bytes
    hidden: tuple[str, ...]


async def run(job: Job, lender: Host, env: Mapping[str, str], place: Path, scratch_root: Path) -> Row:
    """Run a job in a folder under `scratch_root`, keeping its files in `place`. Only cancelling raises."""
    earlier: list[Row] = []
    while True:
        await asyncio.to_thread(remove_folder, place)
        place.mkdir(parents=True)
        scratch = Path(tempfile.mkdtemp(dir=scratch_root))
        try:
            row = await _attempt(job, lender, env, place, scratch)
        except Exception as error:
            if not isinstance(error, WhorlError | OSError):
                _logger.exception("In the task %s", job.task.id)
            problem = scrub(str(error) if isinstance(error, WhorlError | OSError) else repr(error))
            row = Row(
                task=job.task.id, repeat=job.repeat, score=0.0, outcome="harness failure", problem=problem
            )
        finally:
            await asyncio.to_thread(end_processes, scratch)
            await asyncio.to_thread(remove_folder, scratch)
        if row.outcome not in _RETRIED or len(earlier) == job.config.run.retries:
            return replace(
                row,
                model=job.config.model.id,
                model_version=row.model_version or job.config.model.id.partition("/")[2],
                harness=digest_of(job.harness),
                attempts=len(earlier) + 1,
                retried_tokens=sum(each.tokens.get("total", 0) for each in earlier),
                retried_cost=sum(each.cost or 0.0 for each in earlier),
            )
        earlier.append(row)


async def sandbox_in(
    scratch: Path,
    config: Config,
    hidden: Sequence[str],
    lender: Host,
    env: Mapping[str, str],
    readable: Sequence[str] = (),
) -> RolloutSandbox:
    """Around a new, empty workspace."""
    models = lender.catalog(env)
    await models.choose(config.model.id, None, scratch)  # which tells it where the keys are
    (workspace := scratch / "workspace").mkdir()
    keys = Redactor(models.secrets)
    keyless = {
        name: value
        for name, value in env.items()
        if name not in models.key_variables and not keys.holds(value)
    }
    readable = (*config.agent.read, *readable, *config.agent.settings.get("skills", ()))
    return RolloutSandbox(
        scratch,
        workspace,
        workspace,
        keyless,
        (*hidden, lender.home.location),
        readable,
        config.run.isolate,
    )


async def _attempt(job: Job, lender: Host, env: Mapping[str, str], place: Path, scratch: Path) -> Row:
    sandbox = await sandbox_in(scratch, config := job.config, job.hidden, lender, env, job.task.readable)
    workspace = sandbox.workspace
    player = external_command if config.agent.command else whorl_agent
    async with job.task.attempt(workspace) as attempt:
        stage = RolloutContext(job.task, attempt, config, job.harness, lender, env, sandbox, place)
        played: RolloutResult = await player.play(stage)
        await asyncio.to_thread(end_processes, scratch)
        ending, score = stage.point(played.bill, 0.0), 0.0
        attempt.details.clear()  # of checkpoints
        if played.outcome != "violation" and attempt.failure and (failure := await attempt.failure()):
            played.outcome, played.problem = "harness failure", failure
        try:
            if played.outcome in GRADED:
                score = await attempt.grade(Work(played.answer, sandbox, True, config.run.grader_seconds))
        except Exception as error:
            played.outcome, played.problem = (
                "grader failure",
                str(error) if isinstance(error, GraderFailure) else repr(error),
            )
    if config.run.keep_workspaces:
        with contextlib.suppress(OSError):  # what cannot be copied, such as a pipe, must not cost the score
            await asyncio.to_thread(shutil.move, workspace, place / "workspace")
    bill = played.bill
    return Row(
        task=job.task.id,
        repeat=job.repeat,
        score=float(score),
        outcome=played.outcome,
        problem=scrub(played.problem),
        answer=clip_middle(played.answer or "", 2000),
        tokens=bill.tokens,
        cost=ending.cost,
        seconds={"wall": ending.seconds} | bill.seconds,
        calls=bill.calls,
        curve=[*(stage.curve if played.outcome in GRADED else ()), replace(ending, score=float(score))],
        details=attempt.details,
        **played.facts,
    )
