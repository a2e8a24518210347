"""The two-by-two: old and new model, under the old and the new harness."""

import operator
import statistics
import sys
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from whorl.core.errors import UsageError
from whorl.core.text import count
from whorl.features.learning.harness import flattened
from whorl.lab import splits
from whorl.lab.config import LIVE, Study
from whorl.lab.evolve import result
from whorl.lab.results import stats, summary
from whorl.lab.results.clusters import Clusters
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.results.intervals import Estimate, estimate, score_limits
from whorl.lab.results.row import Row
from whorl.lab.results.significance import FEWEST, judge_clusters
from whorl.lab.results.summary import Versions
from whorl.lab.rollouts import side_by_side
from whorl.lab.rollouts.runner import Lab
from whorl.lab.tasks.task import Task
from whorl.lab.tomlfile import TomlFile
from whorl.lab.train.card import card_of

_EFFECTS = {
    "the new harness, on the old model": (-1, 1, 0, 0),
    "the new harness, on the new model": (0, 0, -1, 1),
    "the new model, in the old harness": (-1, 0, 1, 0),
    "the new model, in the new harness": (0, -1, 0, 1),
    "both": (-1, 0, 0, 1),
    "both, beyond the sum of each": (1, -1, -1, 1),
}
"""The weights of the four cells' scores in each effect."""


class Cell(Struct, frozen=True):
    score: Estimate
    tokens: float
    """The mean for a rollout."""
    versions: Versions


class Effect(Struct, frozen=True):
    difference: Estimate
    p: float


class Grid(Struct, frozen=True):
    tasks: list[str]
    left_out: list[str]
    cells: dict[str, Cell]
    effects: dict[str, Effect]
    version: int = 1

    def text(self) -> str:
        old, new_harness, new_model, new = self.cells.values()
        over = f"Over {count(len(self.tasks), 'task')}"
        if self.left_out:
            over += f", without {len(self.left_out):,} that a model or a harness had learned from"
        lines = [
            f"{'':<11}old harness  new harness",
            f"old model  {old.score.mean:<13.3f}{new_harness.score.mean:.3f}",
            f"new model  {new_model.score.mean:<13.3f}{new.score.mean:.3f}",
            f"{over}. The effect of:",
        ]
        for name, effect in self.effects.items():
            lines.append(f"  {name}: {effect.difference.text('+.3f')}, p = {effect.p:.2g}")
        if len(self.tasks) < FEWEST:
            lines.append(f"With fewer than {FEWEST} tasks, no effect can be significant.")
        for age, versions in (("Old", old.versions), ("New", new.versions)):
            lines.append(f"{age}: {versions.model} ({versions.model_version}), harness {versions.harness}.")
        return "\n".join(lines)


async def run(lab: Lab, study: Study, model: str, harness: str, old_harness: str | None, out: Path) -> Grid:
    """Compare the study's model and harness with new ones. A harness may be an evolution's folder."""
    side_by_side.require_whorl(study)
    evolution = Path(harness) if Path(harness).is_dir() and harness not in LIVE else None
    if evolution:
        evolved = result.read(evolution)
        if evolved is None:
            raise UsageError(f"{harness} is a folder, but has no finished evolution.")
        last_round = evolution / Path(evolved.round).name
        harness = str(last_round / "after.jsonl")
        old_harness = old_harness or str(last_round / "before.jsonl")
    old_ledger = _ledger(lab, study, old_harness or study.config.agent.harness)
    new_ledger = _ledger(lab, study, harness)
    # On the command line, a model's path starts from the current folder.
    new = replace(await lab.checked(replace(study.with_model(model), path=Path.cwd() / "-")), path=study.path)
    old = await lab.checked(study)
    if old.config.model == new.config.model or old_ledger == new_ledger:
        same = "model" if old.config.model == new.config.model else "harness"
        raise UsageError(f"The new {same} is the same as the old. For two arms, use `whorl eval compare`.")
    learned = _learned_from(old, old_ledger) | _learned_from(new, new_ledger)
    is_split = "split" in TomlFile(study.path).data
    pool = splits.divide(study, evolution, ("test",)).test if is_split else study.tasks
    related = {task.cluster for task in study.tasks if task.cluster and not learned.isdisjoint(task.marks)}
    tasks = [task for task in pool if learned.isdisjoint(task.marks) and task.cluster not in related]
    if not tasks:
        raise UsageError("A model or a harness has learned from every one of these tasks.")
    await lab.warm_up(old)
    await lab.warm_up(new)
    setups = {
        "old-model-old-harness": (old, old_ledger),
        "old-model-new-harness": (old, new_ledger),
        "new-model-old-harness": (new, old_ledger),
        "new-model-new-harness": (new, new_ledger),
    }
    rows = await side_by_side.run(lab, setups, tasks, out, hidden=out)
    side_by_side.require_scores([row for own in rows.values() for row in own])
    left_out = [task.id for task in pool if task not in tasks]
    grid = _summarise(rows, tasks, left_out)
    ResultsFolder(out).save("two-by-two.json", grid)
    print(f"Each cell's report is in a folder of {out.resolve()}", file=sys.stderr)
    return grid


def _ledger(lab: Lab, study: Study, given: str | None) -> bytes:
    if given and given not in LIVE and not Path(given).is_file():
        advice = "Give a ledger, an evolution's folder, global or project."
        raise UsageError(f"There is no harness {given}. {advice}")
    return lab.starting_harness(study.with_harness(given))


def _learned_from(study: Study, ledger: bytes) -> set[str]:
    """Return the marks of the tasks that the harness was evolved on, or the study's model was trained on."""
    marks = flattened.learned_from(flattened.decode(ledger))
    if study.config.model.id.startswith("local//"):
        marks |= card_of(Path(study.config.model.id.removeprefix("local/"))).learned_from
    return marks


def _summarise(rows: dict[str, list[Row]], tasks: list[Task], left_out: list[str]) -> Grid:
    scores = {name: stats.means(own) for name, own in rows.items()}
    by_task = {task.id: [cell[task.id] for cell in scores.values()] for task in tasks}
    clusters = Clusters.of(tasks)
    limits = score_limits([row.score for own in rows.values() for row in own])
    effects = {}
    for name, weights in _EFFECTS.items():
        differences = clusters.group(
            {task: sum(map(operator.mul, weights, four)) for task, four in by_task.items()}
        )
        largest = weights.count(1)
        difference = estimate(differences, (-largest, largest) if limits else None)
        effects[name] = Effect(difference, judge_clusters(differences).p)
    cells = {}
    for name, own in rows.items():
        tokens = statistics.fmean(row.total_tokens for row in own)
        cells[name] = Cell(estimate(clusters.group(scores[name]), limits), tokens, summary.versions(own))
    return Grid(list(by_task), left_out, cells, effects)
