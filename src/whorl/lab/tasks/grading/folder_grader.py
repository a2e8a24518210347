"""Scoring the work on a folder task."""

import asyncio
import dataclasses
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from whorl.core.text import clip_middle, encodable, listed
from whorl.features.autonomy.grading import objections, reports
from whorl.features.autonomy.grading.reports import Report
from whorl.lab.isolation import cleanup
from whorl.lab.tasks.grading import missing_programs, runs, speed
from whorl.lab.tasks.grading.runs import Ran, Runs
from whorl.lab.tasks.grading.start import Start
from whorl.lab.tasks.grading.table import Grading
from whorl.lab.tasks.task import GraderTimeout, Work

_MOST_NAMED = 5
_MOST_LISTED = 100


class FolderGrader:
    """Grades the work of one rollout, as often as it is asked to."""

    def __init__(self, grading: Grading, fill: Callable[[Path], None], tests: bytes, prompt: str) -> None:
        """`fill` puts the starting files into a folder, and `tests` is the archive of the tests folder."""
        self.details: dict[str, Any] = {}
        """What the last grading has found, for the row."""
        self._grading = grading
        self._fill = fill
        self._tests = tests
        self._prompt = prompt
        self._start: Start | None = None
        self._baselines: dict[bool, Report] = {}
        """The reports on the starting files, with the network and without it."""

    async def grade(self, work: Work) -> float:
        """Return the score. Raises `GraderFailure`."""
        grading = self._grading
        if self._start is None or not self._start.folder.exists():
            folder = Path(tempfile.mkdtemp(dir=work.sandbox.scratch))
            self._start = await asyncio.to_thread(
                Start, grading, self._fill, self._tests, self._prompt, work.sandbox, folder
            )
        async with runs.prepared(self._start, self._tests, work) as commands:
            score = await self._correctness(commands, work)
            if not grading.measure:
                return score
            if score < 1:
                return score * grading.correctness
            ran = self._noted(await commands.run(grading.measure))
            if ran.objection:
                return self._refuse(ran.objection)
            self.details["measure"] = figure = speed.figure(ran.output) if ran.code == 0 else None
            progress = speed.progress(figure, grading) if figure else 0
            return grading.correctness + (1 - grading.correctness) * progress

    def close(self) -> None:
        """Remove the record of the start. This blocks."""
        if self._start:
            cleanup.remove_folder(self._start.folder)

    async def _correctness(self, commands: Runs, work: Work) -> float:
        grading = self._grading
        lowest, highest = grading.range
        if grading.build:
            ran = self._noted(await commands.build(grading.build))
            if ran.code:
                missing_programs.require_none(ran, self._prompt, commands.tests, grading.build)
                return lowest
        ran = self._noted(await commands.check())
        self._note_tests(ran.report, commands)
        if ran.objection:
            return self._refuse(ran.objection)
        score = commands.reward()
        if score is None:
            score = highest if grading.must_pass or ran.code == 0 else lowest
        failed = [name for name in grading.must_pass if ran.report.tests.get(name) != "passed"]
        if failed or score == lowest:
            command = grading.tests or grading.check
            missing_programs.require_none(ran, self._prompt, commands.tests, command)
            if failed:
                self.details["not_passed"] = failed[:_MOST_LISTED]
            return lowest
        if grading.must_pass:
            return score
        objection = self._contradiction(ran) if score == highest else None
        objection = objection or await self._tests_not_run(ran.report, commands, work)
        return self._refuse(objection) if objection else score

    def _contradiction(self, ran: Ran) -> str | None:
        """Say what has failed in a run that claims the whole score."""
        if self._grading.expect_failures:
            return None
        if ran.report.has_failures:
            names = [name for name, outcome in ran.report.tests.items() if outcome == "failed"]
            names += ran.report.unloaded
            failures = listed(names[:_MOST_NAMED], len(names)) if names else ran.report.counted_failures
            return f"the grader gave the whole score, though tests failed: {failures}"
        if ran.code and not ran.report.ran_any:  # after tests that passed, it comes from tidying up
            return f"the grader gave the whole score, though it exited with {ran.code}"
        return None

    async def _tests_not_run(self, report: Report, commands: Runs, work: Work) -> str | None:
        """Say which tests were cut short or left out. If each test was seen to end, there are none."""
        assert self._start
        is_complete = report.tests and "skipped" not in report.tests.values()
        if not (report.skips or report.unfinished) and (is_complete or not self._start.analysis.has_runner):
            return None
        if work.is_final not in self._baselines:
            self._baselines[work.is_final] = await self._run_on_start(work)
        baseline = self._baselines[work.is_final]
        objection = objections.cut_short(report, baseline, commands.is_work)
        if not (objection or self._grading.may_change):
            objection = reports.not_run(baseline, report)
        if not (objection or report.ran_any) and (baseline.has_failures or baseline.skips):
            return "no test ran"
        return objection

    async def _run_on_start(self, work: Work) -> Report:
        """Run the grader on the starting files, to learn which tests it has."""
        assert self._start
        with tempfile.TemporaryDirectory(dir=work.sandbox.scratch, ignore_cleanup_errors=True) as files:
            await asyncio.to_thread(shutil.copytree, self._start.files, files, True, dirs_exist_ok=True)
            untouched = dataclasses.replace(
                work, sandbox=dataclasses.replace(work.sandbox, files=Path(files))
            )
            async with runs.prepared(self._start, self._tests, untouched) as commands:
                try:
                    if self._grading.build:
                        await commands.build(self._grading.build)
                    return (await commands.check()).report
                except GraderTimeout:
                    return Report()

    def _noted(self, ran: Ran) -> Ran:
        self.details["grader_output"] = clip_middle(ran.output, 2000)
        return ran

    def _note_tests(self, report: Report, commands: Runs) -> None:
        outcomes: dict[str, str] = dict.fromkeys(self._grading.must_pass, "absent")
        outcomes |= dict.fromkeys(report.unloaded, "error") | report.tests
        if outcomes or self._grading.tests:
            self.details["tests"] = {encodable(name): outcome for name, outcome in outcomes.items()}
        if commands.restored:
            self.details["restored"] = list(map(encodable, commands.restored[:_MOST_LISTED]))

    def _refuse(self, objection: str) -> float:
        self.details["objection"] = encodable(objection)
        return self._grading.range[0]
