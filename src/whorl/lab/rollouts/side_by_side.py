"""Running several arms on the same tasks, so that nothing but what is compared differs between them."""

import contextlib
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from whorl.core.errors import UsageError, WhorlError
from whorl.core.tasks import in_turns
from whorl.lab.config import Study
from whorl.lab.results import report
from whorl.lab.results.row import Row
from whorl.lab.rollouts import progress
from whorl.lab.rollouts.evaluation import Evaluation, Slot
from whorl.lab.rollouts.hiding import paths_to_hide
from whorl.lab.rollouts.runner import Lab
from whorl.lab.tasks.task import Task

_MOST_REFUSED = 4
"""Rollouts in a row."""
_RESUME = "The same command goes on from here."


def require_whorl(study: Study) -> None:
    if study.config.agent.command:
        raise UsageError(
            f"{study.path}: agent.command runs another harness, which has no entries to compare."
        )


async def run(
    lab: Lab,
    arms: Mapping[str, tuple[Study, bytes]],
    tasks: list[Task],
    folder: Path,
    outer: Path | None = None,
) -> dict[str, list[Row]]:
    """Each is an evaluation of `tasks`, with its report, in the subfolder of its name.

    The studies' other tasks are hidden too, and so is `outer`.
    """
    with contextlib.ExitStack() as stack, progress.bar() as on_row:
        opened = {
            name: stack.enter_context(
                lab.open_evaluation(
                    study.with_tasks(tasks),
                    folder / name,
                    harness,
                    None,
                    paths_to_hide(study, str(outer or folder)),
                )
            )
            for name, (study, harness) in arms.items()
        }
        if _all_failed(row for arm in opened.values() for row in arm.rows.values()):
            for arm in opened.values():
                arm.rows.clear()  # whatever broke them may have been mended
        rows = await fill(opened, tasks, on_row)
        for arm in opened.values():
            report.write(arm.kept, with_charts=False)  # which take seconds; `whorl eval report` adds them
    if _all_failed(every := [row for own in rows.values() for row in own]):
        raise WhorlError(f"Every rollout failed, so there is no result. {every[0].problem}")
    return rows


def _all_failed(rows: Iterable[Row]) -> bool:
    return all(row.outcome in ("model failure", "harness failure", "grader failure") for row in rows)


async def fill(
    arms: Mapping[str, Evaluation], tasks: Sequence[Task], on_row: Callable[[Row | None, int, int, str], None]
) -> dict[str, list[Row]]:
    """The rows of these tasks, of which it runs those that are missing or were refused.

    A task's arms run together, in random order, so that an outage or a drift of the model favours none.
    One that the model refused is never scored. It is tried again, and then raises `WhorlError`.
    """
    first = next(iter(arms.values()))
    slots, draw = first.slots(tasks), random.Random(0).sample
    every = [(name, slot) for slot in slots for name in draw(list(arms), len(arms))]

    def waiting() -> list[tuple[str, Slot]]:
        return [(name, slot) for name, slot in every if not (row := arms[name].row(slot)) or row.was_refused]

    done, refusals, streak = len(every) - len(waiting()), list[Row](), 0
    on_row(None, done, len(every), "")

    async def one(job: tuple[str, Slot]) -> None:
        nonlocal done, streak
        row = await arms[job[0]].run(job[1])
        refusals.extend([row] * row.was_refused)
        done, streak = done + (not row.was_refused), streak + 1 if row.was_refused else 0
        on_row(row, done, len(every), job[0])
        if streak >= _MOST_REFUSED:
            raise WhorlError(f"The model served none of the last {streak} rollouts. {row.problem}\n{_RESUME}")

    for _ in range(2):
        await in_turns(waiting(), one, first.study.config.run.parallel)
    if waiting():
        last = refusals[-1]
        raise WhorlError(
            f"The model served no call for the task {last.task}. {last.problem}\n"
            f"{_RESUME} If the task is at fault, leave it out."
        )
    return {name: list(filter(None, map(arm.row, slots))) for name, arm in arms.items()}
