"""What is said between a user, a model and a kernel, in no provider's format."""

from typing import Any, Literal

from msgspec import Struct

from whorl.core.causes import HaltCause


class _Tagged(Struct, frozen=True, omit_defaults=True, tag_field="type"):
    pass


class Attached(Struct, frozen=True, omit_defaults=True):
    """What a block of text stands for, when it came with a message and the user did not type it."""

    kind: Literal[
        "file",  # the block holds the file's text
        "image",  # the block is the caption of the image after it
        "variable",  # the block says which variable holds the file or folder
        "message",  # as "variable", for a message that was itself too long to show
    ]
    label: str
    """What the user calls it."""
    variable: str = ""


class Text(_Tagged, frozen=True, tag="text"):
    text: str
    replay: dict[str, Any] | None = None
    """What the provider wants back with this block, unchanged. Only the adapter that wrote it reads it."""
    attached: Attached | None = None


class Image(_Tagged, frozen=True, tag="image"):
    media_type: str
    data: str
    """Base64."""

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"


class Reasoning(_Tagged, frozen=True, tag="reasoning"):
    text: str
    replay: dict[str, Any] | None = None


class ToolCall(_Tagged, frozen=True, tag="call"):
    """A model's request to run a cell."""

    id: str
    name: str
    arguments: str
    """As the model wrote them, which may not be valid JSON."""
    replay: dict[str, Any] | None = None
    is_repeat: bool = False
    """Whorl put this call, which does nothing, in the place of one that repeated the cell before it."""


Content = tuple[Text | Image, ...]
Block = Text | Reasoning | ToolCall
Stop = Literal["stop", "tool", "length", "pause"]
Thinking = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]


class UserMessage(_Tagged, frozen=True, tag="user"):
    content: Content


class AssistantMessage(_Tagged, frozen=True, tag="assistant"):
    content: tuple[Block, ...]
    model: str = ""
    """The `provider/id` of its author: the only model that its `replay` payloads may go back to."""
    stop: Stop = "stop"

    @property
    def is_cut(self) -> bool:
        """Whether it stopped before its end, at the output limit or because the provider paused it."""
        return self.stop in ("length", "pause")

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return tuple(block for block in self.content if isinstance(block, ToolCall))


class ToolResult(_Tagged, frozen=True, tag="result"):
    call_id: str
    content: Content
    is_error: bool = False
    is_silent: bool = False
    """The cell showed nothing, and `content` only says so."""


Message = UserMessage | AssistantMessage | ToolResult


class Usage(Struct, frozen=True, omit_defaults=True):
    """The tokens of one model call. The four counts do not overlap: `input` leaves out the cached ones."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    estimated: bool = False
    """The provider gave no count, so this one comes from the length of the text."""
    cache_write_1h: int = 0
    """The part of `cache_write` that is kept for an hour, which costs more."""

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write

    @property
    def total(self) -> int:
        return self.prompt + self.output

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.estimated or other.estimated,
            self.cache_write_1h + other.cache_write_1h,
        )

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input - other.input,
            self.output - other.output,
            self.cache_read - other.cache_read,
            self.cache_write - other.cache_write,
            self.estimated,
            self.cache_write_1h - other.cache_write_1h,
        )


FaultKind = Literal[
    "unreachable",  # no connection
    "unavailable",  # 429, 5xx, overloaded
    "quota",  # the allowance for a day, a week or a plan is spent
    "incomplete",  # the stream broke, fell silent or ended with no finish reason
    "cut",  # a side call's reply stayed unfinished, however often it was continued
    "empty",  # a finished reply with nothing in it to show or run
    "repetition",  # the reply degenerated into a loop
    "overflow",  # the request does not fit the context window
    "credentials",  # the key is missing or refused, or the account cannot pay
    "rejected",  # the request itself is wrong, so sending it again cannot help
    "refusal",  # the model or a filter declined to answer
    "cancelled",  # Whorl hung up
]


class Fault(Struct, frozen=True, omit_defaults=True):
    """Why a model call gave no usable reply."""

    kind: FaultKind
    message: str
    status: int | None = None
    retry_after: float | None = None
    """Seconds, if the provider said."""
    detail: Literal["", "too_many_bytes", "no_finish_reason"] = ""
    """A finer account of an overflow, or of an incomplete reply."""
    said: str = ""
    """For a refused request, the start of `message`: the provider's words, without Whorl's advice."""

    @property
    def halt_cause(self) -> HaltCause:
        """The cause of the halt, if an agent gives up after this fault."""
        match self.kind:
            case "credentials":
                return "credentials"
            case "unreachable" | "unavailable" | "incomplete":
                return "outage"
            case "quota":
                return "credentials" if self.retry_after is None else "outage"
        return "model"


def text_of(blocks: tuple[Block | Image, ...]) -> str:
    """Return the visible text of some content, without reasoning, calls or images."""
    return "\n".join(block.text for block in blocks if isinstance(block, Text))


def words_of(content: Content) -> str:
    """Return what the user typed in a message. With no words, return the names of what they attached."""
    texts = [block for block in content if isinstance(block, Text)]
    if texts and (attached := texts[-1].attached) and attached.kind != "message":
        return " ".join(f"@{block.attached.label}" for block in texts if block.attached)
    return text_of(content[-1:])
