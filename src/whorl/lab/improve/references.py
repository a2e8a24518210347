"""Showing how a task was really solved."""

import asyncio
import shutil
from pathlib import Path

from whorl.core.errors import WhorlError
from whorl.core.git import Git
from whorl.core.text import decode_output
from whorl.lab.config import Study
from whorl.lab.isolation.cleanup import end_processes
from whorl.lab.rollouts import grading, rollout
from whorl.lab.rollouts.hiding import paths_to_hide, scratch_root_for
from whorl.lab.rollouts.runner import Lab
from whorl.lab.tasks.task import Task

_DIFF = ("diff", "--no-index", "--no-prefix", "--no-ext-diff", "--no-textconv", "--no-color")


async def describe(lab: Lab, study: Study, task: Task, out: Path) -> str:
    """Return the reference solution's diff and answer, or nothing if the task has none that runs."""
    seconds = study.config.run.grader_seconds
    hidden = paths_to_hide(study, str(out))
    with scratch_root_for(out / "references") as scratch_root:
        async with grading.scratch_in(scratch_root) as scratch:
            empty = await rollout.sandbox_in(scratch, study.config, hidden, lab.host, lab.env, *task.readable)
            git = Git(scratch, lab.env, ignore_user_settings=True, repository="none")
            try:
                async with grading.set_up(task, empty, seconds) as (attempt, sandbox):
                    if not attempt.solve:
                        return ""
                    await asyncio.to_thread(shutil.copytree, sandbox.workspace, scratch / "before", True)
                    answer = await attempt.solve(sandbox, seconds)
                    await asyncio.to_thread(end_processes, scratch)
                    diff = await git.run(*_DIFF, "before", sandbox.workspace.name)
            except (WhorlError, OSError):
                return ""
    return "\n".join(filter(None, (decode_output(diff.stdout), answer and f"The answer: {answer}")))
