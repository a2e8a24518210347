"""An autonomous run, as the log tells it: from the input that starts it to its closing summary."""

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.core.log.entries import Entry, Forked, Halt, Input, Notice, Opened, Rewound, Violation
from whorl.core.log.fold import Fold
from whorl.core.log.plans import Planning, PlanState
from whorl.core.log.run_entries import Autonomy, GateRan, GateRanInAttempt, RunEnded, RunStarted

# The sources of the inputs that keep an agent going.
GATE = "gate"
REVIEW = "review"
GOAL = "goal"


class Run(Fold):
    """The autonomous run that is under way, if there is one."""

    whole_file = True

    switched: bool | None = None
    """What `/autonomous` last chose, which overrides the setting."""
    started: RunStarted | None = None
    is_halted: bool = False
    continuations: int = 0
    failures: int = 0
    is_reviewed: bool = False
    gates: dict[str, GateRan] = {}
    gates_in_attempts: list[str] = []
    violations: list[str] = []

    def apply(self, entry: Entry) -> None:
        match entry:
            case Autonomy():
                self.switched = entry.on
                if not entry.on:
                    self.started = None
            case Opened() if entry.flags.get("autonomous"):
                self.switched = None
            case RunStarted():
                self.started = entry
                self.is_halted = self.is_reviewed = False
                self.continuations = self.failures = 0
                self.gates = {}
                self.gates_in_attempts = []
                self.violations = []
            case GateRan():
                self.gates[entry.command] = entry
            case GateRanInAttempt() if entry.command not in self.gates_in_attempts:
                self.gates_in_attempts.append(entry.command)
            case Notice(source="sandbox"):  # with more rights, the same files may pass
                self.gates = {name: replace(result, workspace=None) for name, result in self.gates.items()}
            case Input(source=source) if source in (GATE, REVIEW, GOAL):
                self.continuations += source != REVIEW
                self.failures += source == GATE
                self.is_reviewed |= source == REVIEW
            case Input() if self.is_halted:
                self.started = None
            case Violation():
                self.violations.append(entry.detail)
            case Halt():
                self.is_halted = True
            case RunEnded() | Rewound() | Forked() | Planning():
                self.started = None


class LatestGates(Fold):
    """The latest result of each gate, from whichever run."""

    whole_file = True

    results: dict[str, GateRan] = {}

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, GateRan):
            # The gates of one round are logged in a row. What one writes does not outdate those before it.
            workspace_before = next(
                (old.workspace for old in self.results.values() if old.id == entry.id - 1), None
            )
            for command, old in self.results.items():
                if workspace_before and old.workspace == workspace_before:
                    self.results[command] = replace(old, workspace=entry.workspace)
            self.results[entry.command] = entry


def is_autonomous(agent: Agent) -> bool:
    """Return whether an agent is in autonomous mode. Only a root can be; its limits bind its tree."""
    switched = agent.log.fold(Run).switched
    return agent.parent is None and (agent.settings.autonomous if switched is None else switched)


def is_planning(agent: Agent) -> bool:
    """Return whether the agent's tree is planning. Goals and gates wait until that is over."""
    return agent.root.log.fold(PlanState).is_on
