"""How a session's latest work stands. Lists, recaps and notifications all read this."""

from typing import Literal

import msgspec

from whorl.core.log.entries import (
    ChangeSet,
    Entry,
    Forked,
    Halt,
    Input,
    Queued,
    Reply,
    Retry,
    Rewound,
    Withdrawn,
)
from whorl.core.log.fold import Fold
from whorl.core.log.lessons import Learned, LessonsDropped
from whorl.core.log.questions import Asked, OpenQuestions
from whorl.core.log.run_entries import Autonomy, GateRan, RunEnded, RunStarted
from whorl.core.log.schedules import TICK
from whorl.core.messages import text_of
from whorl.core.text import clip_middle

Status = Literal["working", "waiting", "passed", "finished", "failed", "stopped"]

_MOST_FILES = 1000
_LONGEST_ANSWER = 600


class WorkOutcome(Fold):
    """The work since the user last gave a task to an agent that had none. A halt does not end a task."""

    whole_file = True

    questions: OpenQuestions = msgspec.field(default_factory=OpenQuestions)
    queued: set[str] = set()
    """The keys of the messages that the model has yet to see."""
    wants_reply: bool = False
    is_in_run: bool = False
    """Whether an autonomous run has begun, and has not ended."""
    is_scheduled: bool = False
    """Whether a schedule began the work."""
    began: float = 0.0
    """When the task was given, or 0 for the session's first."""
    halt: Halt | None = None
    answer: str = ""
    ending: int = 0
    """The id of the halt or the answer that the work has ended with, or 0."""
    ended: float = 0.0
    """The time of that entry."""
    gates: dict[str, str] = {}
    """The latest verdict of each gate of the run, by its command."""
    has_passed: bool = False
    files: dict[str, None] = {}
    """The absolute paths of the first files that it changed, in order."""
    has_more_files: bool = False
    learned: Learned | None = None
    first_retry: Retry | None = None
    last_retry: Retry | None = None
    """This and `first_retry` are of the model calls that have failed since the last reply."""

    @property
    def open_questions(self) -> list[Asked]:
        return list(self.questions.waiting.values())

    @property
    def is_unfinished(self) -> bool:
        return self.halt is None and (self.wants_reply or self.is_in_run or bool(self.queued))

    def status(self, is_at_work: bool) -> Status:
        """Return the status. The log cannot show whether any process `is_at_work` on the session."""
        if self.questions.waiting:
            return "waiting"
        match self.halt:
            case Halt(cause="blocked"):
                return "waiting"
            case Halt(reason="failed") | Halt(cause="gates"):
                return "failed"
            case Halt():
                return "stopped"
        if is_at_work:
            return "working"
        if self.is_unfinished:
            return "stopped"
        return "passed" if self.has_passed else "finished"

    def news(self, status: Status) -> int:
        """Return the id of the latest entry that calls for the user, or 0. Their own interrupt does not."""
        if self.questions.waiting:
            return max(self.questions.waiting)
        is_interrupted = self.halt and self.halt.reason == "interrupted"
        return 0 if status == "working" or self.is_unfinished or is_interrupted else self.ending

    def apply(self, entry: Entry) -> None:
        self.questions.apply(entry)
        match entry:
            case Queued():
                self.queued.add(entry.key)
                if entry.source == "user":
                    self._user_spoke(entry)
            case Withdrawn():
                self.queued.discard(entry.key)
            case Input():
                if entry.source == "user" and entry.key is None:
                    self._user_spoke(entry)
                if entry.source == "user" or (entry.source == TICK and not self.wants_reply):
                    self.is_scheduled = entry.source == TICK
                self.queued.discard(entry.key or "")
                self._go_on()
                self.wants_reply = True
            case Reply(message=message):
                self.first_retry = self.last_retry = None
                self.wants_reply = bool(message.calls) or message.is_cut
                if not self.wants_reply:
                    self._end(entry)
                    self.answer = clip_middle(text_of(message.content).strip(), _LONGEST_ANSWER)
            case Retry():
                self.first_retry = self.first_retry or entry
                self.last_retry = entry
            case Halt():
                self._end(entry)
                self.halt = entry
                self.is_in_run = False
            case RunStarted():
                self.is_in_run = True
                self.gates = dict.fromkeys(entry.gates, "has not run")
            case GateRan():
                self.gates[entry.command] = entry.verdict
            case RunEnded():
                self.is_in_run = False
                self.has_passed = bool(self.gates) and entry.ending != "stopped" and self.halt is None
            case Autonomy(on=False):
                self.is_in_run = False
            case ChangeSet():
                self._note_files(entry)
            case Learned():
                self.learned = entry
            case LessonsDropped():
                self.learned = None
            case Rewound() | Forked():
                self._forget_task(entry)
                self.halt = self.first_retry = self.last_retry = None
                self.wants_reply = self.is_in_run = False

    def _user_spoke(self, entry: Entry) -> None:
        """Note a message of the user's. After an answer, it is a new task."""
        if self.ending and not (self.halt or self.is_in_run):
            self._forget_task(entry)
        self._go_on()

    def _go_on(self) -> None:
        self.halt = None
        self.ending = 0
        self.answer = ""
        self.has_passed = False

    def _end(self, entry: Entry) -> None:
        self.ending = entry.id
        self.ended = entry.time
        self.wants_reply = False
        self.first_retry = self.last_retry = None

    def _forget_task(self, entry: Entry) -> None:
        self.began = entry.time
        self.learned = None
        self.ending = 0
        self.answer = ""
        self.gates = {}
        self.files = {}
        self.has_passed = self.has_more_files = False

    def _note_files(self, changes: ChangeSet) -> None:
        new = [path for path in changes.paths if path not in self.files]
        room = _MOST_FILES - len(self.files)
        self.files |= dict.fromkeys(new[:room])
        self.has_more_files |= len(new) > room or changes.omitted > 0
