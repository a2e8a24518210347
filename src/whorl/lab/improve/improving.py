"""Carrying out a plan: the project's lessons, then its instructions, then new lessons, then other models."""

import contextlib
import dataclasses

from msgspec.structs import replace

from whorl.core.text import count
from whorl.features.learning.harness import flattened
from whorl.features.learning.harness.records import Evidence, HarnessEntry
from whorl.features.learning.harness.store import Harness
from whorl.lab.check import source_tasks, subject
from whorl.lab.improve import applying
from whorl.lab.improve.arms import Arm, Arms, name_of
from whorl.lab.improve.measuring import measure
from whorl.lab.improve.planning import MOST_LESSONS, Plan
from whorl.lab.improve.proposing import Proposer
from whorl.lab.improve.report import Finding, Report
from whorl.lab.improve.spending import LimitReached, Spending
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.rollouts import progress, reflection
from whorl.lab.rollouts.runner import Lab
from whorl.lab.tasks.task import Task, digest_of

_NEW = "new lessons"
_TESTED = "tested"
"""A folder with an empty file for each set of new lessons that has met the held-out tasks."""


async def run(lab: Lab, plan: Plan) -> Report:
    """Run or resume a plan. The harness is written only at the end."""
    for model in (plan.present.model, *plan.other_models):
        await lab.warm_up(plan.study.with_tables(model=model))
    out = plan.folder.parent
    harness = lab.live_harness()
    spending = Spending(plan.limit, (plan.cost or 0.0) / plan.rollouts)
    with progress.bar() as on_row:
        arms = Arms(lab, plan.study, plan.folder, spending, on_row, plan.rollouts)
        questions = _Questions(plan, arms, harness, plan.present)
        findings = await questions.about_lessons()
        findings += await questions.about_instructions()
        findings += await questions.about_new_lessons()
        findings += await questions.about_models()
    report = Report(
        project=str(plan.project),
        model=plan.present.model.id,
        tasks=len(plan.study.tasks),
        findings=findings,
        rollouts=spending.rollouts,
        tokens=spending.tokens,
        cost=spending.cost,
        proposals_tested=len(list(out.glob(f"{_TESTED}/*"))),
        folder=str(out),
    )
    learned_from = tuple(mark for task in plan.to_learn_from for mark in task.marks)
    applying.apply(report, harness, Evidence(text=str(out), tasks=learned_from))
    ResultsFolder(out).save("report.json", report)
    return report


@dataclasses.dataclass
class _Questions:
    plan: Plan
    arms: Arms
    harness: Harness
    present: Arm
    """What the agent has now, without the lessons that this run has found to hurt."""

    async def about_lessons(self) -> list[Finding]:
        """Measure each lesson. One that hurts can hide another's effect, so unclear ones get another turn."""
        findings: dict[str, Finding] = {}
        waiting = self.plan.lessons[:MOST_LESSONS]
        while waiting:
            lesson = waiting.pop(0)
            without = self._without(lesson)
            finding = Finding(subject=lesson.key, kind="lesson", lessons=[lesson])
            await self._measure(finding, without, self.present, self._unrelated_to(lesson))
            if finding.verdict == "hurts" and not applying.why_it_stays(lesson, self.harness):
                self.present = without
                unclear = [found for found in findings.values() if found.verdict == "inconclusive"]
                waiting += [found.lessons[0] for found in unclear if found.lessons[0] not in waiting]
            findings[lesson.key] = finding
        if left := len(self.plan.lessons[MOST_LESSONS:]):
            note = f"A run measures {MOST_LESSONS}, and the next begins with those that have no verdict."
            findings[""] = Finding(subject=count(left, "more lesson"), kind="lesson", note=note)
        return list(findings.values())

    async def about_instructions(self) -> list[Finding]:
        if not self.plan.instruction_file:
            return []
        finding = Finding(subject=self.plan.instruction_file, kind="instructions")
        await self._measure(finding, replace(self.present, instructions=""), self.present, self.plan.clusters)
        if finding.verdict == "hurts" or finding.is_needless:
            finding.note = "The file is left as it is, since it may hold rules that no test measures."
        return [finding]

    async def about_new_lessons(self) -> list[Finding]:
        plan, present = self.plan, self.present
        finding = Finding(subject=_NEW, kind="proposal")
        if not plan.to_learn_from:
            finding.note = "There are too few tasks to learn from some and test on others."
            return [finding]
        progress.say("Learning from failed rollouts")
        out = plan.folder.parent
        opened = reflection.open_agent(self.arms.lab, plan.study, {}, present.model, out / "reflection", out)
        async with opened as agent:
            proposer = Proposer(self.arms, present, agent, applying.settled_keys(self.harness))
            finding.note = "The limit on cost stopped the learning."
            with contextlib.suppress(LimitReached):
                await proposer.learn_from(plan.to_learn_from)
                finding.note = _why_none(proposer)
        if finding.note:
            return [finding]
        finding.lessons = list(proposer.lessons.values())
        proposed = present.with_lessons(present.lessons | proposer.lessons)
        (out / _TESTED).mkdir(exist_ok=True)
        (out / _TESTED / digest_of(flattened.encode(proposer.lessons))).touch()
        await self._measure(finding, present, proposed, plan.held_out)
        return [finding]

    async def about_models(self) -> list[Finding]:
        findings = []
        for model in self.plan.other_models:
            findings.append(Finding(subject=name_of(model), kind="model"))
            other = replace(self.present, model=model)
            await self._measure(findings[-1], self.present, other, self.plan.clusters)
        return findings

    async def _measure(self, finding: Finding, without: Arm, within: Arm, clusters: list[list[Task]]) -> None:
        progress.say(f"Measuring {finding.subject}")
        finding.measurement = await measure(self.arms, {"without": without, "with": within}, clusters)
        finding.verdict = finding.measurement.verdict

    def _without(self, lesson: HarnessEntry) -> Arm:
        """Return the present arm as it would be with a lesson retired. A global one may stand in."""
        lessons = {key: other for key, other in self.present.lessons.items() if key != lesson.key}
        wider = flattened.of([self.harness.ledger("global")], self.harness.clock.now())
        return self.present.with_lessons(lessons | {key: wider[key] for key in {lesson.key} & wider.keys()})

    def _unrelated_to(self, lesson: HarnessEntry) -> list[list[Task]]:
        """Return the clusters of tasks that a lesson did not come from."""
        evidence = subject.evidence_for({lesson.key}, self.harness)
        sources = source_tasks.among(self.plan.study.tasks, evidence, self.arms.lab.host.home.sessions)
        return [cluster for cluster in self.plan.clusters if not any(task.id in sources for task in cluster)]


def _why_none(proposer: Proposer) -> str:
    """Return why there are no new lessons to test, or nothing if there are some."""
    if proposer.lessons:
        return ""
    if not proposer.failures:
        return "The agent failed none of the tasks to learn from."
    return f"No new lesson mended any of the {count(proposer.failures, 'task')} that it failed."
