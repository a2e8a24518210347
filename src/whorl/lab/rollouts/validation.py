"""Finding unsound tasks, by grading each task's reference solution and no solution. No agent runs."""

import asyncio
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from whorl.core.errors import WhorlError
from whorl.core.tasks import in_turns
from whorl.core.text import clip_middle, count, encodable
from whorl.lab.config import Run
from whorl.lab.isolation.cleanup import end_processes
from whorl.lab.isolation.sandbox import RolloutSandbox, with_history, without_secrets
from whorl.lab.rollouts import grading
from whorl.lab.rollouts.hiding import scratch_root_for
from whorl.lab.rollouts.runner import Lab, require_isolation
from whorl.lab.tasks.judge import Judge
from whorl.lab.tasks.task import ReferenceFailure, Task, Work

Status = Literal["sound", "unsound", "no reference"]
Reason = Literal["grader fails", "flaky", "reference fails", "empty solution passes"]

_ROUNDING = 1e-9
_MOST_NOISE = 0.1
"""How far scores of the same work may lie apart, as when a grader measures time."""


class Trial(Struct, frozen=True):
    """One grading of one solution."""

    score: float | None
    """None if the grader failed."""
    problem: str = ""
    details: dict[str, Any] = {}


class Fault(Struct, frozen=True):
    reason: Reason
    text: str


class TaskReport(Struct, frozen=True):
    task: str
    status: Status
    faults: list[Fault]
    reference: list[Trial]
    empty: list[Trial]

    def text(self) -> str:
        if self.faults:
            return f"{self.task}: unsound. {' '.join(fault.text for fault in self.faults)}"
        if not self.reference:
            return f"{self.task}: it has no reference solution, so nothing shows that it can be solved."
        scores = f"The reference scores {_scores(self.reference)}, and no work {_scores(self.empty)}."
        return f"{self.task}: sound. {scores}"


class Validation(Struct, frozen=True):
    sound: list[str]
    unsound: list[str]
    no_reference: list[str]
    tasks: list[TaskReport]

    def text(self) -> str:
        counts = f"{len(self.sound):,} sound, {len(self.unsound):,} unsound"
        total = f"{count(len(self.tasks), 'task')}: {counts}, {len(self.no_reference):,} with no reference."
        return "\n".join([*(task.text() for task in self.tasks if task.status != "sound"), total])


async def validate(
    lab: Lab,
    tasks: Sequence[Task],
    run: Run,
    hidden: Sequence[str] = (),
    readable: Sequence[str] = (),
    on_task: Callable[[TaskReport], None] = lambda _: None,
) -> Validation:
    """Grade each task's reference solution and an empty one, `run.repeats` times, as rollouts are graded.

    Of `run`, the keys `parallel`, `grader_seconds` and `isolate` apply too.
    """
    await require_isolation(run)
    models = lab.host.catalog(lab.env)
    await grading.require_judges(tasks, models)
    sources = {path for task in tasks for path in task.hidden}
    hidden = (*with_history((*sources, *hidden)), lab.host.home.location)
    with scratch_root_for(Path(f"validation {os.getpid()} {id(tasks)}")) as scratch_root:

        async def trial(task: Task, is_reference: bool) -> Trial | None:
            async with grading.scratch_in(scratch_root) as scratch:
                needed = (*readable, *without_secrets(task.readable, lab.host.home, lab.env))
                sandbox = grading.new_sandbox(scratch, models, lab.env, hidden, needed, run.isolate)
                judge = grading.judge_of(task, models, {})
                return await _trial(task, sandbox, run.grader_seconds, is_reference, judge)

        async def trials(task: Task, is_reference: bool) -> list[Trial]:
            return [done for _ in range(run.repeats) if (done := await trial(task, is_reference))]

        async def check(task: Task) -> TaskReport:
            report = _report(task, await trials(task, True), await trials(task, False))
            on_task(report)
            return report

        reports = await in_turns(tasks, check, run.parallel)

    def named(status: Status) -> list[str]:
        return [report.task for report in reports if report.status == status]

    return Validation(named("sound"), named("unsound"), named("no reference"), reports)


async def _trial(
    task: Task, empty: RolloutSandbox, seconds: float, is_reference: bool, judge: Judge | None
) -> Trial | None:
    """Grade the reference solution or no work. Return None if there is no such reference."""
    try:
        async with grading.set_up(task, empty, seconds) as (attempt, sandbox):
            answer: str | None = ""
            failure = ""
            if is_reference:
                if not attempt.solve:
                    return None
                try:
                    answer = await attempt.solve(sandbox, seconds)
                except ReferenceFailure as error:  # its work is still graded, as an agent's would be
                    failure = str(error)
                await asyncio.to_thread(end_processes, sandbox.scratch)
            work = Work(answer, sandbox, True, seconds, judge, is_validation=True)
            grade = await grading.grade(task, attempt, work)
            return Trial(grade.score, grade.problem or failure, attempt.details)
    except (WhorlError, OSError) as error:
        return Trial(None, encodable(f"The task cannot be set up. {error}"))


def _report(task: Task, reference: list[Trial], empty: list[Trial]) -> TaskReport:
    faults = _faults(reference, empty, task.highest - _ROUNDING)
    status: Status = "unsound" if faults else "sound" if reference else "no reference"
    return TaskReport(task.id, status, faults, reference, empty)


def _faults(reference: list[Trial], empty: list[Trial], full_marks: float) -> list[Fault]:
    sides = {"the reference": reference, "no work": empty}
    for name, trials in sides.items():
        for trial in trials:
            if trial.score is None:
                return [Fault("grader fails", f"The grader fails on {name}. {_evidence(trial)}")]
    for name, trials in sides.items():
        scores = [trial.score or 0.0 for trial in trials]
        if scores and max(scores) - min(scores) > _MOST_NOISE:
            return [Fault("flaky", f"It is flaky: {name} scores {_scores(trials)}.")]
    faults = []
    if failed := [trial for trial in reference if not _is_solved(trial, full_marks)]:
        text = f"The reference fails, with {_scores(failed)}. {_evidence(failed[0])}"
        faults.append(Fault("reference fails", text.strip()))
    least = min([full_marks, *(trial.score or 0.0 for trial in reference if _is_solved(trial, full_marks))])
    if passed := [trial for trial in empty if (trial.score or 0.0) >= least]:
        faults.append(Fault("empty solution passes", f"An empty solution passes, with {_scores(passed)}."))
    return faults


def _is_solved(trial: Trial, full_marks: float) -> bool:
    """Tell whether work is correct. Work whose speed was measured is, though it may miss the target."""
    return (trial.score or 0.0) >= full_marks or bool(trial.details.get("measure"))


def _evidence(trial: Trial) -> str:
    return clip_middle(" ".join(str(trial.problem or trial.details.get("grader_output", "")).split()), 400)


def _scores(trials: list[Trial]) -> str:
    return " and ".join(dict.fromkeys(f"{trial.score:.3g}" for trial in trials))
