"""Trying candidates. Every rollout and proposal is kept on disk, so a stopped search is replayed for free."""

import contextlib
import math
import statistics
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import msgspec

from whorl.core import files
from whorl.core.text import clip, inert
from whorl.features.learning.harness import flattened
from whorl.lab.config import Study
from whorl.lab.evolve import prompts
from whorl.lab.evolve.budget import Allowance, Spent
from whorl.lab.evolve.proposer import Proposal, Proposer
from whorl.lab.evolve.search_space import Candidate, SearchSpace
from whorl.lab.results import stats
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.results.row import Row
from whorl.lab.rollouts import side_by_side
from whorl.lab.rollouts.hiding import paths_to_hide
from whorl.lab.rollouts.runner import Lab
from whorl.lab.splits import Splits
from whorl.lab.tasks.task import Task, digest_of

_IDLE_EPOCHS = 3
"""Passes over the training tasks with nothing new to try, after which the search gives up."""
_MOST_IDLE_TEXTS = 10
"""And a step more for each text, up to this many, so that each can have its turn."""


class Search:
    def __init__(
        self,
        lab: Lab,
        study: Study,
        splits: Splits,
        genome: SearchSpace,
        workshop: Proposer,
        budget: Allowance,
        folder: Path,
        on_row: Callable[..., None],
    ) -> None:
        self._lab, self._splits, self._genome, self._workshop = lab, splits, genome, workshop
        self._budget, self._folder, self._on_row = budget, folder, on_row
        self._study = study.with_tasks([*splits.train, *splits.validation])
        self._hidden = paths_to_hide(study, str(folder.parent))
        self._counted = set[tuple[str, str, int]]()
        self._turns = Counter[str]()
        self._idle = 0
        self.seed, self.spent = genome.seed, Spent()
        self.scores: dict[str, tuple[float, Candidate]] = {}
        """On the validation split, by harness, in the order of their discovery."""
        self.model_versions = set[str]()

    @property
    def best(self) -> tuple[float, Candidate]:
        """Of equals, the earliest."""
        return max(self.scores.values(), key=lambda each: round(each[0], 9))

    def has_stalled(self) -> bool:
        """It is asked once a step."""
        self._idle += 1
        steps = math.ceil(len(self._splits.train) / self._budget.options.batch)
        return self._idle > _IDLE_EPOCHS * steps + min(len(self.seed), _MOST_IDLE_TEXTS)

    def choose(self, rows: list[Row]) -> str:
        return min(self._genome.at_stake(rows), key=self._turns.__getitem__)

    async def evaluate(self, candidate: Candidate, batch: list[Task]) -> list[Row]:
        """Raises `Exhausted`, and runs none, unless all fit in the budget."""
        version = digest_of(harness := flattened.encode(self._genome.edition(candidate)))
        tasks, repeats = list({each.id: each for each in batch}.values()), self._study.config.run.repeats
        slots = {(version, each.id, repeat) for each in tasks for repeat in range(repeats)}
        if new := slots - self._counted:
            self._budget.require(self.spent, len(new))
            self._idle = 0
        with self._lab.open_evaluation(self._study, self._place(version), harness, None, self._hidden) as arm:

            def show(row: Row | None, done: int, total: int, name: str) -> None:
                if row:
                    self._on_row(
                        row, self.spent.rollouts + len(new) - total + done, self._budget.rollouts, name
                    )

            (rows,) = (await side_by_side.fill({version[:6]: arm}, tasks, show)).values()
        for row in (each for each in rows if (version, each.task, each.repeat) in new):
            self.spent.add(row)
            self.model_versions.add(row.model_version)
        self._counted |= new
        if tasks[0] in self._splits.validation and version not in self.scores:
            self.scores[version] = (score := statistics.fmean(stats.means(rows).values()), candidate)
            name = version[:6] if candidate != self.seed else f"{version[:6]}, the starting harness,"
            _say(f"{name} scores {score:.3f} on validation. The best is {self.best[0]:.3f}.")
        return rows

    async def propose(self, candidate: Candidate, name: str, rows: list[Row]) -> Candidate:
        """Nothing, if there is nothing to learn from these rows or the new text is refused."""
        rows = list({(each.task, each.repeat): each for each in rows}.values())
        if all(each.score == 1 for each in rows):
            return {}
        self._turns[name] += 1
        if self._genome.room(candidate, name) <= 0:
            return {}
        self._budget.require(
            self.spent, len(rows) + len(self._splits.validation) * self._study.config.run.repeats
        )
        self.spent.reflections += 1
        kept = ResultsFolder(self._place(rows[0].harness))
        asked = digest_of(rows[0].harness, name, [(each.task, each.repeat, each.score) for each in rows])
        path = self._folder / "proposals" / f"{self.spent.reflections:04}-{asked}.json"
        if (proposal := _stored(path)) is None:
            room, with_grader = self._workshop.room // 2 // len(rows), self._budget.options.grader_output
            attempts = [
                prompts.attempt(e, kept.rollout_folder(e.task, e.repeat), room, with_grader) for e in rows
            ]
            proposal = await self._workshop.propose(candidate, name, attempts)
            path.parent.mkdir(exist_ok=True)
            files.replace(path, msgspec.json.encode(proposal), 0o644)
            news = f"refused. {proposal.refusal}" if proposal.refusal else proposal.text
            _say(f"Proposal {self.spent.reflections}, for {name}: {clip(' '.join(news.split()), 200)}")
        self.spent.pay(proposal.tokens, proposal.cost)
        return {} if proposal.refusal or proposal.text == candidate[name].strip() else {name: proposal.text}

    def _place(self, version: str) -> Path:
        return self._folder / "candidates" / version


def _stored(path: Path) -> Proposal | None:
    with contextlib.suppress(OSError, ValueError):
        return msgspec.json.decode(path.read_bytes(), type=Proposal)
    return None


def _say(text: str) -> None:
    print(inert(text), file=sys.stderr)
