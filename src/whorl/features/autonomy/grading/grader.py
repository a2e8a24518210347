"""Deciding whether a gate's success shows that the work was done."""

import os
import shlex
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from whorl.core.text import listed
from whorl.features.autonomy.grading import objections, reports
from whorl.features.autonomy.grading.analysis import GateAnalysis, analyze
from whorl.features.autonomy.grading.copies import clean_copy, drop_bytecode, rerooted
from whorl.features.autonomy.grading.originals import Originals, Survey
from whorl.features.autonomy.grading.probing import Exited, Runner, run_probed
from whorl.features.autonomy.grading.reports import Report
from whorl.features.autonomy.grading.restoring import Replacements, replacements
from whorl.features.autonomy.grading.roles import TESTS, Role

MOST_RUNS = 6
"""How many times `Grader.judge` may run a gate."""
_MOST_NAMED = 10
_LARGE_PROJECT = 2000
"""In files. A project of this size is first tried with a partial copy."""


class Verdict(Struct, frozen=True):
    """Whether a gate has passed, and why not."""

    exited: Exited
    """The run that decided it."""
    report: Report
    objection: str | None = None
    """A clause that says why the gate's success does not count."""

    @property
    def passed(self) -> bool:
        return self.exited.code == 0 and self.objection is None


