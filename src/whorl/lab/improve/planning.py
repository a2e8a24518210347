"""What `whorl improve` is going to measure, what that can show, and what it will cost."""

import math
from pathlib import Path

from msgspec import Struct

from whorl.core.errors import UsageError
from whorl.core.text import count
from whorl.features.learning.harness import flattened, hints
from whorl.features.learning.harness.records import HarnessEntry
from whorl.features.learning.harness.store import Harness
from whorl.lab import splits
from whorl.lab.config import Model, Study
from whorl.lab.improve import gathering, instruction_files
from whorl.lab.improve.arms import Arm, name_of
from whorl.lab.improve.proposing import MOST_REFLECTIONS
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.results.forecast import CHANCE_CHANGES, Forecast, detectable, forecast
from whorl.lab.results.row import Row
from whorl.lab.results.sequential import FEWEST
from whorl.lab.results.summary import cost_text
from whorl.lab.rollouts import side_by_side
from whorl.lab.rollouts.runner import Lab
from whorl.lab.tasks.task import Task
from whorl.models.spec import FREE, Price

MOST_LESSONS = 5


class Plan(Struct, frozen=True, kw_only=True):
    project: Path
    study: Study
    folder: Path
    """For the rollouts. Its parent has the report."""
    present: Arm
    instruction_file: str
    """The name of the file that the present instructions are from, if there are any."""
    lessons: list[HarnessEntry]
    """The project's lessons, in the order in which they are measured. Only the first few are."""
    other_models: list[Model]
    clusters: list[list[Task]]
    to_learn_from: list[Task]
    held_out: list[list[Task]]
    forecasts: list[Forecast]
    """One for each model."""
    max_cost: float | None

    @property
    def rollouts(self) -> int:
        return sum(part.rollouts for part in self.forecasts)

    @property
    def cost(self) -> float | None:
        costs = [part.cost for part in self.forecasts if part.cost is not None]
        return sum(costs) if len(costs) == len(self.forecasts) else None

    @property
    def limit(self) -> float | None:
        """Where spending stops. Unless the user gave a limit, it is the cost that they were told."""
        return self.max_cost or (math.ceil(self.cost * 100) / 100 if self.cost else None)

    def text(self) -> str:
        held_out = sum(map(len, self.held_out))
        steps = [f"measure {lesson.key}" for lesson in self.lessons[:MOST_LESSONS]]
        steps += [f"measure {self.instruction_file}"] if self.instruction_file else []
        if self.to_learn_from:
            learning = f"draw lessons from failures on {count(len(self.to_learn_from), 'task')}"
            steps.append(f"{learning}, and test them on {held_out:,} others")
        steps += [f"compare {name_of(model)}" for model in self.other_models]
        own = self.forecasts[0]
        basis = f"going by {count(own.measured, 'earlier rollout')}" if own.measured else "which is a guess"
        tokens = sum(part.tokens for part in self.forecasts)
        lines = [
            f"With {name_of(self.present.model)}, on {count(len(self.study.tasks), 'task')}, Whorl will:",
            *(f"  - {step}" for step in steps),
            f"On all the tasks, {_power(len(self.clusters))}",
            f"On those that are held out, {_power(len(self.held_out))}",
            f"If nothing ends early, that is {count(self.rollouts, 'rollout')}, {tokens:,} tokens "
            f"and {cost_text(self.cost)}, {basis}.",
            f"It stops at {cost_text(self.limit)}." if self.limit else "There is no limit on cost.",
            "A lesson that hurts is retired, and new ones that help are added. Both can be rolled back.",
        ]
        return "\n".join(lines)


class _Arrangement(Struct, frozen=True):
    """The tasks in clusters of related ones, in the order in which they are run."""

    clusters: list[list[Task]]
    older: list[list[Task]]
    held_out: list[list[Task]]
    generation: int

    @property
    def to_learn_from(self) -> list[Task]:
        """The older tasks, or none if too few are held out to test a new lesson."""
        return [task for cluster in self.older for task in cluster] if len(self.held_out) >= FEWEST else []


