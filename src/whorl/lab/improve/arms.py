"""Running tasks under several conditions. A rollout that two questions share is run once."""

import contextlib
import dataclasses
import random
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from whorl.core.errors import UsageError
from whorl.core.tasks import in_turns
from whorl.features.learning.harness import flattened
from whorl.features.learning.harness.flattened import FlatHarness
from whorl.lab.config import Model, Study
from whorl.lab.improve.spending import LimitReached, Spending
from whorl.lab.results import report
from whorl.lab.results.intervals import score_limits
from whorl.lab.results.row import Row
from whorl.lab.rollouts import progress, side_by_side
from whorl.lab.rollouts.evaluation import PASSES, Evaluation
from whorl.lab.rollouts.runner import Lab
from whorl.lab.tasks.task import Task, digest_of


class Arm(Struct, frozen=True):
    """What an agent is given besides its task."""

    model: Model
    lessons: FlatHarness
    instructions: str

    def with_lessons(self, lessons: FlatHarness) -> "Arm":
        return replace(self, lessons=lessons)


def name_of(model: Model) -> str:
    """Return a model as it is written on the command line, with any thinking level."""
    return f"{model.id}:{model.thinking}" if model.thinking else model.id


@dataclasses.dataclass(frozen=True)
class Arms:
    """Keeps each arm's rollouts in a subfolder of `folder`, and runs those that are missing."""

    lab: Lab
    study: Study
    folder: Path
    spending: Spending
    on_row: progress.OnRow
    most_rollouts: int
    """For showing progress."""

    def study_of(self, arm: Arm) -> Study:
        """Return the study for an arm. A task's own instruction files are older, so they are not loaded."""
        agent = self.study.config.agent
        texts = (agent.settings.get("appendSystemPrompt"), arm.instructions)
        settings = {"contextFiles": False, "appendSystemPrompt": "\n\n".join(filter(None, texts))}
        agent = replace(agent, harness=None, settings=agent.settings | settings)
        return self.study.with_tables(model=arm.model, agent=agent)

    @contextlib.contextmanager
    def opened(self, arms: Mapping[str, Arm]) -> Iterator[dict[str, Evaluation]]:
        """Open the evaluation of each named arm."""
        with contextlib.ExitStack() as stack:
            evaluations = {}
            for name, arm in arms.items():
                study = self.study_of(arm)
                harness = flattened.encode(_without_verdicts(arm.lessons))
                folder = self.folder / digest_of(self.lab.conditions(study), harness)
                hidden = (str(self.folder.parent),)
                opened = stack.enter_context(self.lab.open_evaluation(study, folder, harness, hidden))
                limited = self.spending.limiting(opened.run_rollout)
                evaluations[name] = dataclasses.replace(opened, run_rollout=limited)
            evaluations = _on_one_version(evaluations)
            yield evaluations
            for evaluation in evaluations.values():
                if evaluation.rows:
                    report.write(evaluation.results, with_charts=False)

    async def run(self, evaluations: Mapping[str, Evaluation], tasks: Sequence[Task]) -> None:
        """Run together the rollouts that these tasks lack in each evaluation.

        Raises `LimitReached`, or `WhorlError` if an outage left all that it ran without a score.
        Rollouts that had none before either raise nothing, so that a broken task cannot block every run.
        """
        planned = next(iter(evaluations.values())).planned(tasks)
        jobs = [(name, task, repeat) for task, repeat in planned for name in evaluations]
        random.Random(0).shuffle(jobs)  # so that a drift of the model favours no arm

        async def run_one(job: tuple[str, Task, int]) -> Row:
            name, task, repeat = job
            row = await evaluations[name].run(task, repeat)
            self.on_row(row, self.spending.rollouts, max(self.most_rollouts, self.spending.rollouts), name)
            return row

        is_any_new = any((task.id, repeat) not in evaluations[name].rows for name, task, repeat in jobs)
        ran = []
        for _ in range(PASSES):
            missing = [
                (name, task, repeat) for name, task, repeat in jobs if evaluations[name].lacks(task, repeat)
            ]
            self.spending.share_among(len(missing))
            ran += await in_turns(missing, run_one, self.study.config.run.parallel)
        if ran and self.spending.has_cut_a_rollout:
            raise LimitReached
        if is_any_new and not any(row.is_scored or row.outcome == "grader failure" for row in ran):
            side_by_side.require_scores(ran)

    def rows(self, evaluations: Mapping[str, Evaluation], tasks: Sequence[Task]) -> dict[str, list[Row]]:
        """Return the rows of tasks that have been run, in each evaluation."""
        rows = {
            name: [own.rows[task.id, repeat] for task, repeat in own.planned(tasks)]
            for name, own in evaluations.items()
        }
        if not score_limits([row.score for own in rows.values() for row in own]):
            raise UsageError("`whorl improve` needs scores from 0 to 1, and these tasks give others.")
        return rows


def _on_one_version(evaluations: dict[str, Evaluation]) -> dict[str, Evaluation]:
    """Hold the arms of one model to the version that served their stored rollouts. Raises `UsageError`.

    Otherwise a change that the provider has made since would be put down to a lesson.
    """
    if len({own.study.config.model.id for own in evaluations.values()}) > 1:
        return evaluations
    versions = sorted({own.earlier_version for own in evaluations.values()} - {""})
    if len(versions) > 1:
        problem = f"The stored rollouts were served by {' and '.join(versions)}, so they cannot be compared."
        raise UsageError(f"{problem} Give another --out.")
    version = versions[0] if versions else ""
    return {name: dataclasses.replace(own, earlier_version=version) for name, own in evaluations.items()}


def _without_verdicts(lessons: FlatHarness) -> FlatHarness:
    """Drop the verdicts, so that storing one neither reorders the lessons nor makes their rollouts new."""
    return {key: replace(lessons[key], verdict=None) for key in sorted(lessons)}
