"""Going through a repository's commits, newest first, until a folder has enough tasks."""

import asyncio
import os
import time
from pathlib import Path

from whorl.core.errors import UsageError
from whorl.core.git import GitError
from whorl.core.home import Home, project_root
from whorl.core.project_tests import find_test_commands
from whorl.core.secrets.redactor import Redactor
from whorl.core.text import clip, count, encodable
from whorl.features.exchange.keys import known_keys
from whorl.lab.capture.collection import locked
from whorl.lab.isolation.cleanup import remove_folder
from whorl.lab.mine import environment
from whorl.lab.mine.author import Author
from whorl.lab.mine.history import Commit, History
from whorl.lab.mine.miner import Candidate, Miner, free_name
from whorl.lab.mine.report import Mined
from whorl.lab.mine.shared_files import SharedFiles
from whorl.lab.mine.task_folder import mined_in
from whorl.lab.mine.verdicts import Journal, PassedOver, Reason, Verdict
from whorl.lab.rollouts import progress
from whorl.lab.rollouts.runner import Lab
from whorl.safety.sandbox.confinement.abilities import abilities

DEFAULT_MOST = 60
DEFAULT_SECONDS = 120.0
_RECORDS = ".mined"
_PATIENCE: dict[Reason | None, int] = {"its tests do not run here": 12, "its tests are too slow": 3}
"""After so many commits in a row with such a fault, older ones are taken to have it too."""


def evident_command(project: Path) -> str:
    """Return the project's test command, or raise `UsageError`. Pytest is first, as it runs single files."""
    commands = sorted(find_test_commands(project), key=lambda command: not command.endswith("pytest"))
    if not commands:
        raise UsageError(f"Whorl cannot tell which command runs the tests of {project}. Give it with --test.")
    progress.say(f"The test command is `{commands[0]}`. Give another with --test.")
    return commands[0]


async def mine(
    lab: Lab,
    project: Path,
    test: str,
    out: Path,
    most: int = DEFAULT_MOST,
    seconds: float = DEFAULT_SECONDS,
    model: str | None = None,
) -> Mined:
    """Make tasks in `out` of the newest `most` commits that can be. Raises `UsageError` if none can be tried.

    One run of the tests may take `seconds`, and `model` writes the instructions.
    """
    began = time.monotonic()
    project, out = project_root(project.resolve()), out.resolve()
    history = await asyncio.to_thread(History, project)
    if project.is_relative_to(out) or (out / "instruction.md").exists():
        raise UsageError(f"{out} is a project or a task. Give the tasks a folder of their own.")
    if not (await asyncio.to_thread(abilities)).confines:
        raise UsageError("This system has no sandbox in which to run old commits. See `whorl doctor`.")
    secrets = await asyncio.to_thread(_secrets, lab.host.home, project)
    try:
        commits = await asyncio.to_thread(history.commits)
        found = await asyncio.to_thread(environment.find, project, test, history, secrets)
    except GitError as error:
        raise UsageError(f"The history of {project} cannot be read. {error}") from None
    author = await _author(lab, model, project) if model else None
    mined = Mined(encodable(str(out)), encodable(found.command), notes=list(found.notes))
    async with locked(out) as scratch:
        files = SharedFiles(out / _RECORDS / "files", history, secrets)
        journal = Journal(out / _RECORDS / "commits.jsonl", f"{found.digest} {seconds:g}")
        miner = Miner(lab, history, found, files, secrets, seconds, author)
        try:
            await _Search(miner, journal, out, scratch / "task", mined).run(commits, most)
        finally:
            remove_folder(scratch / "task")
            files.free_unused()
    mined.seconds = round(time.monotonic() - began, 1)
    if author:
        mined.tokens, mined.cost = author.tokens, author.cost
    return mined


