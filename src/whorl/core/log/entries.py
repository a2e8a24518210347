"""The kinds of entry that the loop or several features use. A feature adds its own by subclassing `Entry`."""

from typing import Any, ClassVar, Literal

from msgspec import Struct

from whorl.core.causes import HaltCause
from whorl.core.errors import OverBudget, halt_cause_of
from whorl.core.messages import AssistantMessage, Content, Fault, Message, Text, Usage

VERSION = 1


class Lineage(Struct, frozen=True):
    """A sub-agent's place in its tree."""

    parent: str
    name: str
    depth: int
    is_attempt: bool = False
    """Whether it is one of several forks of its parent, of which only the best is kept."""


class Header(Struct, frozen=True, kw_only=True, tag_field="type", tag="session"):
    """The first line of a log."""

    version: int = VERSION
    id: str
    cwd: str
    time: float
    lineage: Lineage | None = None


class Entry(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="type"):
    """One fact about a session. The log fills in these three fields. Ids rise through the file from 1."""

    id: int = 0
    parent: int = 0
    time: float = 0.0

    forks: ClassVar[bool] = True
    """Whether a fork of the session copies it. False for entries that stand for queued or running work."""
    forks_from_any_branch: ClassVar[bool] = False
    """Whether a fork that is not empty copies it from other branches too, since it holds on them all."""
    has_effects: ClassVar[bool] = False
    """Whether files or variables may change after it, which going back in the tree would not undo."""
    gives_instructions: ClassVar[bool] = False
    """Whether the running cell has fetched something to follow, so that its output must stay in view."""
    is_taken_from_attempts: ClassVar[bool] = False
    """Whether a session copies it from the attempt that it takes. It must then name no entry by id."""
    verbatim: ClassVar[tuple[str, ...]] = ()
    """The fields in which only providers' keys are masked, since they hold what the user gave to be run."""

    def lasting_effect(self) -> "LastingEffect | None":
        """Return what it records that no rewind takes back, if anything."""
        return None

    def belongs_with(self) -> int:
        """Return an earlier entry that it completes, or 0. A fork with that one gets it, from any branch."""
        return 0


class LastingEffect(Entry, frozen=True, tag="lasting_effect"):
    """An agent of the tree did something outside the session's state. It is in the root's log."""

    kind: str
    """The heading under which a rewind lists it."""
    subject: str

    def lasting_effect(self) -> "LastingEffect":
        return self


class Unknown(Entry, frozen=True, tag="unknown"):
    """An entry from a later version or an absent plugin. It keeps its place in the tree."""

    kind: str
    line: bytes


class Opened(Entry, frozen=True, tag="opened"):
    """A client opened the session, with these settings from its flags. It never holds a key."""

    flags: dict[str, Any] = {}
    directory: str = ""
    """The `moved_folders.identity` of the session's directory, which survives a rename."""

    verbatim = ("flags",)


class Moved(Entry, frozen=True, tag="moved"):
    """The session's directory was at `old`, and is at `new` from here on."""

    old: str
    new: str

    forks = False  # a fork is given every move, whichever branch it was on


class ModelChosen(Entry, frozen=True, tag="model"):
    """The session uses this model from here on."""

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
    """The `Queued` input with this key was taken back before the model saw it."""

    key: str


class Input(Entry, frozen=True, tag="input"):
    """Something for the model to respond to."""

    content: Content
    source: str = "user"
    key: str | None = None
    """The key of the `Queued` entry that this delivers."""
    sender: Sender | None = None
    """Set if another agent sent it. A parent's message has the source `user`."""


class Notice(Entry, frozen=True, tag="notice"):
    """Something for the model to know when it is next called. It does not cause a call."""

    source: str
    text: str


class CallStarted(Entry, frozen=True, tag="call_started"):
    """A model call is about to be sent. The estimate is charged if the host dies before it ends."""

    model: str
    purpose: str
    estimate: Usage
    estimated_cost: float | None = None

    forks = False


class ModelCall(Entry, frozen=True, kw_only=True, tag="call"):
    """A model call ended, with this usage. Turns use its subclasses, and side calls this class itself."""

    model: str
    purpose: str = "turn"
    usage: Usage = Usage()
    cost: float | None = None
    seconds: float = 0.0
    version: str = ""
    """The provider's own name for what answered, where that says more than `model`."""
    start: int = 0
    """The id of its `CallStarted`."""
    is_copy: bool = False
    """Whether it was copied from an attempt, whose bill has the call."""


class Reply(ModelCall, frozen=True, tag="reply"):
    """The model's answer in a turn."""

    message: AssistantMessage


class Failure(ModelCall, frozen=True, tag="failure"):
    """A turn that gave nothing usable. It stays out of the context."""

    fault: Fault


