"""The entries about attempts, and the rounds that they add up to. A round is one set of attempts."""

from typing import Literal

from msgspec import Struct

from whorl.core.log.entries import CellResult, Entry, Halt, Opened, Rewound
from whorl.core.log.fold import Fold
from whorl.core.log.location import Copy
from whorl.core.log.run_entries import GateRan, RunEnded, RunStarted
from whorl.core.log.spend import Bill

SOURCE = "attempts"
"""The source of what the model is told about attempts."""
_ROUNDS_REMEMBERED = 20

State = Literal["working", "judging", "passed", "failed", "finished", "stopped"]
"""`finished` stands for `passed` where there is no gate. `stopped` means that it never gave an answer."""
Chooser = Literal["gates", "score", "opinion", "default", "user"]
"""`default` means that nothing told the attempts apart."""


class Attempt(Struct, frozen=True, omit_defaults=True):
    """One attempt, and how it stands."""

    number: int
    child: str
    """The id of its agent."""
    model: str
    thinking: str | None = None
    hint: str = ""
    state: State = "working"
    verdict: str = ""
    """Sentences on what the gates found, or on why it stopped."""
    finding: str = ""
    """The same in short, without the gates' commands."""
    output: str = ""
    """The start and end of what the last gate printed."""
    answer: str = ""
    halt: Halt | None = None
    """What stopped it, if it stopped by itself."""
    score: float | None = None
    files: int = 0
    added: int = 0
    removed: int = 0
    bill: Bill = Bill()

    @property
    def has_ended(self) -> bool:
        return self.state not in ("working", "judging")


class AttemptsAsked(Entry, frozen=True, tag="attempts_asked"):
    """The user wants attempts in place of the next request to the model."""

    count: int

    forks = False


class AttemptsBegan(Entry, frozen=True, tag="attempts_began"):
    """A round has begun. Its attempts have the conversation up to this entry."""

    round: int
    attempts: tuple[Attempt, ...]
    likely_cost: str
    gates: tuple[str, ...] = ()
    """The user's."""
    check: str | None = None
    """One more gate, which the model gave."""
    score: str | None = None
    task: str = ""
    """What a cell asked for. Without it, the attempts go on with the conversation."""
    state: int = 0
    """The number of the saved state that has that cell's variables."""

    forks = False
    verbatim = ("gates", "check", "score")

    @property
    def all_gates(self) -> tuple[str, ...]:
        return (*self.gates, self.check) if self.check else self.gates


class AttemptsReady(Entry, frozen=True, tag="attempts_ready"):
    """Each attempt has its log, its variables and one of these copies of the project."""

    copies: tuple[Copy, ...]

    forks = False


class AttemptChanged(Entry, frozen=True, tag="attempt_changed"):
    round: int
    attempt: Attempt

    forks = False


class AttemptChosen(Entry, frozen=True, tag="attempt_chosen"):
    """The session is about to take this attempt. After a crash, it goes on doing so."""

    round: int
    number: int
    by: Chooser
    replaces: int | None = None
    """The attempt that was taken before, whose changes to files are taken back."""
    is_late: bool = False
    """Whether the session has gone on since the round, so that it keeps its conversation and variables."""

    forks = False
    has_effects = True


class Copying(Entry, frozen=True, tag="attempt_copying"):
    """The entries that follow in the same write are the chosen attempt's. A crash may cut that write."""

    forks = False


class AttemptTaken(Entry, frozen=True, tag="attempt_taken"):
    """The chosen attempt's files, variables and conversation are the session's."""

    note: str = ""
    """What could not be taken as it was."""
    in_cell: bool = False
    """Whether the variables go to a running cell. They are then saved only when that cell ends."""

    forks = False


class VariablesCaughtUp(Entry, frozen=True, tag="attempt_variables"):
    """The cell that had taken a winner's variables was lost, and the session has taken them again."""

    forks = False