class _Search:
    """One pass through the commits, which fills in `mined`."""

    def __init__(self, miner: Miner, journal: Journal, out: Path, draft: Path, mined: Mined) -> None:
        """A task is written at `draft`, and moves to `out` once it is whole."""
        self._miner = miner
        self._journal = journal
        self._out = out
        self._draft = draft
        self._mined = mined
        self._tasks = mined_in(out)
        self._found = 0
        """How many of the commits so far are tasks."""
        self._faults: list[Verdict] = []
        """The latest commits in a row whose tests could not be run."""
        self._have_tests_run = bool(self._tasks)

    async def run(self, commits: list[Commit], most: int) -> None:
        taken = {source.commit for source in self._tasks.values()}
        for commit in commits:
            if self._found >= most or self._is_hopeless():
                break
            if commit.id in taken:
                self._found += 1
            else:
                verdict = await self._judge(commit, most)
                self._mined.passed_over += [verdict] if verdict.reason else []
        self._mined.tasks = sorted(encodable(path.name) for path in self._tasks)
        self._explain_faults()

    async def _judge(self, commit: Commit, most: int) -> Verdict:
        verdict = self._journal.get(commit.id)
        if verdict is None:
            try:
                candidate = await asyncio.to_thread(self._miner.consider, commit)
            except (PassedOver, GitError) as error:
                return self._refusal(commit, error)
            verdict = await self._try(candidate)
            await asyncio.to_thread(self._journal.add, verdict)
            progress.say(f"[{self._found}/{most}] {verdict.text()}")
        if verdict.reason in _PATIENCE:
            self._faults.append(verdict)
        else:
            self._faults = []
            self._have_tests_run = True
        return verdict

    async def _try(self, candidate: Candidate) -> Verdict:
        commit = candidate.commit
        try:
            source = await self._miner.build(candidate, self._draft, list(self._tasks.values()))
            folder = self._draft.rename(self._out / free_name(candidate, self._out))
        except (PassedOver, GitError, FileExistsError, NotADirectoryError) as error:
            await asyncio.to_thread(remove_folder, self._draft)
            return self._refusal(commit, error)
        self._tasks[folder] = source
        self._found += 1
        self._mined.new.append(folder.name)
        return Verdict(commit.id, self._subject(commit), folder.name)

    def _refusal(self, commit: Commit, error: Exception) -> Verdict:
        why = error if isinstance(error, PassedOver) else PassedOver("its files cannot be read", str(error))
        detail = encodable(self._miner.secrets.mask_strictly(why.detail))
        return Verdict(commit.id, self._subject(commit), None, why.reason, detail)

    def _subject(self, commit: Commit) -> str:
        return clip(self._miner.secrets.mask_strictly(commit.message.partition("\n")[0]), 72).rstrip(".")

    def _is_hopeless(self) -> bool:
        reasons = [verdict.reason for verdict in self._faults]
        return any(reasons.count(reason) >= most for reason, most in _PATIENCE.items())

    def _explain_faults(self) -> None:
        """Say why the search ended early. Raises `UsageError` if no commit's tests could be run at all."""
        faults = self._faults
        if faults and not self._have_tests_run:
            self._journal.forget(faults)  # the fault is more likely the command's or the machine's
            tried = f"`{self._mined.test}` did not work on any of {count(len(faults), 'commit')}."
            raise UsageError(f"{tried} The newest was {faults[0].text()}")
        if self._is_hopeless():
            tried = f"the tests of {len(faults)} in a row could not be run"
            self._mined.notes.append(f"Commits before {faults[-1].commit[:8]} were not tried, since {tried}.")


def _secrets(home: Home, project: Path) -> Redactor:
    """Return a redactor that knows the user's keys and those in the project's `.env` files. This blocks."""
    of_project = Redactor.for_session(os.environ, project)
    of_project.refresh()
    return Redactor.of(known_keys(home, more=of_project.known))


async def _author(lab: Lab, model: str, project: Path) -> Author:
    models = lab.host.catalog(lab.env)
    name = await models.choose(model, None, project)
    return Author(name, await models.open(name, progress.loading()))
