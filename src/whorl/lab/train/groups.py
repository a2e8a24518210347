"""One step's rollouts, and the reward of each."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from whorl.core.errors import WhorlError
from whorl.core.tasks import in_turns, stop
from whorl.lab.config import Study
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.results.row import Row
from whorl.lab.rollouts import hiding, rollout
from whorl.lab.rollouts.hiding import paths_to_hide
from whorl.lab.rollouts.runner import Lab
from whorl.lab.tasks.task import Task
from whorl.lab.train.server import Sampler, Server
from whorl.lab.train.tree import Call
from whorl.server.host.host import Host


@dataclass(frozen=True)
class Episode:
    """One rollout, as training sees it."""

    row: Row
    calls: list[Call]
    """The model calls of all its agents."""
    reward: float | None
    teaches: bool
    """Whether its group's rewards differ. If not, Adam would amplify its advantage's rounding error."""


def rewards(group: Sequence[Row]) -> list[float | None]:
    """Return the reward of each rollout in a group. None leaves a rollout out.

    A model can break a grader, so only outages and the harness's failures are excused. No other may rank
    above honest work, even where scores are negative.
    """
    floor = min([0.0, *(row.score for row in group if row.outcome in rollout.GRADED)])

    def reward(row: Row) -> float | None:
        if row.is_excused or row.outcome == "harness failure":
            return None
        return row.score if row.outcome in rollout.GRADED else floor

    return list(map(reward, group))


def episodes(group: Sequence[Row], calls: Sequence[list[Call]]) -> list[Episode]:
    earned = rewards(group)
    differ = len(set(earned) - {None}) > 1
    return [Episode(*fields, teaches=differ) for fields in zip(group, calls, earned, strict=True)]


class Groups:
    """Runs the groups of rollouts that each step learns from."""

    def __init__(
        self, lab: Lab, study: Study, harness: bytes, size: int, out: Path, scratch_root: Path
    ) -> None:
        """`study` has every task, so that the held-out ones are hidden too."""
        self._lab = lab
        self._harness = harness
        self._size = size
        self._results = ResultsFolder(out)
        self._scratch_root = scratch_root
        # A retry's calls would mix with those before it, and nothing reads a checkpoint's score.
        self._config = replace(study.config, run=replace(study.config.run, retries=0, checkpoints=False))
        self._hidden = paths_to_hide(study, str(out))
        hiding.register_evaluation(lab.host.home, out, scratch_root)

    async def play(self, tasks: Sequence[Task], step: int, sampler: Sampler) -> list[Episode]:
        """Run a step's rollouts. `tasks` has one for each, group after group. Steps count from 1."""
        host = self._lab.host
        config = self._config
        server = Server(sampler, host.local, config.model.id.removeprefix("local/"), step, self._lab.env)
        models = [server.add_rollout() for _ in tasks]
        hidden = (*self._hidden, *hiding.evaluation_paths(host.home))

        async def play_one(at: int) -> Row:
            job = rollout.Job(tasks[at], (step - 1) * len(tasks) + at, config, self._harness, hidden)
            lender = Host(host.home, lender=host, local=models[at])
            folder = self._results.rollout_folder(job.task.id, job.repeat)
            return await rollout.run(job, lender, self._lab.env, folder, self._scratch_root)

        async with server.listening():
            sampling = asyncio.create_task(server.sample())
            playing = asyncio.create_task(in_turns(range(len(tasks)), play_one, config.run.parallel))
            try:
                await asyncio.wait((sampling, playing), return_when=asyncio.FIRST_COMPLETED)
                if sampling.done():  # as for lack of memory, which must not be learned from as a score of 0
                    raise WhorlError(f"Sampling failed: {sampling.exception()!r}") from sampling.exception()
            finally:
                await stop(playing, sampling)
        rows = playing.result()
        if all(row.outcome in ("harness failure", "grader failure") for row in rows):
            first = f"{rows[0].task} had a {rows[0].outcome}: {rows[0].problem}"
            raise WhorlError(f"No rollout of step {step} could be graded. {first}")
        calls = [model.calls for model in models]
        groups = (slice(at, at + self._size) for at in range(0, len(rows), self._size))
        return [episode for group in groups for episode in episodes(rows[group], calls[group])]
