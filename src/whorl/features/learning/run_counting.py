"""Recording how each gated run ended, and which lessons the agent had in it."""

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.core.causes import HaltCause
from whorl.core.log.entries import Entry, Forked, Halt, Preamble, Reply, Retry, Rewound
from whorl.core.log.fold import Fold
from whorl.core.log.plans import Planning
from whorl.core.log.run_entries import Autonomy, GateRanInAttempt, RunEnded, RunStarted
from whorl.features.learning.agent_harness import harness_of
from whorl.features.learning.harness import usage
from whorl.features.learning.harness.usage import GatedRun, HarnessShown, HarnessUsed

_FAILURES: tuple[HaltCause, ...] = (
    "gates",
    "continuations",
    "cost",
    "tokens",
    "turns",
    "time",
    "no_progress",
    "repetition",
    "output_limit",
)
"""The halts that the agent's own work leads to. Any other says nothing about a lesson."""


class LessonsInRun(Fold):
    """The lessons that the model has, and those that it has had during the gated run."""

    present: dict[str, str] = {}
    """Fingerprints by key. One is empty if the log does not say which text was given."""
    started: int = 0
    """The id of the start of the gated run that is under way, or 0."""
    has_worked: bool = False
    is_in_outage: bool = False
    keys: set[str] = set()
    fingerprints: set[str] = set()
    ended: GatedRun | None = None
    """The latest run that passed or failed. A fold does not know its `session`."""

    def apply(self, entry: Entry) -> None:
        match entry:
            case Preamble():
                self.present = {}
            case HarnessShown() | HarnessUsed():
                self._take(entry)
            case RunStarted():
                self.started = entry.id if entry.gates else 0
                self.has_worked = self.is_in_outage = False
                self.keys = set()
                self.fingerprints = set()
            case Reply() | GateRanInAttempt() if self.started:
                self.has_worked = True
                self.is_in_outage = False
                self.keys.update(self.present)
                self.fingerprints.update(filter(None, self.present.values()))
            case Retry():
                self.is_in_outage = True
            case RunEnded(ending="finished"):
                self._end(entry, passed=True)
            case Halt() if entry.cause in _FAILURES and not (entry.cause == "time" and self.is_in_outage):
                self._end(entry, passed=False)
            case Halt() | RunEnded() | Autonomy(on=False) | Planning():
                self.started = 0
            case Rewound() | Forked():  # the runs before it may be another session's
                self.started = 0
                self.ended = None

    def _take(self, entry: HarnessShown | HarnessUsed) -> None:
        for reference in entry.entries:
            ledger, _, key = reference.partition("/")
            if ledger != "folder":
                self.present.setdefault(key, "")
        self.present |= entry.fingerprints
        for key in entry.withdrawn if isinstance(entry, HarnessShown) else ():
            self.present.pop(key, None)

    def _end(self, entry: Entry, passed: bool) -> None:
        if self.started and self.has_worked:
            given = (frozenset(self.keys), frozenset(self.fingerprints))
            self.ended = GatedRun("", self.started, entry.id, passed, *given)
        self.started = 0


class RunCounting(Feature):
    """Writes each gated run to the usage files, once its end is on disk."""

    folds = (LessonsInRun,)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._recorded = 0
        """The id of the end of the run that was recorded last."""
        if agent.parent is None:
            agent.log.followers.append(self._record)

    async def background(self) -> None:
        """Record the latest run again, in case a crash came between its end and its line."""
        if self.agent.parent is None and self.agent.log.is_synced:
            self._record_up_to(self.agent.log.head)

    def _record(self, entry: Entry) -> None:
        self._record_up_to(entry.id)

    def _record_up_to(self, on_disk: int) -> None:
        agent = self.agent
        run = agent.log.fold(LessonsInRun).ended
        if run and self._recorded < run.last <= on_disk:
            self._recorded = run.last
            session = agent.log.header.id
            line = usage.Line(round(agent.clock.now(), 3), session, run=replace(run, session=session))
            usage.record_for_hints(harness_of(agent), line)