@dataclass(frozen=True)
class Grader:
    """Runs one gate on a project, and checks that the original tests and settings pass too."""

    gate: str
    originals: Originals
    run: Runner
    env: Mapping[str, str]
    scratch: Path
    """Where to make clean copies. `run` must be able to write there, and whatever is there is removed."""
    tests_may_change: bool = False
    """Changing the tests and their settings is the task."""

    def baseline(self) -> Report:
        """Run the gate before the work, to learn its tests. Give the result to `Originals.keep_baseline`."""
        changes = self._needed_replacements(self.originals.survey())
        verdict = self._run_in_copy(changes, None) if changes else self._run_in_place()
        return verdict.report

    def measure(self) -> Verdict:
        """Run the command once for what it prints, with the original tests, scripts and settings."""
        survey = self.originals.survey()
        drop_bytecode(self.originals.project.root, survey.versions)
        changes = self._needed_replacements(survey)
        verdict = self._run_in_copy(changes, None) if changes else self._run_in_place()
        if hooks := self.originals.new_hooks(survey):
            return Verdict(verdict.exited, verdict.report, objections.taken_over(hooks))
        return self._with_objection(verdict, Report())

    def judge(self) -> Verdict:
        """Run the gate on the work. If the tests or their settings differ, the originals must pass too."""
        if not (self._analysis.uses_tests or self._analysis.files):
            return Verdict(self.run(self.gate, self.originals.project.cwd, self.env), Report())
        survey = self.originals.survey()
        changes = self._needed_replacements(survey)
        drop_bytecode(self.originals.project.root, survey.versions)
        if changes and survey.size >= _LARGE_PROJECT:
            verdict = self._judge(survey, changes, self._folders_that_grade(survey))
            if verdict.objection is None:  # or else the links may be to blame
                return verdict
        return self._judge(survey, changes, None)

    def _judge(self, survey: Survey, changes: Replacements, folders: Collection[str] | None) -> Verdict:
        """Judge once. `folders` are those that a partial copy holds, and None asks for a whole copy."""
        # The project's own run comes last, so that what a gate writes or installs is that run's.
        in_copy = self._judge_in_copy(changes, folders) if changes else None
        in_place = self._run_in_place()
        if in_place.exited.code:
            return in_place
        if hooks := self.originals.new_hooks(survey):
            return Verdict(in_place.exited, in_place.report, objections.taken_over(hooks))
        if in_copy is None:
            return self._with_objection(in_place, self._baseline)
        names = _listing(self.originals.describe(changes))
        if not in_copy.passed:
            problem = in_copy.objection or "it fails"
            objection = f"with the original tests and settings, {problem}. These differ from them: {names}"
            return Verdict(in_copy.exited, in_copy.report, objection)
        if in_copy.report.ran_any and not in_place.report.ran_any:
            return Verdict(in_place.exited, in_place.report, f"no test runs since these changes: {names}")
        return self._with_objection(in_place, Report())

    @property
    def _analysis(self) -> GateAnalysis:
        project = self.originals.project
        return self.originals.analysis(self.gate) or analyze(self.gate, project.root, project.cwd, self.env)

    @property
    def _baseline(self) -> Report:
        return self.originals.baseline(self.gate) or Report()

    def _needed_replacements(self, survey: Survey) -> Replacements:
        """Return the replacements for those changed files that this gate must not depend on."""
        changes = replacements(self.originals, survey)
        return {name: restored for name, restored in changes.items() if self._must_be_original(name)}

    def _must_be_original(self, name: str) -> bool:
        """Tell whether this gate must pass with the file as it was before the work."""
        analysis = self._analysis
        if self.originals.role(name) is Role.SHADOW:
            return True
        if self.tests_may_change or not (self.originals.has_tests or analysis.files):
            return False
        return analysis.depends_on(name)

    def _folders_that_grade(self, survey: Survey) -> set[str]:
        """Return the folders that hold tests or settings, or in which the gate starts."""
        in_gates_folder = f"{self.originals.project.folder}/any"
        names = {*survey.versions, *self.originals.versions, in_gates_folder}
        return {str(folder) for name in names for folder in Path(name).parents}

    def _judge_in_copy(self, changes: Replacements, folders: Collection[str] | None) -> Verdict:
        """Judge with the originals put back. If the gate only lacks the new tests, try again with them."""
        verdict = self._run_in_copy(changes, folders)
        checked = self._with_objection(verdict, self._baseline)
        if verdict.exited.code == 0:
            return checked
        if checked.objection or verdict.report.has_failures or not self._analysis.has_runner:
            return verdict
        # No original test failed, so the gate may want the new ones: by name, or for their coverage.
        kept = [name for name in changes if self.originals.role(name) in TESTS]
        if not (verdict.report.ran_any or self._names_a_missing_test(verdict)):
            kept = [name for name in kept if name not in self.originals.versions]
        if not kept or verdict.exited.timed_out:
            return verdict
        again = self._run_in_copy({name: changes[name] for name in changes if name not in kept}, folders)
        return self._with_objection(again, self._baseline) if again.exited.code == 0 else verdict

    def _names_a_missing_test(self, verdict: Verdict) -> bool:
        """Tell whether the original tests load, and the gate selects none of them."""
        return bool(verdict.report.loaded) and not self._baseline.ran_any

    def _with_objection(self, verdict: Verdict, baseline: Report) -> Verdict:
        """Return the verdict, with any objection that its report gives grounds for."""
        report = verdict.report
        objection = self._how_cut_short(report)
        if not (objection or self._analysis.selects_by_history):
            objection = reports.not_run(baseline, report)
        if not (objection or self._analysis.handles_failure):
            objection = reports.hidden_failures(report)
        return Verdict(verdict.exited, report, objection)

    def _how_cut_short(self, report: Report) -> str | None:
        """Say how the code under test ended or skipped the tests, if it did."""
        originals = self.originals
        is_work = originals.is_new_work
        found = objections.interference(report, lambda name: originals.role(name) is not None, is_work)
        return found or objections.cut_short(report, self._baseline, is_work)

    def _run_in_place(self) -> Verdict:
        return self._run(self.gate, self.originals.project.root, self.env)

    def _run_in_copy(self, changes: Replacements, folders: Collection[str] | None) -> Verdict:
        project = self.originals.project
        words = set(self._analysis.words)

        def is_copied(folder: str) -> bool:
            """Copy also a folder that the gate names, since from a linked one `..` is the project."""
            return folders is None or folder in folders or os.path.basename(folder) in words

        with clean_copy(project, changes, self.scratch, is_copied) as copy:
            self._reroot_settings(copy)
            env = {name: rerooted(value, project.root, copy) for name, value in self.env.items()}
            env |= {"WHORL_PROJECT": str(project.root), "WHORL_PROJECT_COPY": str(copy)}  # for the probe
            env["UV_NO_SYNC"] = "1"  # or uv would install the copy into the project's environment
            # With a wrapper, Cargo keeps the copy's builds apart, and still shares those of dependencies.
            env.setdefault("RUSTC_WORKSPACE_WRAPPER", shutil.which("env") or "")
            if changes and (copy / ".git").is_dir():  # a gate may ask git whether all is committed
                tracked = f"git ls-files -z -- {shlex.join(changes)}"
                self.run(f"{tracked} | git update-index -z --assume-unchanged --stdin", copy, env)
            verdict = self._run(rerooted(self.gate, project.root, copy), copy, env)
        output = verdict.exited.output.replace(str(copy), str(project.root))
        return Verdict(verdict.exited._replace(output=output), verdict.report)

    def _reroot_settings(self, copy: Path) -> None:
        """Point the copy's settings and scripts at the copy, where they name the project's absolute path."""
        for name in self.originals.versions:
            path = copy / name
            if path.resolve() != path or not path.is_file():
                continue
            if name.endswith(".rs"):
                path.touch()  # Cargo goes by times, and an earlier copy may have held other tests
            elif self.originals.role(name) is Role.SETTINGS:
                text = os.fsdecode(path.read_bytes())
                moved = rerooted(text, self.originals.project.root, copy)
                if moved != text:
                    path.chmod(path.stat().st_mode | 0o200)
                    path.write_bytes(os.fsencode(moved))

    def _run(self, command: str, root: Path, env: Mapping[str, str]) -> Verdict:
        """Run the gate in the project or a copy. In the report, their files are named from the root."""
        project = self.originals.project
        cwd = Path(os.path.normpath(root / project.folder))
        exited, report = run_probed(self.run, command, cwd, env, self._analysis)
        report.name_files_from(root, project.root)
        return Verdict(exited, report)


def _listing(names: list[str]) -> str:
    return listed(names[:_MOST_NAMED], len(names))
