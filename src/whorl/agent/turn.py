"""Where the agent stands in its work, folded from the log."""

from whorl.core.log import entries
from whorl.core.log.entries import Entry, Failure, Halt
from whorl.core.log.fold import Fold
from whorl.core.messages import ToolCall, text_of


class Turn(Fold):
    """The state from which the loop chooses its next step."""

    wants_reply: bool = False
    calls: list[ToolCall] = []
    """The last reply's calls that have no result yet."""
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
            case entries.Queued(source="user"):
                self.halt = None
            case entries.Input():
                self.wants_reply = True
                self.failure = self.halt = self.answer = None
                if entry.source == "user":
                    self.unfinished = ""
            case entries.Reply(message=message):
                self.calls = list(message.calls)
                self.started = False
                self.failure = None
                self.last_reply = entry.id
                self.wants_reply = bool(self.calls) or message.is_cut
                text = self.unfinished + text_of(message.content)
                self.unfinished = text if self.wants_reply and not self.calls else ""
                self.answer = None if self.wants_reply else text.strip()
            case entries.CellStarted():
                self.started = True
                self.last_cell = entry.id
            case entries.CellResult():
                self.started = False
                self.calls = [call for call in self.calls if call.id != entry.call_id]
            case Failure() if entry.fault.kind != "cancelled":
                self.failure = entry
            case entries.Retry():
                self.failure = None
            case Halt() | entries.Rewound() | entries.Forked():
                self.halt = entry if isinstance(entry, Halt) else None
                self.failure = None
                self.wants_reply = False
                self.calls = []
                self.unfinished = ""
