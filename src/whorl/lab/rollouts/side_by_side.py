"""Running several evaluations of the same tasks together, so that only what is compared differs."""

import contextlib
import random
from collections.abc import Mapping, Sequence
from pathlib import Path

from whorl.core.errors import UsageError, WhorlError
from whorl.core.tasks import in_turns
from whorl.lab.config import Study
from whorl.lab.results import report, stats
from whorl.lab.results.row import Row
from whorl.lab.rollouts import progress
from whorl.lab.rollouts.evaluation import PASSES, Evaluation
from whorl.lab.rollouts.hiding import paths_to_hide
from whorl.lab.rollouts.runner import Lab
from whorl.lab.tasks.task import Task

_MOST_UNSCORED_IN_A_ROW = 8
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
    first_study = next(iter(setups.values()))[0].with_tasks(tasks)
    progress.announce(lab.forecast(first_study, [folder / name for name in setups]))
    with contextlib.ExitStack() as stack, progress.bar() as on_row:
        evaluations = {}
        for name, (study, harness) in setups.items():
            also_hidden = paths_to_hide(study, str(hidden))
            opened = lab.open_evaluation(study.with_tasks(tasks), folder / name, harness, also_hidden)
            evaluations[name] = stack.enter_context(opened)
        rows = await complete(evaluations, tasks, on_row)
        for evaluation in evaluations.values():
            report.write(evaluation.results, with_charts=False)  # slow, and `whorl eval report` adds them
    if not set.intersection(*(set(stats.means(own)) for own in rows.values())):
        require_scores([row for own in rows.values() for row in own])
    return rows


def require_scores(rows: Sequence[Row]) -> None:
    """Raise `WhorlError` if any of these rollouts was not scored."""
    for row in rows:
        if not row.is_scored:
            problem = f"The task {row.task} could not be scored, because of a {row.outcome}. {row.problem}"
            raise WhorlError(f"{problem}\n{_RESUME} If the task is at fault, leave it out.")


async def complete(
    evaluations: Mapping[str, Evaluation], tasks: Sequence[Task], on_row: progress.OnRow
) -> dict[str, list[Row]]:
    """Run the rollouts of `tasks` that have no score, and return the tasks' rows.

    A task's rollouts run together, in random order, so that an outage or a drift of the model favours none.
    One that stays unscored is returned as it is. Many of those in a row raise `WhorlError`.
    """
    first = next(iter(evaluations.values()))
    planned = first.planned(tasks)
    draw = random.Random(0).sample
    jobs = [(name, *rollout) for rollout in planned for name in draw(list(evaluations), len(evaluations))]

    def missing() -> list[tuple[str, Task, int]]:
        return [(name, task, repeat) for name, task, repeat in jobs if evaluations[name].lacks(task, repeat)]

    done = len(jobs) - len(missing())
    on_row(None, done, len(jobs), "")
    streak = 0

    async def run_one(job: tuple[str, Task, int]) -> None:
        nonlocal done, streak
        name, task, repeat = job
        is_first_try = (task.id, repeat) not in evaluations[name].rows
        row = await evaluations[name].run(task, repeat)
        done += row.is_scored
        streak = 0 if row.is_scored else streak + is_first_try
        on_row(row, done, len(jobs), name)
        if streak >= _MOST_UNSCORED_IN_A_ROW:
            raise WhorlError(f"None of the last {streak} rollouts could be scored. {row.problem}\n{_RESUME}")

    for _ in range(PASSES):
        await in_turns(missing(), run_one, first.study.config.run.parallel)
    keys = [(task.id, repeat) for task, repeat in planned]
    return {name: [evaluation.rows[key] for key in keys] for name, evaluation in evaluations.items()}
