"""The kinds of entry that the loop or several features use. A feature adds its own by subclassing `Entry`."""

from typing import Any, ClassVar, Literal

from msgspec import Struct

from whorl.core.causes import HaltCause
from whorl.core.errors import OverBudget, WhorlError
from whorl.core.messages import AssistantMessage, Content, Fault, Message, Usage

VERSION = 1


class Lineage(Struct, frozen=True):
    """A sub-agent's place in its tree."""

    parent: str
    name: str
    depth: int


class Header(Struct, frozen=True, kw_only=True, tag_field="type", tag="session"):
    """The first line of a log."""

    version: int = VERSION
    id: str
    cwd: str
    time: float
    lineage: Lineage | None = None


class Entry(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="type"):
    """One fact. The log fills in these three fields: ids rise through the file, and 0 is the root."""

    id: int = 0
    parent: int = 0
    time: float = 0.0

    forks: ClassVar[bool] = True
    """Whether a fork of the session has it too. What stands for queued or running work must not."""
    has_effects: ClassVar[bool] = False
    """Whether files or variables may change after it, which going back in the tree would not undo."""
    verbatim: ClassVar[tuple[str, ...]] = ()
    """The fields in which only providers' keys are masked, since they hold what the user gave to be run."""


class Unknown(Entry, frozen=True, tag="unknown"):
    """An entry from a later version or an absent plugin. It keeps its place in the tree."""

    kind: str
    line: bytes


class Opened(Entry, frozen=True, tag="opened"):
    """A client took the session up, with these settings from its flags. It never holds a key."""

    flags: dict[str, Any] = {}
    directory: str = ""
    """What tells the session's directory from any other, even after it is renamed."""

    verbatim = ("flags",)


class Moved(Entry, frozen=True, tag="moved"):
    """The session's directory was at `old`, and is at `new` from here on."""

    old: str
    new: str

    forks = False  # a fork is given every move, whichever branch it was on


class ModelChosen(Entry, frozen=True, tag="model"):
    model: str
    thinking: str | None = None


class Preamble(Entry, frozen=True, tag="preamble"):
    """The part of the system prompt that follows the base prompt, from here on."""

    text: str


class Sender(Struct, frozen=True, omit_defaults=True):
    """The agent that an input came from."""

    id: str
    name: str
    role: Literal["parent", "sibling", "child"]
    """What the sender is to the agent that receives the input."""
    kind: Literal["message", "answer", "no_answer"] = "message"
    """The last two report how a child's task ended, under a heading of one line."""


class Queued(Entry, frozen=True, tag="queued"):
    """Input that was accepted, and that the model has not seen yet."""

    key: str
    content: Content
    source: str = "user"
    mode: Literal["steer", "follow_up"] = "steer"
    sender: Sender | None = None

    forks = False

    def delivered(self) -> "Input":
        """Return the entry that shows this input to the model."""
        return Input(self.content, self.source, self.key, self.sender)


class Withdrawn(Entry, frozen=True, tag="withdrawn"):
    key: str


class Input(Entry, frozen=True, tag="input"):
    """Something for the model to respond to."""

    content: Content
    source: str = "user"
    key: str | None = None
    """Of the `Queued` entry that this delivers."""
    sender: Sender | None = None
    """Set if another agent sent it. A parent's message has the source `user`."""


class Notice(Entry, frozen=True, tag="notice"):
    """Something for the model to know when it is next called. It does not cause a call."""

    source: str
    text: str


class CallStarted(Entry, frozen=True, tag="call_started"):
    """Durable before the request goes, with what to charge if the host does not live to see its end."""

    model: str
    purpose: str
    estimate: Usage
    estimated_cost: float | None = None

    forks = False


class ModelCall(Entry, frozen=True, kw_only=True, tag="call"):
    """A call that was paid for. This class itself records side calls, which are not turns."""

    model: str
    purpose: str = "turn"
    usage: Usage = Usage()
    cost: float | None = None
    seconds: float = 0.0
    version: str = ""
    """The provider's own name for what answered, where that says more than `model`."""
    start: int = 0
    """The id of its `CallStarted`."""


class Reply(ModelCall, frozen=True, tag="reply"):
    message: AssistantMessage


class Failure(ModelCall, frozen=True, tag="failure"):
    """A turn that gave nothing usable. It stays out of the context."""

    fault: Fault


class Retry(Entry, frozen=True, tag="retry"):
    """Call the model again, no sooner than `at`."""

    at: float
    reason: str
    is_news: bool = False
    """Whether it is one of the few, in a long outage, that get a status line."""


class CellStarted(Entry, frozen=True, tag="cell_started"):
    """Durable before the cell runs, so that no crash can make it run twice. Its id numbers the cell."""

    call_id: str

    has_effects = True


CellStatus = Literal["ok", "error", "timeout", "interrupted", "died", "refused"]


class CellResult(Entry, frozen=True, tag="cell_result"):
    call_id: str
    content: Content
    status: CellStatus = "ok"
    seconds: float = 0.0
    waited: float = 0.0
    """Of those seconds, the ones spent waiting for calls to the host, sub-agents' answers included."""
    is_silent: bool = False
    """The cell showed nothing, and `content` only says so."""


class Compacted(Entry, frozen=True, tag="compacted"):
    """In the context, this takes the place of all up to the entry `through`, except the user's `requests`."""

    summary: str
    through: int
    requests: tuple[int, ...] = ()
    state: str = ""
    """What Whorl itself adds to the model's summary."""


class Hidden(Entry, frozen=True, tag="hidden"):
    """In the context, these entries shrink to pointers into `history`."""

    entries: tuple[int, ...]


class Masked(Entry, frozen=True, tag="masked"):
    """In the context, these take the place of text that was logged before its secrets were known."""

    messages: dict[int, Message]
    """By the id of the entry that each replaces."""
    preamble: str | None = None


class Rewound(Entry, frozen=True, tag="rewound"):
    """The first entry of a branch. The agent rests here, whatever it was doing at the parent."""

    left: int
    """The head of the branch that was left."""


class Forked(Entry, frozen=True, tag="forked"):
    """What comes before was copied from this session. The agent rests here, and has spent nothing."""

    session: str


class Labelled(Entry, frozen=True, tag="labelled"):
    label: str
    entry: int


class ShellRan(Entry, frozen=True, tag="shell"):
    command: str
    output: str
    exit_code: int


class FileEdited(Entry, frozen=True, tag="file_edited"):
    path: str
    diff: str


class Violation(Entry, frozen=True, tag="violation"):
    """An agent did, or tried to do, what its user has forbidden."""

    kind: Literal["denied", "protected"]
    detail: str
    child: str | None = None
    """The sub-agent that did it. Its own log has the entry too."""


class Halt(Entry, frozen=True, tag="halt"):
    """The agent stops here until the user says something more."""

    reason: Literal["failed", "interrupted", "limit"]
    text: str
    cause: HaltCause | None = None
    """A finer account than `reason`. Whorl always gives one, and a plugin may not."""

    @classmethod
    def of(cls, error: Exception, text: str = "") -> "Halt":
        """Return the halt for an error that ended the work. `text` takes the place of its message."""
        cause = error.halt_cause if isinstance(error, WhorlError) else "internal"
        return cls("limit" if isinstance(error, OverBudget) else "failed", text or str(error), cause)
