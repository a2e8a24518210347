"""The two-by-two: old and new model, under the old and the new harness."""

import itertools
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
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.results.row import Row
from whorl.lab.results.significance import FEWEST, judge
from whorl.lab.results.stats import Estimate
from whorl.lab.results.summary import Versions
from whorl.lab.rollouts import side_by_side
from whorl.lab.rollouts.runner import Lab
from whorl.lab.tasks.task import Task
from whorl.lab.tomlfile import TomlFile
from whorl.lab.train.card import card_of

_AGES = ("old", "new")
_EFFECTS = {
    "the new harness, on the old model": (-1, 1, 0, 0),
    "the new harness, on the new model": (0, 0, -1, 1),
    "the new model, in the old harness": (-1, 0, 1, 0),
    "the new model, in the new harness": (0, -1, 0, 1),
    "both": (-1, 0, 0, 1),
    "both, beyond the sum of each": (1, -1, -1, 1),
}
"""Each by the weights of the four cells."""


class Cell(Struct, frozen=True):
    score: Estimate
    tokens: float
    """In a rollout."""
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
        (a, b, c, d), left = self.cells.values(), self.left_out
        lines = [
            f"{'':<11}old harness  new harness",
            f"old model  {a.score.mean:<13.3f}{b.score.mean:.3f}",
            f"new model  {c.score.mean:<13.3f}{d.score.mean:.3f}",
            f"Over {count(len(self.tasks), 'task')}"
            + f", without {len(left):,} that a model or a harness had learned from" * bool(left)
            + ". The effect of:",
            *(
                f"  {name}: {each.difference.text('+.3f')}, p = {each.p:.2g}"
                for name, each in self.effects.items()
            ),
            *[f"With fewer than {FEWEST} tasks, no effect can be significant."] * (len(self.tasks) < FEWEST),
            *(
                f"{age.title()}: {each.model} ({each.model_version}), harness {each.harness}."
                for age, each in zip(_AGES, (a.versions, d.versions), strict=True)
            ),
        ]
        return "\n".join(lines)


async def run(lab: Lab, study: Study, model: str, harness: str, old_harness: str | None, out: Path) -> Grid:
    """The old ones are the study's. A harness is a ledger, `global`, `project`, or an evolution's folder."""
    side_by_side.require_whorl(study)
    evolution = Path(harness) if Path(harness).is_dir() and harness not in LIVE else None
    if evolution:
        if (evolved := result.read(evolution)) is None:
            raise UsageError(f"{harness} is a folder, but has no finished evolution.")
        place = Path(harness, Path(evolved.round).name)
        harness, old_harness = str(place / "after.jsonl"), old_harness or str(place / "before.jsonl")
    harnesses = [_harness(lab, study, each) for each in (old_harness or study.config.agent.harness, harness)]
    # On the command line, a path starts from the current folder.
    new = replace(await lab.checked(replace(study.with_model(model), path=Path.cwd() / "-")), path=study.path)
    studies = [await lab.checked(study), new]
    for name, pair in (("model", [each.config.model for each in studies]), ("harness", harnesses)):
        if pair[0] == pair[1]:
            raise UsageError(
                f"The new {name} is the same as the old. For two arms, use `whorl eval compare`."
            )
    learned = {mark for each in harnesses for mark in flattened.learned_from(flattened.decode(each))}
    learned |= {mark for each in studies for mark in _trained_on(each.config.model.id)}
    is_split = "split" in TomlFile(study.path).data
    pool = splits.divide(study, evolution, ("test",)).test if is_split else study.tasks
    if not (tasks := [each for each in pool if learned.isdisjoint(each.marks)]):
        raise UsageError("A model or a harness has learned from every one of these tasks.")
    for each in studies:
        await lab.warm_up(each)
    arms = {
        f"{_AGES[m]}-model-{_AGES[h]}-harness": (studies[m], harnesses[h])
        for m, h in itertools.product((0, 1), repeat=2)
    }
    grid = _summed_up(
        await side_by_side.run(lab, arms, tasks, out), tasks, [e.id for e in pool if e not in tasks]
    )
    ResultsFolder(out).save("two-by-two.json", grid)
    print(f"Each cell's report is in a folder of {out.resolve()}", file=sys.stderr)
    return grid


def _harness(lab: Lab, study: Study, given: str | None) -> bytes:
    if given and given not in LIVE and not Path(given).is_file():
        raise UsageError(
            f"There is no harness {given}. Give a ledger, an evolution's folder, global or project."
        )
    return lab.starting_harness(study.with_harness(given))


def _trained_on(model: str) -> set[str]:
    return card_of(Path(model.removeprefix("local/"))).learned_from if model.startswith("local//") else set()


def _summed_up(rows: dict[str, list[Row]], tasks: list[Task], left_out: list[str]) -> Grid:
    scores, effects = [stats.means(each) for each in rows.values()], {}
    for name, weights in _EFFECTS.items():
        differences = [
            sum(w * cell[task.id] for w, cell in zip(weights, scores, strict=True)) for task in tasks
        ]
        effects[name] = Effect(stats.estimate(differences), judge(differences).p)
    cells = {
        name: Cell(
            stats.estimate(score.values()),
            statistics.fmean(each.tokens.get("total", 0) for each in own),
            summary.versions(own),
        )
        for (name, own), score in zip(rows.items(), scores, strict=True)
    }
    return Grid([each.id for each in tasks], left_out, cells, effects)
