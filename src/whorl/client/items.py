"""The items that front ends draw. The server makes at most one of each entry, and front ends know no feature.

`whorl -p` draws them too, so this module imports nothing that is slow to load, such as `dataclasses`.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, ClassVar, Literal, dataclass_transform

    Kind = Literal[
        "note", "error", "passed", "failed", "retry", "goal", "agent", "compaction", "refinement", "branch"
    ]
    Level = Literal["status", "line", "transcript", "record", "repeat"]
else:

    def dataclass_transform(**_: object) -> object:
        return lambda cls: cls


_TYPES: dict[str, type[Item]] = {}


@dataclass_transform(frozen_default=True)
class Item:
    """Something to draw. A subclass declares its fields as a dataclass does. `tag` is its name in JSON."""

    tag: ClassVar[str]

    def __init_subclass__(cls, tag: str) -> None:
        cls.tag = tag
        _TYPES[tag] = cls

    def __init__(self, *values: object, **named: object) -> None:
        vars(self).update(zip(type(self).__annotations__, values, strict=False), **named)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"


# The parts of messages, replies and results


class Text(Item, tag="text"):
    text: str


class File(Item, tag="file"):
    """Something that the user attached. Its `text` is what the model was given for it."""

    name: str
    text: str


class Image(Item, tag="image"):
    media_type: str
    data: str
    """Base64."""


class Reasoning(Item, tag="reasoning"):
    text: str


class Cell(Item, tag="cell"):
    """Code that the model asks to run. Its `CellStart` and its `CellResult` have the same `call`."""

    call: str
    code: str
    language: str
    """`python` or `bash`; or `json` if the call has no code, and `code` is its arguments."""
    tool: str


# What entries become


class Message(Item, tag="message"):
    """What the user said, after what they attached."""

    parts: Sequence[Text | File | Image]
    key: str | None = None
    """The key that it was sent with."""


class Question(Item, tag="question"):
    """A question for the user. The command `questions.answer` takes its `id`, and an option or other text."""

    id: int
    kind: str
    """`question`, `approval` or `plan`. The model can make only the first."""
    heading: str
    """Whorl's own words for its kind, and for which sub-agent asks."""
    text: str
    detail: str
    options: Sequence[str]
    labels: Sequence[str]
    """What to show for each option."""
    takes_text: bool
    """Whether text that is no option answers it too."""
    default: str | None


class Attempt(Item, tag="attempt"):
    """How one attempt stands."""

    number: int
    child: str
    """The id of its agent, whose transcript opens as a sub-agent's does."""
    model: str
    hint: str
    state: Literal["working", "judging", "passed", "failed", "finished", "stopped"]
    activity: str
    """What it is doing now. Only the session's facts have this."""
    verdict: str
    """What the gates found, or why it stopped."""
    finding: str
    """The same in short, without the gates' commands."""
    score: float | None
    files: int
    added: int
    removed: int
    """These three are the size of its diff, in files and lines."""
    tokens: int
    cost: float | None


class Attempts(Item, tag="attempts"):
    """Some or all of a round's attempts. Each replaces what was known of the one with its number."""

    round: int
    attempts: Sequence[Attempt]
    has_ended: bool
    taken: int | None
    """The number of the attempt whose work the session has."""


class Offer(Item, tag="offer"):
    """Something that the user may do with one key or click.

    It stands until they send a message, the session is rewound, or an event ends it or makes another.
    """

    text: str
    """What to show in place of the event's title, which names a command for the shell."""
    action: str
    """What it does, in words that follow "to"."""
    command: str
    """The slash command that does it."""


class Event(Item, tag="event"):
    """Something that happened around the conversation. Most features need no other item.

    Its `level` says where it shows. Each of the first four shows wherever the next one does.

    - `status`: also as a status line, which reaches `-p` in a pipe, the Python API and a sub-agent's parent.
    - `line`: its title shows in editors, and in `-p` on a terminal.
    - `transcript`: in the terminal interface.
    - `record`: in the HTML export.
    - `repeat`: only when its entry is looked at alone, since another item says the same.
    """

    kind: Kind
    """It chooses the mark and the colour."""
    title: str
    detail: str = ""
    level: Level = "status"
    rows: int = 4
    """How many lines of the detail show while it is folded."""
    label: str = ""
    """A short name, for a front end that folds the title away too."""
    child: str = ""
    """The id of the sub-agent that it is about."""
    output_of: str = ""
    """The command that answers with the same words, if one caused it."""
    question: Question | None = None
    """The question that it opens, for a front end that can offer more than its text."""
    answers: int = 0
    """The id of the question that it closes."""
    attempts: Attempts | None = None
    """The attempts that it is about, for a front end that can show them side by side."""
    offer: Offer | None = None
    ends_offer: bool = False

    @classmethod
    def of_text(cls, kind: Kind, text: str, **fields: Any) -> Event:
        """Return an event whose title is the first line of `text`."""
        title, _, detail = text.strip().partition("\n")
        return cls(kind, title, detail, **fields)

    @property
    def text(self) -> str:
        return f"{self.title}\n{self.detail}".strip()

    @property
    def line(self) -> str:
        """What a front end that only prints lines shows of it, which may be nothing."""
        return {"status": self.text, "line": self.title}.get(self.level, "")