class GaveUp(Entry, frozen=True, tag="gave_up"):
    """A side call failed, and is not tried again."""

    text: str
    cause: HaltCause


class Retry(Entry, frozen=True, tag="retry"):
    """Call the model again, no sooner than `at`."""

    at: float
    reason: str
    is_news: bool = False
    """Whether the user is shown a status line for it. In a long outage only a few retries get one."""


class Omission(Struct, frozen=True, omit_defaults=True):
    """What is left out of requests, because a provider refuses it."""

    messages: tuple[int, ...] = ()
    """The entries whose whole content is left out."""
    images: tuple[int, ...] = ()
    """The entries whose images are left out."""
    reasoning: bool = False
    """Whether all the reasoning so far is left out."""
    thinking: bool = False
    """Whether this model is never again asked for the present thinking level."""
    compat: dict[str, Any] = {}
    """Overrides this model's `compat`."""


class Trial(Entry, frozen=True, tag="trial"):
    """A refused request is tried with an omission, which lasts only if a reply comes of it."""

    omission: Omission
    what: str
    """The omission in words."""


class CellStarted(Entry, frozen=True, tag="cell_started"):
    """A cell is about to run. This is on disk first, so no crash runs it twice. Its id is the cell's."""

    call_id: str

    has_effects = True


CellStatus = Literal["ok", "error", "timeout", "interrupted", "died", "refused"]


class CellResult(Entry, frozen=True, tag="cell_result"):
    """A cell ended, with this output."""

    call_id: str
    content: Content
    status: CellStatus = "ok"
    seconds: float = 0.0
    waited: float = 0.0
    """How many of `seconds` were spent waiting for calls to the host, sub-agents' answers included."""
    is_silent: bool = False
    """The cell showed nothing, and `content` only says so."""
    aside: str = ""
    """Lines for the model, below the output. Front ends leave them out, as other entries say the same."""

    @property
    def for_model(self) -> Content:
        """The output's text, the aside, and then any images."""
        return (*self.content[:1], Text(self.aside), *self.content[1:]) if self.aside else self.content


class Compacted(Entry, frozen=True, tag="compacted"):
    """A summary that replaces the context up to the entry `through`, except for the user's `requests`."""

    summary: str
    through: int
    requests: tuple[int, ...] = ()
    state: str = ""
    """What Whorl itself adds to the model's summary."""


class Hidden(Entry, frozen=True, tag="hidden"):
    """In the context, these entries shrink to pointers into `history`."""

    entries: tuple[int, ...]


class OutputsReplaced(Hidden, frozen=True, tag="outputs_replaced"):
    """Whorl itself replaces these old outputs with pointers. Each result's `aside` stays."""


class Masked(Entry, frozen=True, tag="masked"):
    """Messages that replace, in the context, text that was logged before its secrets were known."""

    messages: dict[int, Message]
    """Keyed by the id of the entry that each one replaces."""
    preamble: str | None = None


class Rewound(Entry, frozen=True, tag="rewound"):
    """The user went back, and a new branch starts here. The agent is idle, whatever it was doing."""

    left: int
    """The head of the branch that was left."""
    followed_by: int = 0
    """How many more entries were written with it. If a crash cut that write short, none of it counts."""


class Forked(Entry, frozen=True, tag="forked"):
    """The entries before this one were copied from `session`. The agent is idle, and has spent nothing."""

    session: str


class Labelled(Entry, frozen=True, tag="labelled"):
    """The user gave a label to an earlier entry."""

    label: str
    entry: int


class ShellRan(Entry, frozen=True, tag="shell"):
    """The user ran a shell command."""

    command: str
    output: str
    exit_code: int


class FileEdited(Entry, frozen=True, tag="file_edited"):
    """The diff of one changed file. Only the first few files of a `ChangeSet` get one."""

    path: str
    diff: str
    note: str = ""
    """What the diff cannot say, such as that the file is new, renamed or binary."""


class ChangeSet(Entry, frozen=True, tag="change_set"):
    """The agent changed these files, by any means. For a cell, this comes before the cell's result."""

    paths: tuple[str, ...]
    """Absolute paths, at most 1,000 of them. Deleted files are included, and both names of a renamed one."""
    omitted: int = 0
    """How many more paths there were."""
    child: str | None = None
    """The name of the sub-agent that changed them. Its own log has the entry too."""
    summary: str = ""
    """A line for the user, if the `FileEdited` entries before this one do not show everything."""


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
        if isinstance(error, OverBudget):
            return cls("limit", text or str(error), halt_cause_of(error))
        return cls("failed", text or str(error), halt_cause_of(error))
