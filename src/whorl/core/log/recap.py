"""A session's outcome in words, for a user who has been away."""

from typing import NamedTuple

from whorl.core.log.entries import Header
from whorl.core.log.outcome import Status, WorkOutcome
from whorl.core.log.questions import Asked
from whorl.core.log.session_summary import SessionSummary
from whorl.core.log.spend import Bill
from whorl.core.text import clip_middle, count, listed, typed_name

_QUOTE = "> "
_FILES_NAMED = 8
_LONGEST_TEXT = 600
_AWAITED = {"approval": "Waiting for your approval", "plan": "Waiting for you to approve a plan"}
_HALTS = {
    "blocked": "Waiting for you",
    "gates": "Failed its gates",
    "credentials": "Failed: it needs credentials",
    "outage": "Failed: the provider stayed down",
    "interrupted": "Stopped by you",
}
_STATUSES = {
    "working": "Working",
    "passed": "Passed its gates",
    "finished": "Finished",
    "stopped": "Stopped before it had finished",
}


class Recap(NamedTuple):
    """A few words on the outcome, and the lines that say more."""

    headline: str
    lines: list[str]

    @property
    def text(self) -> str:
        return "\n".join((f"{self.headline}.", *self.lines))


def recap(header: Header, summary: SessionSummary, status: Status, bill: Bill) -> Recap:
    """Return the outcome, the open questions, the gates, the changed files, the lessons and the cost."""
    outcome = summary.outcome
    location = summary.location
    cwd = location.cwd(header)
    lines = [line for asked in outcome.open_questions for line in question_lines(asked)]
    if outcome.halt and outcome.halt.cause != "interrupted":
        lines += quoted(outcome.halt.text)
    lines += [f"Gate `{_one_line(command)}` {verdict}." for command, verdict in outcome.gates.items()]
    if outcome.files:
        names = [_one_line(path.removeprefix(f"{cwd}/")) for path in list(outcome.files)[:_FILES_NAMED]]
        total = len(outcome.files)
        over = "over " if outcome.has_more_files else ""
        lines.append(f"Changed {over}{count(total, 'file')}: {listed(names, total)}")
    if outcome.learned:
        lines.append(outcome.learned.line)
    lines.append(f"Session cost: {bill.cost_text}, for {count(bill.usage.total, 'token')}.")
    if location.ended:
        lines.append(f"Its work has been {location.ended.how}.")
    elif location.worktree and status not in ("working", "waiting"):
        lines.append(f"Next: whorl review {typed_name(summary.name, header.id)}")
    return Recap(headline(outcome, status), lines)


def headline(outcome: WorkOutcome, status: Status) -> str:
    """Return the status in a few words, all of them Whorl's own."""
    if questions := outcome.open_questions:
        return awaited(questions[0])
    if halt := outcome.halt:
        usual = {"failed": "Failed", "limit": "Stopped at a limit", "interrupted": "Stopped"}[halt.reason]
        return _HALTS.get(halt.cause or "", usual)
    return _STATUSES.get(status, status.capitalize())


def awaited(asked: Asked) -> str:
    return _AWAITED.get(asked.kind, "Waiting for your answer")


def question_lines(asked: Asked) -> list[str]:
    labels = asked.labels or asked.options
    choices = [f"{number}. {_one_line(label)}" for number, label in enumerate(labels, 1)]
    risk = asked.detail if asked.kind == "approval" else ""
    return quoted("\n".join((asked.text, risk, *choices)))


def quoted(text: str) -> list[str]:
    """Return the lines of a text, shortened, and marked so that none can pass for Whorl's own."""
    return [f"{_QUOTE}{line}" for line in clip_middle(text, _LONGEST_TEXT).splitlines() if line.strip()]


def without_quotes(recap_text: str) -> str:
    """Return only Whorl's own lines of a recap."""
    return "\n".join(line for line in recap_text.split("\n") if not line.startswith(_QUOTE))


def _one_line(text: str) -> str:
    return " ".join(text.split())
