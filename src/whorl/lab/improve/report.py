"""What `whorl improve` found, as report.json stores it and as the user reads it."""

from typing import Literal

from msgspec import Struct

from whorl.core.text import clip, count
from whorl.features.learning.harness.records import HarnessEntry, Result
from whorl.lab.improve.measuring import Measurement
from whorl.lab.results.summary import cost_text

_HEADINGS: dict[Result, str] = {
    "helps": "Helps",
    "hurts": "Hurts",
    "as good, and cheaper": "As good, and cheaper",
    "inconclusive": "Unknown",
}


class Finding(Struct, kw_only=True):
    subject: str
    """A lesson's key, a file's or a model's name, or `new lessons`."""
    kind: Literal["lesson", "instructions", "proposal", "model"]
    verdict: Result = "inconclusive"
    measurement: Measurement | None = None
    lessons: list[HarnessEntry] = []
    """Those that were measured."""
    note: str = ""
    """Why it was not measured, or what was done about it."""

    @property
    def is_needless(self) -> bool:
        return bool(self.measurement and self.measurement.is_needless)

    def text(self) -> str:
        return " ".join(filter(None, (f"  {self._title()}:", self._figures(), self.note)))

    def _title(self) -> str:
        if not self.is_needless:
            return self.subject
        return f"{'Not changing to' if self.kind == 'model' else 'Leaving out'} {self.subject}"

    def _figures(self) -> str:
        if not self.measurement:
            return ""
        result = self.measurement.result
        stopped = "The limit on cost stopped it." if self.measurement.ending == "limit on cost" else ""
        if self.measurement.problem:
            return f"No task has a score on both sides. {clip(self.measurement.problem, 200)}"
        if not result:
            return stopped or "Too few tasks can test it."
        compared = result.comparison
        sides = f"the score goes from {compared.first:.2f} to {compared.second:.2f}"
        more = compared.cost.mean if compared.cost and compared.cost.mean else None
        cost = f"{more:+,.4f} dollars" if more else f"{compared.tokens.mean:+,.0f} tokens"
        sentences = (
            f"with it, {sides} on {count(compared.tasks, 'task')}, {compared.difference.text('+.2f')}, "
            f"for {cost} a rollout.",
            "No rollout was given it." if result.entries and not result.was_loaded else "",
            "Some rollouts have no score, and the interval allows for any." if compared.unscored else "",
            stopped,
        )
        return " ".join(filter(None, sentences))


class Report(Struct, kw_only=True):
    version: int = 1
    project: str
    model: str
    tasks: int
    findings: list[Finding]
    diff: str = ""
    """Of the lessons that were retired, added or proposed."""
    refinement: str | None = None
    """The id that rolls back the changes to the harness, if there were any."""
    rollouts: int
    tokens: int
    cost: float | None
    """These three count only what this command ran."""
    proposals_tested: int
    """How many sets of new lessons have been put to held-out tasks, in this run and earlier ones."""
    folder: str

    def text(self) -> str:
        lines = []
        for verdict, heading in _HEADINGS.items():
            found = [finding for finding in self.findings if _section(finding) == verdict]
            lines += [heading, *(finding.text() for finding in found)] if found else []
        lines += ["", self.diff] if self.diff else []
        lines.append(
            f"\nSpent: {count(self.rollouts, 'rollout')}, {self.tokens:,} tokens, {cost_text(self.cost)}."
        )
        if self.proposals_tested > 1:
            tested = f"{self.proposals_tested} sets of new lessons have now met the held-out tasks"
            lines.append(f"{tested}. Each has up to one chance in forty of passing by luck.")
        if self.refinement:
            lines.append(f"To take the changes back: whorl harness rollback {self.refinement}")
        return "\n".join((*lines, f"Results: {self.folder}"))


def _section(finding: Finding) -> Result:
    return "as good, and cheaper" if finding.is_needless else finding.verdict