class AttemptsEnded(Entry, frozen=True, tag="attempts_ended"):
    round: int
    attempts: tuple[Attempt, ...]
    summary: str
    taken: int | None = None
    passed: bool | None = None
    """Whether the gates pass in the project itself. None if this round did not run them there."""

    forks = False


class AttemptsFreed(Entry, frozen=True, tag="attempts_freed"):
    """A round's copies and variables are gone. Its transcripts and diffs stay."""

    round: int

    forks = False


class Round(Struct):
    """One set of attempts."""

    began: AttemptsBegan
    attempts: list[Attempt]
    copies: tuple[Copy, ...] = ()
    first_passed: int | None = None
    chosen: AttemptChosen | None = None
    copied: list[int] = []
    """The ids that the chosen attempt's entries have been given so far."""
    taken: AttemptTaken | None = None
    ended: AttemptsEnded | None = None

    @property
    def number(self) -> int:
        return self.began.round


class Rounds(Fold):
    """The latest rounds, and what calls for the next one."""

    whole_file = True  # going back in the tree neither stops attempts nor frees them

    by_number: dict[int, Round] = {}
    open: int | None = None
    asked: int = 0
    """How many attempts the user has asked for, until they begin."""
    failures: int = 0
    """How often a gate of the present run has failed since the last round."""
    copying_at: float | None = None
    """The time of the write that is copying an attempt's entries."""
    in_cell: Attempt | None = None
    """The winner whose variables only the running cell has."""
    lost_with_cell: Attempt | None = None
    moves: list[tuple[str, str]] = []
    """The directory of each winner that worked outside the project's, and then the project's."""

    @property
    def under_way(self) -> Round | None:
        return self.by_number[self.open] if self.open else None

    @property
    def latest(self) -> int:
        return max(self.by_number, default=0)

    def apply(self, entry: Entry) -> None:
        match entry:
            case AttemptsAsked():
                self.asked = entry.count
            case AttemptsBegan():
                self.by_number[entry.round] = Round(entry, list(entry.attempts))
                self.by_number.pop(entry.round - _ROUNDS_REMEMBERED, None)
                self.open = entry.round
                self.asked = self.failures = 0
            case AttemptChosen() if entry.round in self.by_number:
                self.open = entry.round
            case AttemptsFreed() if entry.round in self.by_number:
                self.by_number[entry.round].copies = ()
            case Opened() | CellResult(status="died") if self.in_cell:
                self.lost_with_cell = self.in_cell
                self.in_cell = None
            case CellResult() if self.in_cell:
                self.lost_with_cell = self.in_cell if self.open else None  # it ended before it had them
                self.in_cell = None
            case Halt():
                self.asked = 0
            case VariablesCaughtUp() | Rewound():
                self.lost_with_cell = None
            case GateRan(passed=False):
                self.failures += 1
            case RunStarted() | RunEnded():
                self.failures = 0
        if round := self.under_way:
            self._apply_to(round, entry)

    def _apply_to(self, round: Round, entry: Entry) -> None:
        match entry:
            case AttemptsReady():
                round.copies = entry.copies
            case AttemptChanged(attempt=attempt):
                round.attempts[attempt.number - 1] = attempt
                if attempt.state == "passed":
                    round.first_passed = round.first_passed or attempt.number
            case AttemptChosen():
                round.chosen = entry
                round.copied = []
                round.taken = round.ended = None
            case Copying():
                self.copying_at = entry.time
            case AttemptTaken():
                round.taken = entry
                self.copying_at = None
                copy = round.copies[round.chosen.number - 1] if round.chosen else None
                if copy and not copy.is_layered:
                    self.moves.append((str(copy.root), copy.project))
                if entry.in_cell and round.chosen:
                    self.in_cell = round.attempts[round.chosen.number - 1]
            case AttemptsEnded():
                round.ended = entry
                self.open = None
            case _ if entry.time == self.copying_at:
                round.copied.append(entry.id)
