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
    row: Row
    calls: list[Call]
    """Of the whole tree of agents."""
    reward: float | None
    teaches: bool
    """Whether its group's rewards differ. If not, Adam would amplify its advantage's rounding error."""


def rewards(group: Sequence[Row]) -> list[float | None]:
    """None leaves a rollout out of its group.

    A model can hang a grader, so only the harness's failures are excused. No other may rank above honest
    work, even where scores are negative.
    """
    floor = min([0.0, *(each.score for each in group if each.outcome in rollout.GRADED)])
    return [
        each.score if each.outcome in rollout.GRADED else None if each.outcome == "harness failure" else floor
        for each in group
    ]


def episodes(group: Sequence[Row], calls: Sequence[list[Call]]) -> list[Episode]:
    differ = len(set(earned := rewards(group)) - {None}) > 1
    return [Episode(*each, differ) for each in zip(group, calls, earned, strict=True)]


class Groups:
    def __init__(
        self, lab: Lab, study: Study, harness: bytes, size: int, out: Path, scratch_root: Path
    ) -> None:
        """`study` has every task, so that the held-out ones are hidden too."""
        self._lab, self._harness, self._size, self._kept, self._yard = (
            lab,
            harness,
            size,
            ResultsFolder(out),
            scratch_root,
        )
        # A retry's calls would mix with those before it, and nothing reads a checkpoint's score.
        self._config = replace(study.config, run=replace(study.config.run, retries=0, checkpoints=False))
        self._hidden = paths_to_hide(study, str(out))
        hiding.register_evaluation(lab.host.home, out, scratch_root)

    async def play(self, tasks: Sequence[Task], step: int, sampler: Sampler) -> list[Episode]:
        """`tasks` has one for each rollout, group after group. Steps count from 1."""
        host, env, config = self._lab.host, self._lab.env, self._config
        server = Server(sampler, host.local, config.model.id.removeprefix("local/"), step, env)
        seats, hidden = [server.seat() for _ in tasks], (*self._hidden, *hiding.evaluation_paths(host.home))

        async def one(at: int) -> Row:
            job = rollout.Job(tasks[at], (step - 1) * len(tasks) + at, config, self._harness, hidden)
            lender, place = (
                Host(host.home, lender=host, local=seats[at]),
                self._kept.rollout_folder(job.task.id, job.repeat),
            )
            return await rollout.run(job, lender, env, place, self._yard)

        async with server.listening():
            sampling = asyncio.create_task(server.sample())
            playing = asyncio.create_task(in_turns(range(len(tasks)), one, config.run.parallel))
            try:
                await asyncio.wait((sampling, playing), return_when=asyncio.FIRST_COMPLETED)
                if sampling.done():  # as for lack of memory, which must not be learned from as a score of 0
                    raise WhorlError(f"Sampling failed: {sampling.exception()!r}") from sampling.exception()
            finally:
                await stop(playing, sampling)
        rows = playing.result()
        if all(each.outcome in ("harness failure", "grader failure") for each in rows):
            first = f"{rows[0].task} had a {rows[0].outcome}: {rows[0].problem}"
            raise WhorlError(f"No rollout of step {step} could be graded. {first}")
        calls, size = [each.calls for each in seats], self._size
        parts = (slice(at, at + size) for at in range(0, len(rows), size))
        return [each for part in parts for each in episodes(rows[part], calls[part])]
