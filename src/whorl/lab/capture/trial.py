"""Trying a captured task's grader, as an evaluation would run it."""

import asyncio
import os
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path

from msgspec import Struct

from whorl.core.home import Home
from whorl.core.secrets.redactor import Redactor
from whorl.lab.config import Run
from whorl.lab.isolation.cleanup import remove_folder
from whorl.lab.isolation.sandbox import RolloutSandbox, with_history
from whorl.lab.rollouts.hiding import scratch_root_for
from whorl.lab.tasks.folders import Folder
from whorl.lab.tasks.task import GraderFailure, Work


class Trial(Struct, frozen=True):
    passed: bool
    output: str


async def run(
    task: Folder,
    home: Home,
    secrets: Redactor,
    has_network: bool,
    work: Callable[[Path], Awaitable[None]] | None = None,
) -> Trial:
    """On the starting files, after `work` has changed them."""
    env = {name: value for name, value in os.environ.items() if not secrets.holds(value)}
    hidden = (*with_history(task.hidden), home.location)
    with scratch_root_for(Path(task.hidden[0])) as scratch_root:
        (workspace := (scratch := Path(tempfile.mkdtemp(dir=scratch_root))) / "workspace").mkdir()
        sandbox = RolloutSandbox(scratch, workspace, workspace, env, hidden, task.readable)
        async with task.attempt(workspace) as attempt:
            if work:
                await work(workspace)
            try:
                score = await attempt.grade(Work(None, sandbox, has_network, Run().grader_seconds))
            except GraderFailure as error:
                return Trial(False, str(error))
            finally:
                await asyncio.to_thread(remove_folder, scratch)
            return Trial(score == 1, secrets.mask_strictly(attempt.details.get("grader_output", "")))