async def plan(
    lab: Lab, study: Study, project: Path, others: list[str], max_cost: float | None, out: Path
) -> Plan:
    """Plan a run, calling no model. Raises `UsageError` if it could show nothing."""
    _require_measurable(study)
    study = await lab.checked(study)
    other_studies = await _with_other_models(lab, study, others)
    tasks = _arrange(study, out)
    harness = lab.live_harness()
    instruction_file, instructions = instruction_files.read(project, lab.host.home, lab.env)
    present = Arm(study.config.model, flattened.of(harness.ledgers, harness.clock.now()), instructions)
    lessons = _in_order(harness, present)
    subjects = len(lessons[:MOST_LESSONS]) + bool(instruction_file)
    if not (subjects or others or tasks.to_learn_from):
        problem = f"Testing new ones takes {FEWEST} unrelated tasks that are held out, and some to learn from"
        found = f"There are {len(tasks.held_out):,} and {len(tasks.older):,}."
        raise UsageError(f"The project has no lessons or AGENTS.md to measure. {problem}. {found}")
    forecasts = [await _forecast(lab, study, _most_runs(study, subjects, tasks.to_learn_from), out)]
    forecasts += [await _forecast(lab, other, len(study.tasks), out) for other in other_studies]
    if max_cost and any(part.cost is None for part in forecasts):
        raise UsageError("--max-cost cannot be kept with a model whose price is unknown. See models.json.")
    return Plan(
        project=project,
        study=study,
        folder=out / f"rollouts-{tasks.generation}",
        present=present,
        instruction_file=instruction_file,
        lessons=lessons,
        other_models=[other.config.model for other in other_studies],
        clusters=tasks.clusters,
        to_learn_from=tasks.to_learn_from,
        held_out=tasks.held_out,
        forecasts=forecasts,
        max_cost=max_cost,
    )


def _require_measurable(study: Study) -> None:
    side_by_side.require_whorl(study)
    if study.config.agent.harness:
        raise UsageError(f"{study.path}: Remove agent.harness, as the project's lessons are measured.")


async def _with_other_models(lab: Lab, study: Study, names: list[str]) -> list[Study]:
    """Return the checked study once for each model to compare, however many names it was given by."""
    studies = [await lab.checked(study.with_tables(model=Model(name))) for name in names]
    by_model = {other.config.model: other for other in studies}
    if study.config.model in by_model:
        raise UsageError(f"--compare needs another model than {name_of(study.config.model)}.")
    return list(by_model.values())


def _arrange(study: Study, out: Path) -> _Arrangement:
    """Split and order the tasks, and record both in `out`. Raises `UsageError` if there are too few."""
    parts = splits.divide(study, out, needed=())
    splits.remember(parts, out)
    order = gathering.order_of(study.tasks, out)
    clusters = gathering.in_clusters(study.tasks, order)
    if len(clusters) < FEWEST:
        found = count(len(clusters), "unrelated task")
        advice = "Each gated run adds one, as does each commit that changes both code and its tests."
        raise UsageError(f"No verdict is possible with {found}: it takes {FEWEST}. {advice}")
    older = gathering.in_clusters(parts.train + parts.validation, order)
    return _Arrangement(clusters, older, gathering.in_clusters(parts.test, order), order.generation)


def _most_runs(study: Study, subjects: int, to_learn_from: list[Task]) -> int:
    """Return how many times the present model is given a task, if no measurement ends early."""
    measuring = (1 + subjects) * len(study.tasks)  # once as things are, and once without each subject
    if not to_learn_from:
        return measuring
    trying_lessons = 2 * min(len(to_learn_from), MOST_REFLECTIONS)
    return measuring + trying_lessons + len(study.tasks)


def _in_order(harness: Harness, present: Arm) -> list[HarnessEntry]:
    """Return the lessons that are the project's alone, with those last that have this model's verdict."""
    own = flattened.of([harness.ledger("project")], harness.clock.now()).values()
    wider = {lesson.fingerprint for lesson in harness.ledger("global").entries()}
    to_measure = [lesson for lesson in own if not (lesson.about_user or lesson.fingerprint in wider)]
    lessons = hints.most_in_doubt_first(harness, to_measure)
    return sorted(
        lessons, key=lambda lesson: bool(lesson.verdict and lesson.verdict.model == present.model.id)
    )


async def _forecast(lab: Lab, study: Study, runs: int, out: Path) -> Forecast:
    """Forecast so many `runs` of a task, going by the model's earlier rollouts in `out`."""
    price = (await lab.describe(study)).price
    folders = (ResultsFolder(path.parent) for path in out.glob("rollouts-*/*/results.jsonl"))
    rows = (row for folder in folders for row in folder.rows())
    own = (row for row in rows if row.is_scored and row.model == study.config.model.id)
    earlier = [row for row in own if _is_priced_alike(row, price)]
    return forecast(study, runs * study.config.run.repeats, price, earlier)


def _is_priced_alike(row: Row, price: Price | None) -> bool:
    """Tell whether a rollout was unpriced, free or paid for just as its model is now."""
    if price is None or row.cost is None:
        return price is None and row.cost is None
    return (price == FREE) == (row.cost == 0)


def _power(clusters: int) -> str:
    exact, noisy = (detectable(clusters, noise, is_sequential=True) for noise in (0, CHANCE_CHANGES))
    if exact is None:
        return f"it can detect nothing: that takes {FEWEST} unrelated tasks."
    with_noise = f"{noisy:.2f}" if noisy else "perhaps none"
    return f"it can detect a change in score of {exact:.2f}, or {with_noise} if a fifth vary by chance."
