"""Making one commit into a validated task."""

import asyncio
import itertools
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

from whorl.core.errors import UsageError
from whorl.core.secrets.redactor import Redactor
from whorl.lab.config import Run
from whorl.lab.mine import instruction, interface
from whorl.lab.mine.author import Author
from whorl.lab.mine.environment import Environment
from whorl.lab.mine.history import Commit, History
from whorl.lab.mine.leaks import Leaks
from whorl.lab.mine.patches import Patch, divide
from whorl.lab.mine.shared_files import SharedFiles
from whorl.lab.mine.task_folder import Source, TaskFolder
from whorl.lab.mine.trials import Tests, choose_tests
from whorl.lab.mine.verdicts import PassedOver
from whorl.lab.rollouts import validation
from whorl.lab.rollouts.runner import Lab
from whorl.lab.tasks import folders

_BY_THE_MESSAGE = "commit message"


@dataclass(frozen=True)
class Candidate:
    """A commit whose tests are worth running."""

    commit: Commit
    patch: Patch
    leaks: Leaks
    wanted: str
    """What its message asks for."""


@dataclass(frozen=True)
class Miner:
    lab: Lab
    history: History
    environment: Environment
    files: SharedFiles
    secrets: Redactor
    seconds: float
    """How long one run of the tests may take."""
    author: Author | None

    def consider(self, commit: Commit) -> Candidate:
        """Look at a commit, and run nothing. Raises `PassedOver` and `GitError`. This blocks."""
        patch = divide(commit, self.files)
        leaks = Leaks(patch)
        wanted = instruction.wish(self.secrets.mask_strictly(commit.message), leaks)
        if not (self.author or instruction.says_enough(wanted, patch)):
            raise PassedOver("its message says too little")
        return Candidate(commit, patch, leaks, wanted)

    async def build(self, candidate: Candidate, path: Path, others: list[Source]) -> Source:
        """Write a sound task in the new folder `path`. Raises `PassedOver` and `GitError`."""
        commit, patch = candidate.commit, candidate.patch
        folder = TaskFolder(path, commit, patch, self.environment)
        await asyncio.to_thread(folder.write_files, self.history, self.files)
        folder.write_instruction("Make the hidden tests pass.")
        tests = await choose_tests(lambda chosen: self._validate(folder, chosen))
        wanted, writer = await self._request(candidate)
        own_tests = interface.own_tests(patch, tests.fail_before)
        text = instruction.compose(wanted, patch, candidate.leaks, own_tests, folder.visible_command)
        folder.write_instruction(await asyncio.to_thread(self.secrets.mask_strictly, text, True))
        source = Source.of(commit, patch, own_tests)
        notes = {"instruction_by": writer, "patch": source.patch, "own_tests": own_tests}
        folder.write_toml(tests, source.related_among(others), notes)
        return source

    async def _validate(self, folder: TaskFolder, tests: Tests) -> validation.TaskReport:
        folder.write_toml(tests)
        try:
            task = await asyncio.to_thread(folders.read, folder.path, folder.path.parent.parent)
        except UsageError as error:
            raise PassedOver("its files cannot be read", str(error)) from None
        began = time.monotonic()
        [report] = (await validation.validate(self.lab, [task], Run(grader_seconds=self.seconds))).tasks
        problems = [trial.problem for trial in (*report.reference, *report.empty) if trial.problem]
        if problems and time.monotonic() - began > self.seconds:
            raise PassedOver("its tests are too slow", problems[0])
        return report

    async def _request(self, candidate: Candidate) -> tuple[str, str]:
        """Return the text that says what is wanted, and who wrote it."""
        if self.author:
            text = await self.author.request_for(candidate.wanted, candidate.patch, candidate.leaks)
            if text:
                return await asyncio.to_thread(self.secrets.mask_strictly, text), self.author.name
        if not instruction.says_enough(candidate.wanted, candidate.patch):
            raise PassedOver("its message says too little", "The model wrote nothing that could be used.")
        return candidate.wanted, _BY_THE_MESSAGE


def free_name(candidate: Candidate, tasks: Path) -> str:
    """Return a name for a commit's task that sorts by time, and that nothing in `tasks` has."""
    day = time.strftime("%Y-%m-%d", time.gmtime(min(candidate.commit.time, 1e11)))
    words = re.findall(r"[a-z0-9]+", candidate.wanted.partition("\n")[0].lower())
    stem = "-".join((day, candidate.commit.id[:7], *words[:5]))[:60].rstrip("-")
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(name for name in names if not os.path.lexists(tasks / name))
