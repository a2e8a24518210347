"""Trying candidates. Every rollout and proposal is kept on disk, so a stopped search is replayed for free."""

import math
import statistics
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from whorl.core import files
from whorl.core.text import clip
from whorl.features.learning.harness import flattened
from whorl.lab.config import Study
from whorl.lab.evolve.budget import Allowance, Spent
from whorl.lab.evolve.proposer import Proposal, Proposer
from whorl.lab.evolve.search_space import Candidate, SearchSpace
from whorl.lab.results import stats
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.results.row import Row
from whorl.lab.rollouts import reflection, side_by_side
from whorl.lab.rollouts.hiding import paths_to_hide
from whorl.lab.rollouts.progress import OnRow, say
from whorl.lab.rollouts.runner import Lab
from whorl.lab.splits import Splits
from whorl.lab.tasks.task import Task, digest_of

_IDLE_EPOCHS = 3
"""How many passes over the training tasks may find nothing new to try, before the search gives up."""
_MOST_IDLE_TEXTS = 10
"""It waits one more step for each text, up to this many, so that each can have its turn."""


@dataclass
class Search:
    lab: Lab
    study: Study
    splits: Splits
    space: SearchSpace
    proposer: Proposer
    budget: Allowance
    folder: Path
    on_row: OnRow
    spent: Spent = field(default_factory=Spent)
    scores: dict[str, tuple[float, Candidate]] = field(default_factory=dict)
    """The candidates' scores on the validation split, by harness digest, in the order of their discovery."""
    model_versions: set[str] = field(default_factory=set)
    _counted: set[tuple[str, str, int]] = field(default_factory=set)
    """The harness, task and repeat of each rollout that is in `spent`."""
    _times_chosen: Counter[str] = field(default_factory=Counter)
    _idle_steps: int = 0

    @property
    def best(self) -> tuple[float, Candidate]:
        """The best score and its candidate. Of equals, it is the earliest."""
        return max(self.scores.values(), key=lambda scored: round(scored[0], 9))

    def has_stalled(self) -> bool:
        """Count a step, and return whether too many have passed with nothing new to try."""
        self._idle_steps += 1
        epoch = math.ceil(len(self.splits.train) / self.budget.options.batch)
        return self._idle_steps > _IDLE_EPOCHS * epoch + min(len(self.space.seed), _MOST_IDLE_TEXTS)

    def choose(self, rows: list[Row]) -> str:
        """Return the name of the text to rewrite next."""
        return min(self.space.relevant_to(rows), key=lambda name: self._times_chosen[name])

    async def evaluate(self, candidate: Candidate, batch: list[Task]) -> list[Row]:
        """Return a candidate's rows. Raises `Exhausted`, and runs none, unless all fit in the budget."""
        harness = flattened.encode(self.space.harness_of(candidate))
        version = digest_of(harness)
        tasks = list({task.id: task for task in batch}.values())
        repeats = range(self.study.config.run.repeats)
        new = {(version, task.id, repeat) for task in tasks for repeat in repeats} - self._counted
        if new:
            self.budget.require(self.spent, len(new))
            self._idle_steps = 0

        def show(row: Row | None, done: int, total: int, name: str) -> None:
            if row:
                self.on_row(row, self.spent.rollouts + len(new) - total + done, self.budget.rollouts, name)

        study = self.study.with_tasks([*self.splits.train, *self.splits.validation])
        hidden = paths_to_hide(self.study, str(self.folder.parent))
        with self.lab.open_evaluation(study, self._folder_of(version), harness, hidden) as evaluation:
            (rows,) = (await side_by_side.complete({version[:6]: evaluation}, tasks, show)).values()
        side_by_side.require_scores(rows)
        for row in rows:
            if (version, row.task, row.repeat) in new:
                self.spent.add(row)
                self.model_versions.add(row.model_version)
        self._counted |= new
        if tasks[0] in self.splits.validation and version not in self.scores:
            score = statistics.fmean(stats.means(rows).values())
            self.scores[version] = (score, candidate)
            name = version[:6] if candidate != self.space.seed else f"{version[:6]}, the starting harness,"
            say(f"{name} scores {score:.3f} on validation. The best is {self.best[0]:.3f}.")
        return rows

    async def propose(self, candidate: Candidate, name: str, rows: list[Row]) -> Candidate:
        """Return a new text `name`, or none if these rows teach nothing or the new text is refused."""
        rows = list({(row.task, row.repeat): row for row in rows}.values())
        if all(row.score == 1 for row in rows):
            return {}
        self._times_chosen[name] += 1
        if self.space.room(candidate, name) <= 0:
            return {}
        to_validate = len(self.splits.validation) * self.study.config.run.repeats
        self.budget.require(self.spent, len(rows) + to_validate)
        self.spent.reflections += 1
        asked = digest_of(rows[0].harness, name, [(row.task, row.repeat, row.score) for row in rows])
        path = self.folder / "proposals" / f"{self.spent.reflections:04}-{asked}.json"
        try:
            proposal = msgspec.json.decode(path.read_bytes(), type=Proposal)
        except (OSError, ValueError):
            folder_of = ResultsFolder(self._folder_of(rows[0].harness)).rollout_folder
            room = reflection.room(self.proposer.agent) // 2 // len(rows)
            with_grader = self.budget.options.grader_output
            attempts = [
                reflection.attempt(row, folder_of(row.task, row.repeat), room, with_grader) for row in rows
            ]
            proposal = await self.proposer.propose(candidate, name, attempts)
            path.parent.mkdir(exist_ok=True)
            files.replace(path, msgspec.json.encode(proposal), 0o644)
            news = f"refused. {proposal.refusal}" if proposal.refusal else proposal.text
            say(f"Proposal {self.spent.reflections}, for {name}: {clip(' '.join(news.split()), 200)}")
        self.spent.pay(proposal.tokens, proposal.cost)
        return {} if proposal.refusal or proposal.text == candidate[name].strip() else {name: proposal.text}

    def _folder_of(self, version: str) -> Path:
        return self.folder / "candidates" / version
