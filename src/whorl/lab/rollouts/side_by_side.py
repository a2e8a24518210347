"""Running several evaluations of the same tasks together, so that only what is compared differs."""

import contextlib
import random
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from whorl.core.errors import UsageError, WhorlError
from whorl.core.tasks import in_turns
from whorl.lab.config import Study
from whorl.lab.results import report
from whorl.lab.results.row import Row
from whorl.lab.rollouts import progress
from whorl.lab.rollouts.evaluation import Evaluation
from whorl.lab.rollouts.hiding import paths_to_hide
from whorl.lab.rollouts.runner import Lab
from whorl.lab.tasks.task import Task

_MOST_REFUSED_IN_A_ROW = 4
_RESUME = "The same command goes on from here."


def require_whorl(study: Study) -> None:
    if study.config.agent.command:
        problem = "agent.command runs another harness, which has no entries to compare."
        raise UsageError(f"{study.path}: {problem}")


async def run(
    lab: Lab, setups: Mapping[str, tuple[Study, bytes]], tasks: list[Task], folder: Path, hidden: Path
) -> dict[str, list[Row]]:
    """Evaluate each named study and harness on `tasks`, in a subfolder of that name, and return the rows.

    The folder `hidden` and the studies' other tasks are hidden from the rollouts.
    """
    with contextlib.ExitStack() as stack, progress.bar() as on_row:
        evaluations = {}
        for name, (study, harness) in setups.items():
            also_hidden = paths_to_hide(study, str(hidden))
            opened = lab.open_evaluation(study.with_tasks(tasks), folder / name, harness, also_hidden)
            evaluations[name] = stack.enter_context(opened)
        if _all_failed(row for evaluation in evaluations.values() for row in evaluation.rows.values()):
            for evaluation in evaluations.values():
                evaluation.rows.clear()  # whatever broke them may have been mended
        rows = await complete(evaluations, tasks, on_row)
        for evaluation in evaluations.values():
            report.write(evaluation.results, with_charts=False)  # slow, and `whorl eval report` adds them
    every_row = [row for own in rows.values() for row in own]
    if _all_failed(every_row):
        raise WhorlError(f"Every rollout failed, so there is no result. {every_row[0].problem}")
    return rows


def _all_failed(rows: Iterable[Row]) -> bool:
    return all(row.outcome in ("model failure", "harness failure", "grader failure") for row in rows)


async def complete(
    evaluations: Mapping[str, Evaluation], tasks: Sequence[Task], on_row: progress.OnRow
) -> dict[str, list[Row]]:
    """Run the rollouts of `tasks` that are missing or that the model refused, and return the tasks' rows.

    A task's rollouts run together, in random order, so that an outage or a drift of the model favours none.
    One that the model refused is never scored. It is tried again, and then raises `WhorlError`.
    """
    first = next(iter(evaluations.values()))
    planned = first.planned(tasks)
    draw = random.Random(0).sample
    jobs = [(name, *rollout) for rollout in planned for name in draw(list(evaluations), len(evaluations))]

    def is_missing(name: str, task: Task, repeat: int) -> bool:
        row = evaluations[name].rows.get((task.id, repeat))
        return not row or row.was_refused

    done = sum(not is_missing(*job) for job in jobs)
    on_row(None, done, len(jobs), "")
    refused: list[Row] = []
    streak = 0

    async def run_one(job: tuple[str, Task, int]) -> None:
        nonlocal done, streak
        name, task, repeat = job
        row = await evaluations[name].run(task, repeat)
        if row.was_refused:
            refused.append(row)
            streak += 1
        else:
            done += 1
            streak = 0
        on_row(row, done, len(jobs), name)
        if streak >= _MOST_REFUSED_IN_A_ROW:
            raise WhorlError(f"The model served none of the last {streak} rollouts. {row.problem}\n{_RESUME}")

    for _ in range(2):
        await in_turns([job for job in jobs if is_missing(*job)], run_one, first.study.config.run.parallel)
    if done < len(jobs):
        raise WhorlError(
            f"The model served no call for the task {refused[-1].task}. {refused[-1].problem}\n"
            f"{_RESUME} If the task is at fault, leave it out."
        )
    keys = [(task.id, repeat) for task, repeat in planned]
    return {name: [evaluation.rows[key] for key in keys] for name, evaluation in evaluations.items()}
