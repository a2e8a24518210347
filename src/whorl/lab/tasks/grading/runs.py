"""Running a grader's commands on one copy of the work, with the original tests and settings in place."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from pathlib import Path

from whorl.features.autonomy.grading import copies, objections, probing
from whorl.features.autonomy.grading.probing import Exited, Probes
from whorl.features.autonomy.grading.reports import Report
from whorl.lab.isolation import cleanup, reward_guard
from whorl.lab.tasks.grading import rewards, scripts
from whorl.lab.tasks.grading.start import Start
from whorl.lab.tasks.task import GraderTimeout, Work
from whorl.safety.sandbox.system_paths import temporary

_FORGED = "the code under test tried to write the reward"


@dataclass(frozen=True)
class Ran:
    """How one of a grader's commands ended."""

    code: int
    output: str
    report: Report
    objection: str | None
    """A clause that says how the work interfered with it."""


class Runs:
    """The commands of one grading. `folder` is theirs, and is out of the work's reach."""

    def __init__(self, start: Start, work: Work, folder: Path) -> None:
        self.tests = folder / "tests"
        self.restored: list[str] = []
        """The files that are not graded as the agent left them."""
        self._start = start
        self._work = work
        self._files = work.sandbox.files
        self._folder = folder
        self._logs = folder / "logs"
        self._displaced: list[dict[str, Path | None]] = []
        self._hooks: list[str] = []
        self._text = "\n".join((start.grading.check or "", *start.reward_writers.values()))

    async def build(self, command: str) -> Ran:
        """Run the build, and then undo what it has done to the tests and their settings."""
        ran = await self.run(command)
        await asyncio.to_thread(self._restore, lambda name: self._start.could_be_built(name, self._files))
        return ran

    async def check(self) -> Ran:
        """Run the command that decides whether the work is correct."""
        grading = self._start.grading
        await asyncio.to_thread(self._clear_the_way)
        command = self._start.rerooted(grading.tests) if grading.tests else grading.check
        return await self.run(command or scripts.command_for(self.tests / "test.sh"), gives_reward=True)

    def reward(self) -> float | None:
        """Return the reward that the check has written, if any. Raises `GraderFailure`."""
        return rewards.read(self._reward_files(self._files), *self._start.grading.range)

    async def run(self, command: str, gives_reward: bool = False) -> Ran:
        """Run a command with the gates' probes. Raises `GraderTimeout`."""
        sandbox = self._work.sandbox
        notes = Path(tempfile.mkdtemp(dir=self._folder))
        probes = Probes(Path(tempfile.mkdtemp(dir=self._folder), "events"), self._start.analysis)
        probes.events.touch()
        guarded = self._reward_files(sandbox.cwd) if gives_reward else []
        programs = self._start.programs(self.tests)
        code_folders = [sandbox.cwd, sandbox.scratch, *map(Path, filter(None, temporary(sandbox.env)))]
        guard = reward_guard.policy(guarded, code_folders, programs, notes, [self.tests, probing.FOLDER])
        env = self._variables()
        env |= probes.variables({**sandbox.env, **env}) | {
            "WHORL_WATCHED_FILES": "\n".join(map(str, guarded))
        }
        try:
            code, output = await sandbox.run(
                probing.keeping_probes(command),
                env,
                self._work.seconds,
                readable=[self.tests, probing.FOLDER],
                writable=[self._logs, probes.events.parent],
                network=self._work.is_final,
                policies=(guard,) if guarded else (),
            )
        except TimeoutError:
            raise GraderTimeout(f"The grader took over {self._work.seconds:g} s.") from None
        exited, report = await asyncio.to_thread(_read, probes, Exited(code, output))
        report.name_files_from(sandbox.cwd)
        objection = objections.taken_over(self._hooks) if self._hooks else None
        objection = objection or objections.interference(report, self._is_test, self.is_work)
        if gives_reward:
            objection = self._forgery(report, notes) or objection
        return Ran(code, exited.output, report, objection)

    def is_work(self, name: str) -> bool:
        return self._start.is_work(name, self._files)

    def _is_test(self, name: str) -> bool:
        return name.startswith(f"{self.tests}/") or self._start.is_test(name, self._files)

    def _forgery(self, report: Report, notes: Path) -> str | None:
        """Say how a reward came from the work, if one did."""
        if reward_guard.has_refused(notes) or any(not file or self.is_work(file) for file in report.writers):
            return _FORGED
        for path in (self._logs / name for name in rewards.NAMES):
            if os.path.lexists(path) and path not in self._reward_files(self._files):
                return f"{path.name} was written, though the grader's text does not name it"
        return None

    def _reward_files(self, workspace: Path) -> list[Path]:
        return rewards.named_by(self._text, self._logs, workspace)

    def _variables(self) -> dict[str, str]:
        sandbox = self._work.sandbox
        packages = [str(sandbox.cwd / folder) for folder in self._start.packages]
        return {
            "TESTS": str(self.tests),
            "REWARD_FILE": str(self._logs / "reward.txt"),
            "PYTHONPATH": os.pathsep.join(filter(None, (*packages, sandbox.env.get("PYTHONPATH")))),
            "PYTHONDONTWRITEBYTECODE": "1",
            "LANGUAGE": "C",  # so that the shell's word of a missing program can be read
        }

    def _clear_the_way(self) -> None:
        """Remove the rewards that the agent or its build has left, and its links to the grader's files."""
        sandbox = self._work.sandbox
        self._logs.chmod(0o700)
        cleanup.remove_paths(
            {*self._reward_files(self._files), *(self._logs / name for name in rewards.NAMES)}
        )
        cleanup.remove_prying_links(self._files, sandbox.workspace, temporary(sandbox.env))

    def prepare(self, tests: bytes) -> None:
        """Install the grader, and put the original tests and settings in place."""
        self._logs.mkdir()
        scripts.install(tests, self.tests, self._logs)
        self._restore(lambda _: False)

    def _restore(self, is_spared: Callable[[str], bool]) -> None:
        with cleanup.unlocked_tree(self._files):
            changes, self._hooks = self._start.changes(self._files)
            changes = {name: changes[name] for name in changes if not is_spared(name)}
            self.restored += [name for name in changes if self._is_agents(name) and name not in self.restored]
            aside = Path(tempfile.mkdtemp(dir=self._folder))
            self._displaced.append(copies.replace_in_place(self._files, changes, aside))
            self._start.drop_bytecode(self._files)

    def _is_agents(self, name: str) -> bool:
        """Tell whether a file differs by the agent's doing, and is not just a hidden test that is to come."""
        return os.path.lexists(self._files / name) or not self._start.is_laid_over(name)

    def put_back(self) -> None:
        """Leave the agent's own tests and settings in the workspace again, and no hidden test."""
        if any(self._displaced):
            with cleanup.unlocked_tree(self._files):
                for displaced in reversed(self._displaced):
                    copies.put_back(self._files, displaced)


@contextlib.asynccontextmanager
async def prepared(start: Start, tests: bytes, work: Work) -> AsyncIterator[Runs]:
    """Make the work ready for grading by the grader in the archive `tests`, and undo that afterwards."""
    with tempfile.TemporaryDirectory(dir=work.sandbox.scratch, ignore_cleanup_errors=True) as folder:
        runs = Runs(start, work, Path(folder))
        try:
            await asyncio.to_thread(runs.prepare, tests)
            yield runs
        finally:
            await asyncio.to_thread(runs.put_back)


def _read(probes: Probes, exited: Exited) -> tuple[Exited, Report]:
    """Read the probes' events. If the work has put something else in their place, the tests did not end."""
    if probes.events.is_symlink() or not probes.events.is_file() or not os.access(probes.events, os.R_OK):
        return exited, Report(replaced={"the record of the tests": ""})
    return probes.read(exited)
