"""One SWE-bench task: setting it up, and grading the patch that an agent's work amounts to."""

import asyncio
import contextlib
import glob
import re
import shlex
import shutil
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from whorl.core.text import clip_middle
from whorl.lab.isolation.sandbox import RolloutSandbox
from whorl.lab.tasks import archives
from whorl.lab.tasks.grading.folder_grader import FolderGrader
from whorl.lab.tasks.grading.table import Grading
from whorl.lab.tasks.swebench import checkout, environment
from whorl.lab.tasks.swebench.checkout import Checkout, Effect
from whorl.lab.tasks.swebench.resolution import Expected
from whorl.lab.tasks.task import (
    PATCH_FILE,
    Attempt,
    GraderFailure,
    GraderTimeout,
    ReferenceFailure,
    Task,
    Work,
)

_MOST_NAMED = 20
_TEST_FILE = re.compile(r"(^|/)test_[^/]*\.py$")

_tried: set["Instance"] = set()
"""The tasks whose environments this process has found to be sound."""


@dataclass(frozen=True, kw_only=True)
class Instance(Task):
    """Unlike other tasks, it needs its clone and its Python wherever it runs."""

    location: str
    """The URL of its repository, or the path of a clone."""
    commit: str
    patch: str
    test_patch: str
    expected: Expected
    python: environment.Python
    setup: str | None

    @contextlib.asynccontextmanager
    async def attempt(self, workspace: Path) -> AsyncIterator[Attempt]:
        await checkout.fetch(self.location, self.commit, workspace)
        yield _Rollout(self).attempt


class _Rollout:
    """An instance as it is set up for one rollout."""

    _checkout: Checkout

    def __init__(self, task: Instance) -> None:
        self._task = task
        self._setup_problem = ""
        self.attempt = Attempt(self._grade, prepare=self._prepare, solve=self._solve if task.patch else None)

    async def _prepare(self, sandbox: RolloutSandbox, seconds: float) -> None:
        task = self._task
        folder = Path(tempfile.mkdtemp(dir=sandbox.scratch))
        venv = folder / "venv"
        # The agent runs even without an environment, since its patch can be graded elsewhere.
        self._setup_problem = await environment.make(venv, task.python, task.setup, sandbox, seconds)
        self.attempt.env.update(environment.variables(venv, sandbox))
        self.attempt.readable.append(str(venv))
        self._checkout = Checkout(sandbox, folder / "checkout", task.commit, seconds)
        await self._checkout.save_start()

    async def _solve(self, sandbox: RolloutSandbox, seconds: float) -> None:
        try:
            await self._checkout.apply(self._task.patch, "The row's patch")
        except GraderFailure as error:
            raise ReferenceFailure(str(error)) from None

    async def _grade(self, work: Work) -> float:
        task = self._task
        prediction, patch = await self._checkout.changes()
        self.attempt.files[PATCH_FILE] = prediction.encode()
        if obstacle := self._setup_problem or task.expected.obstacle:
            raise GraderFailure(f"{task.id} cannot be graded on this machine. {obstacle}")
        if not work.is_validation and task not in _tried:
            await self._try_environment(work)
            _tried.add(task)
        details = self.attempt.details
        unmet = await self._unmet(patch, "The agent's patch", work, details)
        details["unmet"] = unmet[:_MOST_NAMED]
        return float(not unmet)

    async def _try_environment(self, work: Work) -> None:
        """Raise `GraderFailure` unless the row's patch resolves the task here, and no patch does not."""
        task = self._task
        refusal = f"{task.id} cannot be graded on this machine."
        if not task.patch:
            raise GraderFailure(f"{refusal} Its row has no patch with which to try the environment.")
        details: dict[str, Any] = {}
        if unmet := await self._unmet(task.patch, "The row's patch", work, details):
            output = clip_middle(details.get("objection") or details.get("grader_output", ""), 600)
            raise GraderFailure(f"{refusal} With the row's own patch, {unmet[0]} does not pass. {output}")
        if not await self._unmet("", "No patch", work, {}):
            raise GraderFailure(f"{refusal} Its tests pass with no patch, perhaps on an installed copy.")

    async def _unmet(self, patch: str, name: str, work: Work, details: dict[str, Any]) -> list[str]:
        """Run the tests on the starting files with a patch, and return those that should pass and do not."""
        tests = await self._checkout.effect_of(self._task.test_patch, "The test patch")
        reference = await self._checkout.effect_of(self._task.patch, "The row's patch")
        grader = await asyncio.to_thread(self._grader, tests, reference)
        try:
            async with self._checkout.as_at_start():
                await self._checkout.apply(patch, name)
                await self._checkout.remove(tests.deleted)
                await grader.grade(work)
        except GraderTimeout as error:
            grader.details["objection"] = str(error)
        finally:
            await asyncio.to_thread(grader.close)
        results = grader.details.pop("tests", {})
        grader.details.pop("not_passed", None)  # by exact names, which the row's may not be
        details |= grader.details
        return self._task.expected.unmet({} if "objection" in details else results)

    def _grader(self, tests: Effect, reference: Effect) -> FolderGrader:
        """Return the built-in grader, which keeps the work from changing how the tests run. This blocks."""
        task = self._task

        def fill(folder: Path) -> None:
            shutil.copytree(self._checkout.start, folder, symlinks=True, dirs_exist_ok=True)
            for name in tests.deleted:
                (folder / name).unlink(missing_ok=True)

        files = task.expected.files or [name for name in tests.written if _TEST_FILE.search(name)]
        grading = Grading(
            tests=shlex.join(["python", "-m", "pytest", "-q", "--", *files]),
            must_pass=task.expected.fail_to_pass,
            may_change=tuple(map(glob.escape, reference.written)),
        )
        packed, _ = archives.pack([(Path(name), tests.folder / name) for name in tests.written])
        return FolderGrader(grading, fill, packed, task.prompt)
