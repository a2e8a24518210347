"""Where the agent stands in its work, folded from the log."""

from whorl.core.log.entries import (
    CellResult,
    CellStarted,
    Entry,
    Failure,
    Forked,
    Halt,
    Input,
    Queued,
    Reply,
    Retry,
    Rewound,
)
from whorl.core.log.fold import Fold
from whorl.core.messages import ToolCall, text_of


class Turn(Fold):
    wants_reply: bool = False
    calls: list[ToolCall] = []
    """Of the last reply, those with no result yet."""
    started: bool = False
    """Whether the first of `calls` has begun to run."""
    last_cell: int = 0
    last_reply: int = 0
    failure: Failure | None = None
    halt: Halt | None = None
    answer: str | None = None
    """The reply that ended the latest turn."""
    unfinished: str = ""
    """The start of an answer that the output limit cut."""

    def apply(self, entry: Entry) -> None:
        match entry:
            case Queued(source="user"):
                self.halt = None
            case Input():
                self.wants_reply, self.failure, self.halt, self.answer = True, None, None, None
                self.unfinished = "" if entry.source == "user" else self.unfinished
            case Reply(message=message):
                self.calls, self.started, self.failure = list(message.calls), False, None
                self.last_reply = entry.id
                self.wants_reply = bool(self.calls) or message.is_cut
                text = self.unfinished + text_of(message.content)
                self.unfinished = text if self.wants_reply and not self.calls else ""
                self.answer = None if self.wants_reply else text.strip()
            case CellStarted():
                self.started, self.last_cell = True, entry.id
            case CellResult():
                self.calls, self.started = [call for call in self.calls if call.id != entry.call_id], False
            case Failure() if entry.fault.kind != "cancelled":
                self.failure = entry
            case Retry():
                self.failure = None
            case Rewound() | Forked():
                self.halt, self.failure, self.wants_reply, self.calls = None, None, False, []
                self.unfinished = ""
            case Halt():
                self.halt, self.failure, self.wants_reply, self.calls = entry, None, False, []
                self.unfinished = ""