class Prompt(Item, tag="prompt"):
    """Input for the model that the user did not write."""

    source: str
    parts: Sequence[Text | File | Image]
    event: Event
    """What to show in place of its words."""


class Reply(Item, tag="reply"):
    """A whole reply of the model's. It takes the place of the deltas before it."""

    parts: Sequence[Text | Reasoning | Cell]
    usage: str
    """The model, the tokens and the cost, as a caption."""


class Failure(Item, tag="failure"):
    """A call to the model that gave no reply. The deltas before it are void."""

    kind: str
    text: str


class CellStart(Item, tag="cell_start"):
    call: str


class CellResult(Item, tag="cell_result"):
    call: str
    parts: Sequence[Text | File | Image]
    status: str
    seconds: float
    is_silent: bool
    """Whether the cell printed nothing, so that its text only says so."""


class Shell(Item, tag="shell"):
    """A command that the user ran."""

    command: str
    output: str
    exit_code: int

    @property
    def status(self) -> str:
        return f"exit code {self.exit_code}" if self.exit_code else "ok"


class Edit(Item, tag="edit"):
    """A change to a file, as a unified diff."""

    path: str
    diff: str
    note: str = ""
    """What the diff cannot say, such as that the file is new, renamed or binary."""


class Spawn(Item, tag="spawn"):
    """The start of a sub-agent."""

    name: str
    child: str


class Halt(Item, tag="halt"):
    """The agent has stopped until the user says something more."""

    reason: Literal["failed", "interrupted", "limit"]
    text: str
    cause: str | None = None
    """A finer account than `reason`, as in the log's entry."""


class Rewind(Item, tag="rewind"):
    """The session goes on from an earlier entry, so what was drawn after that one is on another branch."""


class Title(Item, tag="title"):
    """The session's new name."""

    name: str


# What the daemon sends


class Logged(Item, tag="logged"):
    """An entry's place in the log, and its item if it has one."""

    id: int
    parent: int
    item: Item | None = None
    is_use: bool = False
    """Whether it makes a new session worth keeping."""


class Delta(Item, tag="delta"):
    """The next piece of a reply, or of the running cell's output."""

    kind: Literal["text", "reasoning", "arguments", "output"]
    text: str


class Status(Item, tag="status"):
    """A line for the user that no other item that this client gets has."""

    text: str


class Progress(Item, tag="progress"):
    """How far a download or a conversion has come, in bytes."""

    label: str
    done: int
    total: int


def text_of(parts: Sequence[Item], image: str | None = None) -> str:
    """Return the text of some parts, with only the names of files. `image` stands for each image."""
    texts = []
    for part in parts:
        if isinstance(part, Text):
            texts.append(part.text)
        elif isinstance(part, File):
            texts.append(f"@{part.name}")
        elif isinstance(part, Image) and image:
            texts.append(image)
    return "\n".join(texts)


def encode(value: Any) -> Any:
    """Return an item as plain data for JSON, with the items within it."""
    if isinstance(value, list | tuple):
        return [encode(part) for part in value]
    if isinstance(value, Item):
        return {"type": value.tag} | {name: encode(field) for name, field in vars(value).items()}
    return value


def decode(data: Any) -> Any:
    """Return what `encode` was given. An item of a type that only a later version knows becomes None."""
    if isinstance(data, list):
        return [decode(part) for part in data]
    if not isinstance(data, dict):
        return data
    kind = _TYPES.get(data["type"])
    if kind is None:
        return None
    return kind(**{name: decode(data[name]) for name in kind.__annotations__ if name in data})


def received(message: dict[str, Any]) -> Item | None:
    """Return the item in a message from the daemon: a `Logged`, a `Delta`, a `Status` or a `Progress`."""
    item: Item | None = decode(message.get("entry") or message.get("event"))
    return item
