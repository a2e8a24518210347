"""The entries in a parent's log about its sub-agents, and the state that they add up to."""

from typing import Literal

from msgspec import Struct

from whorl.core.log.entries import CellResult, Entry, Input, LastingEffect
from whorl.core.log.fold import Fold
from whorl.core.log.location import Worktree

Ending = Literal["finished", "failed", "interrupted", "limit"]


class Spawned(Entry, frozen=True, tag="spawned"):
    """A sub-agent was started."""

    child: str
    name: str
    model: str
    cwd: str
    worktree: Worktree | None = None
    task: tuple[int, int] | None = None
    """The entry that began its `rlm.map`, and its index there."""

    forks = False

    def lasting_effect(self) -> LastingEffect:
        branch = f" (on the branch {self.worktree.branch})" if self.worktree else ""
        return LastingEffect("Sub-agents, with their own conversations and branches", self.name + branch)


class Woken(Entry, frozen=True, tag="woken"):
    """A finished sub-agent is about to be sent something. Recovery then knows to load it."""

    child: str

    forks = False


class Reported(Entry, frozen=True, tag="reported"):
    """A sub-agent has stopped, with an answer or without."""

    child: str
    upto: int
    """The reply or halt in its log that this stands for."""
    status: Ending
    text: str
    parcel: str | None = None
    """The file in its folder that holds what it gave `rlm.reply`. Then `text` is a preview."""
    json: str | None = None
    told: bool = False
    """Its last cell sent the parent a message, which was its reply."""
    branch: str | None = None
    """The one that has its work, if it has a worktree."""
    elsewhere: str | None = None
    """What the end of `text` says of work that is not on that branch."""

    forks = False

    @property
    def key(self) -> str:
        return answer_key(self.child, self.upto)


class ReportSummary(Struct, frozen=True, array_like=True, gc=False):
    """What stays in memory of a report. Thousands of whole answers would not fit."""

    entry: int
    upto: int
    status: Ending


class Taken(Entry, frozen=True, tag="taken"):
    """A cell has taken these sub-agents' answers, each named by its report's `upto`."""

    answers: dict[str, int]
    in_cell: bool = False

    forks = False


class Deleted(Entry, frozen=True, tag="child_deleted"):
    child: str
    branch: str | None = None
    """The one that has its work, if it had a worktree."""

    forks = False


class ChildRecords(Fold):
    """An agent's sub-agents: which exist, which are at work, and whose answers it has yet to get."""

    # Going back in the tree neither stops a child nor delivers its answer again.
    whole_file = True

    children: dict[str, Spawned] = {}
    ids: dict[str, str] = {}
    """By name."""
    deleted: dict[str, Spawned] = {}
    branches: dict[str, str] = {}
    """By child, the branch that had its work when it last stopped."""
    spawned: int = 0
    at_work: dict[str, None] = {}
    reports: dict[str, ReportSummary] = {}
    answered: dict[str, int] = {}
    """The `upto` of each one's latest answer, which a failure does not replace."""
    undelivered: dict[str, Reported] = {}
    in_cell: list[Reported] = []
    """Taken by the running cell. If that is cut short, the model never saw them."""

    def status(self, child: str) -> str:
        return "running" if child in self.at_work else self.reports[child].status

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, Reported | Deleted) and entry.branch:
            self.branches[entry.child] = entry.branch
        match entry:
            case Spawned():
                self.children[entry.child] = entry
                self.ids[entry.name] = entry.child
                self.at_work[entry.child] = None
                self.spawned += 1
            case Woken():
                self.at_work[entry.child] = None
            case Reported():
                self._report(entry)
            case Taken():
                for child, upto in entry.answers.items():
                    report = self.undelivered.pop(answer_key(child, upto), None)
                    if report and entry.in_cell:
                        self.in_cell.append(report)
            case CellResult():
                if entry.status not in ("ok", "error"):
                    self.undelivered |= {report.key: report for report in self.in_cell}
                self.in_cell = []
            case Input(key=str(key)):
                self.undelivered.pop(key, None)
            case Deleted() if entry.child in self.children:
                self._delete(entry.child)

    def _delete(self, child: str) -> None:
        self.deleted[child] = self.children.pop(child)
        del self.ids[self.deleted[child].name]
        self.at_work.pop(child, None)
        self.reports.pop(child, None)
        self.undelivered = {key: report for key, report in self.undelivered.items() if report.child != child}
        self.in_cell = [report for report in self.in_cell if report.child != child]

    def _report(self, report: Reported) -> None:
        self.at_work.pop(report.child, None)
        earlier = self.reports.get(report.child)
        if report.child in self.children and not (earlier and earlier.upto == report.upto):
            self.reports[report.child] = ReportSummary(report.id, report.upto, report.status)
            if report.status == "finished":
                self.answered[report.child] = report.upto
            if not report.told:
                self.undelivered[report.key] = report


def answer_key(child: str, upto: int) -> str:
    """Return the key of the message that delivers an answer."""
    return f"from:{child}:answer-{upto}"
