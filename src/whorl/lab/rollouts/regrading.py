"""Grading a folder's rollouts again from their kept work. No agent runs."""

import asyncio
from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from whorl.core.errors import UsageError
from whorl.core.tasks import in_turns
from whorl.core.text import count
from whorl.lab.config import Model, Study
from whorl.lab.results import kept_work
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.results.row import Row
from whorl.lab.rollouts import grading, manifest, progress, rollout
from whorl.lab.rollouts.hiding import paths_to_hide, scratch_root_for
from whorl.lab.rollouts.rollout import Job
from whorl.lab.rollouts.runner import Lab, require_isolation
from whorl.lab.tasks.task import Task

_OUTDATED = "Its grader has changed, and its work has not been graded since."
_MOST_NAMED = 10


class Left(Struct, frozen=True):
    """A rollout that cannot be graded again."""

    task: str
    repeat: int
    reason: str
    keeps_score: bool
    """It does only if its grader is the same."""

    def text(self) -> str:
        fate = "Its score stands." if self.keeps_score else "It has no score until a resume runs it again."
        return f"Not graded again: {self.task} #{self.repeat}. {self.reason} {fate}"


async def regrade(lab: Lab, study: Study, results: ResultsFolder, on_row: progress.OnRow) -> list[Left]:
    """Grade the folder's rollouts with the study's graders, and return those that cannot be.

    Raises `UsageError`, and changes nothing, if a task has changed in more than its grader, or if no
    rollout can be graded again. However this is stopped, old and new graders' scores never mix.
    """
    tasks = {task.id: task for task in study.tasks}
    results.manifest()  # which raises before a lock would make the folder
    with results.changing(), scratch_root_for(results.folder) as scratch_root:
        recorded = results.manifest()
        _require_same_tasks(results, recorded, tasks)
        run = replace(study.config.run, isolate=recorded["config"]["run"]["isolate"])
        await require_isolation(run)
        await grading.require_judges(study.tasks, lab.host.catalog(lab.env))
        has_new_limit = recorded["config"]["run"]["grader_seconds"] != run.grader_seconds
        changed = {
            name for name, was in recorded["tasks"].items() if has_new_limit or tasks[name].digest != was
        }
        graded = [row for row in results.rows() if row.outcome in (*rollout.GRADED, "grader failure")]
        left = await asyncio.to_thread(_left_out, results, graded, tasks, changed)
        if len(left) == len(graded):
            raise UsageError(_nothing_to_do(results, list(left.values())))

        rows = [_without_score(row) if row.task in changed else row for row in graded]
        await asyncio.to_thread(results.add, *(row for row in rows if row.task in changed))
        results.save("run.json", manifest.with_graders(recorded, study))

        config = replace(study.config, run=run, model=Model(recorded["config"]["model"]["id"]))
        hidden = paths_to_hide(study, str(results.folder))
        waiting = [row for row in rows if (row.task, row.repeat) not in left]
        done = 0

        async def grade(earlier: Row) -> None:
            nonlocal done
            folder = results.rollout_folder(earlier.task, earlier.repeat)
            work = await asyncio.to_thread(kept_work.read, folder)
            job = Job(tasks[earlier.task], earlier.repeat, config, b"", hidden, (earlier, work))
            row = await rollout.run(job, lab.host, lab.env, folder, scratch_root)
            await asyncio.to_thread(results.add, row)
            done += 1
            on_row(row, done, len(waiting), "")

        on_row(None, 0, len(waiting), "")
        await in_turns(waiting, grade, run.parallel)
    return list(left.values())


def _require_same_tasks(results: ResultsFolder, recorded: dict[str, Any], tasks: Mapping[str, Task]) -> None:
    if missing := [name for name in recorded["tasks"] if name not in tasks]:
        raise UsageError(f"{results.folder} has tasks that the configuration lacks: {_some(missing)}.")
    starts = recorded.get("starts", {})
    if changed := [name for name, was in starts.items() if was != tasks[name].start_digest]:
        problem = f"The prompt, starting files or gates have changed for {_some(changed)}"
        raise UsageError(f"{problem}, so the kept work is for another task. Run them with another --out.")


def _left_out(
    results: ResultsFolder, rows: list[Row], tasks: Mapping[str, Task], changed: set[str]
) -> dict[tuple[str, int], Left]:
    """Return the rollouts that cannot be graded again, by task and repeat. This blocks."""
    reasons = ((row, _obstacle(results, row, tasks[row.task])) for row in rows)
    return {
        (row.task, row.repeat): Left(row.task, row.repeat, reason, row.is_scored and row.task not in changed)
        for row, reason in reasons
        if reason
    }


def _obstacle(results: ResultsFolder, row: Row, task: Task) -> str | None:
    if not task.start_digest:
        return "Its score came from a live environment, which has ended."
    if not row.is_kept:
        return row.why_not_kept or "The version of Whorl that ran it kept no work."
    try:
        kept_work.read(results.rollout_folder(row.task, row.repeat))
    except kept_work.NotKept as error:
        return str(error)
    return None


def _nothing_to_do(results: ResultsFolder, left: list[Left]) -> str:
    lines = [f"No rollout in {results.folder} can be graded again, so nothing was changed."]
    lines += [f"{one.task} #{one.repeat}: {one.reason}" for one in left[:_MOST_NAMED]]
    if left[_MOST_NAMED:]:
        lines.append(f"And {count(len(left) - _MOST_NAMED, 'more rollout')}.")
    return "\n".join(lines)


def _without_score(row: Row) -> Row:
    return row.graded_again("grader failure", _OUTDATED, 0.0, {})


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else ""
    return ", ".join(names[:_MOST_NAMED]) + more
