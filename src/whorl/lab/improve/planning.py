"""What `whorl improve` is going to measure, what that can show, and what it will cost."""

import math
from pathlib import Path

from msgspec import Struct

from whorl.core import size_limits
from whorl.core.errors import UsageError
from whorl.core.text import count, decode
from whorl.features.learning.harness import flattened, hints
from whorl.features.learning.harness.records import HarnessEntry
from whorl.features.learning.harness.store import Harness
from whorl.features.orientation.instruction_files import LONGEST
from whorl.lab import splits
from whorl.lab.config import Model, Study
from whorl.lab.improve import gathering
from whorl.lab.improve.arms import Arm
from whorl.lab.improve.proposing import MOST_REFLECTIONS
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.results.forecast import CHANCE_CHANGES, Forecast, detectable, forecast
from whorl.lab.results.sequential import FEWEST
from whorl.lab.results.summary import cost_text
from whorl.lab.rollouts import side_by_side
from whorl.lab.rollouts.runner import Lab
from whorl.lab.tasks.task import Task

MOST_LESSONS = 5
_INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")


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
        steps += [f"compare {model.id}" for model in self.other_models]
        own = self.forecasts[0]
        basis = f"going by {count(own.measured, 'earlier rollout')}" if own.measured else "which is a guess"
        tokens = sum(part.tokens for part in self.forecasts)
        lines = [
            f"With {self.present.model.id}, on {count(len(self.study.tasks), 'task')}, Whorl will:",
            *(f"  - {step}" for step in steps),
            f"On all the tasks, {_power(len(self.clusters))}",
            f"On those that are held out, {_power(len(self.held_out))}",
            f"If nothing ends early, that is {count(self.rollouts, 'rollout')}, {tokens:,} tokens "
            f"and {cost_text(self.cost)}, {basis}.",
            f"It stops at {cost_text(self.limit)}." if self.limit else "",
            "A lesson that hurts is retired, and new ones that help are added. Both can be rolled back.",
        ]
        return "\n".join(filter(None, lines))


async def plan(
    lab: Lab, study: Study, project: Path, others: list[str], max_cost: float | None, out: Path
) -> Plan:
    """Plan a run, calling no model. Raises `UsageError` if it could show nothing."""
    side_by_side.require_whorl(study)
    if study.config.agent.harness:
        raise UsageError(f"{study.path}: Remove agent.harness, as the project's lessons are measured.")
    study = await lab.checked(study)
    parts = splits.divide(study, out, needed=())
    splits.remember(parts, out)
    order = gathering.order_of(study.tasks, out)
    clusters = gathering.in_clusters(study.tasks, order)
    if len(clusters) < FEWEST:
        found = count(len(clusters), "unrelated task")
        advice = "Each gated run adds one, as does each commit that changes both code and its tests."
        raise UsageError(f"No verdict is possible with {found}: it takes {FEWEST}. {advice}")
    harness = lab.live_harness()
    name, instructions = _instructions(project)
    present = Arm(study.config.model, flattened.of(harness.ledgers, harness.clock.now()), instructions)
    lessons = _in_order(harness, present)
    other_studies = [
        await lab.checked(study.with_tables(model=Model(model))) for model in dict.fromkeys(others)
    ]
    if any(other.config.model == present.model for other in other_studies):
        raise UsageError(f"--compare needs another model than {present.model.id}.")
    held_out = gathering.in_clusters(parts.test, order)
    older = gathering.in_clusters(parts.train + parts.validation, order)
    to_learn_from = [task for cluster in older for task in cluster] if len(held_out) >= FEWEST else []
    arms = min(len(lessons), MOST_LESSONS) + bool(name)
    if not (arms or others or to_learn_from):
        problem = f"Testing new ones takes {FEWEST} unrelated tasks that are held out, and some to learn from"
        found = f"There are {len(held_out):,} and {len(older):,}."
        raise UsageError(f"The project has no lessons or AGENTS.md to measure. {problem}. {found}")
    repeats = study.config.run.repeats
    learning = len(study.tasks) + 2 * min(len(to_learn_from), MOST_REFLECTIONS) if to_learn_from else 0
    forecasts = [await _forecast(lab, study, ((1 + arms) * len(study.tasks) + learning) * repeats, out)]
    forecasts += [await _forecast(lab, other, len(study.tasks) * repeats, out) for other in other_studies]
    if max_cost and any(part.cost is None for part in forecasts):
        raise UsageError("--max-cost cannot be kept with a model whose price is unknown. See models.json.")
    return Plan(
        project=project,
        study=study,
        folder=out / f"rollouts-{order.generation}",
        present=present,
        instruction_file=name,
        lessons=lessons,
        other_models=[other.config.model for other in other_studies],
        clusters=clusters,
        to_learn_from=to_learn_from,
        held_out=held_out,
        forecasts=forecasts,
        max_cost=max_cost,
    )


def _in_order(harness: Harness, present: Arm) -> list[HarnessEntry]:
    """Return the lessons that are the project's alone, with those last that have this model's verdict."""
    own = flattened.of([harness.ledger("project")], harness.clock.now()).values()
    wider = {lesson.fingerprint for lesson in harness.ledger("global").entries()}
    to_measure = [lesson for lesson in own if not (lesson.about_user or lesson.fingerprint in wider)]
    lessons = hints.most_in_doubt_first(harness, to_measure)
    return sorted(
        lessons, key=lambda lesson: bool(lesson.verdict and lesson.verdict.model == present.model.id)
    )


def _instructions(project: Path) -> tuple[str, str]:
    """Return the name and the text of the project's instruction file. A link must lead to Markdown."""
    for name in _INSTRUCTION_FILES:
        path = project / name
        is_markdown = path.is_file() and path.resolve().suffix == ".md"
        if is_markdown and (text := decode(size_limits.read(path, size_limits.LARGEST_PROMPT)).strip()):
            return name, f"Instructions from {name}:\n\n{text[:LONGEST]}"
    return "", ""


async def _forecast(lab: Lab, study: Study, rollouts: int, out: Path) -> Forecast:
    folders = (ResultsFolder(path.parent) for path in out.glob("rollouts-*/*/results.jsonl"))
    rows = (row for folder in folders for row in folder.rows())
    earlier = [row for row in rows if row.is_scored and row.model == study.config.model.id]
    return forecast(study, rollouts, (await lab.describe(study)).price, earlier)


def _power(clusters: int) -> str:
    exact, noisy = (detectable(clusters, noise, is_sequential=True) for noise in (0, CHANCE_CHANGES))
    if exact is None:
        return f"it can detect nothing: that takes {FEWEST} unrelated tasks."
    with_noise = f"{noisy:.2f}" if noisy else "perhaps none"
    return f"it can detect a change in score of {exact:.2f}, or {with_noise} if a fifth vary by chance."
