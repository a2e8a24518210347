"""What Whorl asks of a model, and what comes back."""

from typing import Any, Literal

from msgspec import Struct

from whorl.core.messages import AssistantMessage, Fault, Message, Thinking, Usage
from whorl.models.history import RepairCache
from whorl.models.render_cache import RenderCache

Json = dict[str, Any]
Purpose = Literal["turn", "summary", "refine", "query", "tidy", "cache", "compare", "judge", "instruction"]


class Tool(Struct, frozen=True):
    name: str
    description: str
    parameters: Json
    """A JSON schema."""


class Request(Struct, frozen=True):
    """What to ask a model, in no provider's format."""

    messages: tuple[Message, ...]
    instructions: str = ""
    """The start of the system prompt: the same bytes in every session."""
    preamble: str = ""
    """The rest of the system prompt: frozen when a session starts or compacts."""
    tool: Tool | None = None
    purpose: Purpose = "turn"
    thinking: Thinking | None = None
    """None leaves it to the provider."""
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    """Stop sequences, for adapters whose protocol has them."""
    cache_key: str = ""
    """Names the conversation that the request is part of, so that providers can route it to its cache."""
    has_long_waits: bool = False
    """Whether the conversation pauses for long enough that a dearer cache, which lasts longer, will pay."""
    repair_cache: RepairCache | None = None
    render_cache: RenderCache | None = None
    """Both caches belong to the conversation that the request continues. They only save time."""

    @property
    def system(self) -> str:
        return "\n\n".join(part for part in (self.instructions, self.preamble) if part)

    @property
    def is_worth_caching(self) -> bool:
        """Whether to use the provider's cache. Writing to it costs extra, and only a conversation goes on."""
        return self.purpose == "turn" or bool(self.cache_key)

    @property
    def ends_in_side_question(self) -> bool:
        """Whether the conversation will go on without the last message."""
        return self.purpose == "query" and bool(self.cache_key)


class Response(Struct, frozen=True):
    """The outcome of a call. If it has a `fault`, its message must be neither run nor shown."""

    message: AssistantMessage
    usage: Usage = Usage()
    fault: Fault | None = None
    cost: float | None = None
    """USD; None when the price is unknown."""
    version: str = ""
    """The provider's own name for what answered, where that says more than the name that was asked for."""


class Post(Struct, frozen=True):
    """An HTTP request in a provider's format."""

    url: str
    headers: dict[str, str]
    body: Json
