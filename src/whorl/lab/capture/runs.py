"""Reading a session's gated runs from its log."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from whorl.core.errors import UsageError, WhorlError
from whorl.core.log import lines
from whorl.core.log.entries import Forked, Input, Opened, Reply, Rewound
from whorl.core.log.run_entries import GateRan, RunEnded, RunStarted
from whorl.core.settings import combine
from whorl.features.autonomy.goals import GoalSet
from whorl.features.autonomy.protected_files import Guarded
from whorl.features.autonomy.runs import Run
from whorl.features.checkpoints.entries import Checkpoint, Restoring
from whorl.features.conversation.attachments import Bound
from whorl.lab.tasks.task import digest_of


class Unfit(WhorlError):
    """A run cannot be made into a task. The message is a clause that says why."""


@dataclass
class GatedRun:
    """An autonomous run that had gates, with all that a task needs of it."""

    log: Path
    session: str
    """The one in which it ran, which for a fork's inherited runs is not the log's."""
    number: int
    cwd: Path
    started: RunStarted
    guarded: Guarded
    flags: dict[str, Any]
    earlier: list[Input]
    """The user's messages before it, on its branch."""
    prompts: list[Input]
    """The message that began it, and those that steered it."""
    goal: str
    bound: list[Bound]
    checkpoint: Checkpoint | None = None
    results: dict[str, GateRan] = field(default_factory=dict)
    is_over: bool = False
    after: str | None = None
    """The next snapshot that the session took."""

    @property
    def gates(self) -> tuple[str, ...]:
        return self.started.gates or tuple(self.results)

    @property
    def passed(self) -> bool:
        return self.is_over and all(gate in self.results and self.results[gate].passed for gate in self.gates)

    @property
    def key(self) -> str:
        """A digest that is the same for the same work, in whichever session."""
        said = [message.content for message in (*self.earlier, *self.prompts)]
        start = self.checkpoint and self.checkpoint.snapshot
        return digest_of(said, self.goal, [value.path for value in self.bound], self.cwd, start, self.gates)


def gated_runs(log: Path) -> list[GatedRun]:
    """Return the gated runs on every branch of a log, oldest first. The log may be in use. This blocks."""
    header = lines.read_header(log)
    if header.lineage:
        raise UsageError(f"{log.stem} is a sub-agent, and has no gates. Name the session that started it.")
    runs: list[GatedRun] = []
    state = Run()
    guarded = Guarded((), {})
    flags: dict[str, Any] = {}
    goal = ""
    said: list[Input] = []
    unanswered: list[Input] = []
    bound: list[Bound] = []
    checkpoints: dict[int, Checkpoint] = {}
    parents: dict[int, int] = {}
    inherited = 0
    with log.open("rb") as file:
        for entry in filter(None, map(lines.decode, file)):
            state.apply(entry)
            parents[entry.id] = entry.parent
            last = runs[-1] if runs else None
            if last and state.started is not last.started:
                last.is_over = True
            running = last if last and not last.is_over else None
            match entry:
                case Opened():
                    flags = combine(flags, entry.flags)
                case Guarded():
                    guarded = Guarded((*entry.paths, *entry.tests), entry.digests | entry.tests)
                case GoalSet():
                    goal = entry.objective
                case Bound():
                    bound.append(entry)
                case Input(source="user"):
                    said.append(entry)
                    if running:
                        running.prompts.append(entry)
                        running.bound = bound[:]
                    else:
                        unanswered.append(entry)
                case Reply() | Rewound():
                    unanswered = []
                case RunStarted():
                    branch = _ancestors(entry.id, parents)
                    earlier = [sent for sent in said if sent.id in branch and sent not in unanswered]
                    terms = (entry, guarded, flags, earlier, unanswered, goal, bound[:])
                    runs.append(GatedRun(log, header.id, 0, Path(header.cwd), *terms))
                    unanswered = []
                case GateRan() if running:
                    running.results[entry.command] = entry
                case RunEnded():
                    goal = ""
                case Checkpoint():
                    checkpoints[entry.prompt] = entry
                    if last and last.prompts and entry.prompt > last.prompts[-1].id:
                        last.after = last.after or entry.snapshot
                case Restoring() if last:
                    last.after = last.after or entry.old or None
                case Forked():
                    for run in runs[inherited:]:
                        run.session = entry.session
                    inherited = len(runs)
    runs = [run for run in runs if run.gates]
    for number, run in enumerate(runs, 1):
        run.number = number
        run.checkpoint = checkpoints.get(run.prompts[0].id) if run.prompts else None
    return runs


def _ancestors(entry: int, parents: dict[int, int]) -> set[int]:
    found = set()
    while entry in parents and entry not in found:
        found.add(entry)
        entry = parents[entry]
    return found
