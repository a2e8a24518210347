"""What Whorl asks of a model, and what comes back."""

from typing import Any, Literal

from msgspec import Struct

from whorl.core.messages import AssistantMessage, Fault, Message, Usage
from whorl.core.messages import Thinking as Thinking
from whorl.models.history import Repairs
from whorl.models.renderings import Renderings

Purpose = Literal["turn", "summary", "refine", "query", "tidy"]


class Tool(Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON schema."""


class Request(Struct, frozen=True):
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
    """Requests that share a prefix share this, which helps providers route them to one cache."""
    repairs: Repairs | None = None
    renderings: Renderings | None = None
    """These two are of the conversation that it continues, and only save time."""

    @property
    def system(self) -> str:
        return "\n\n".join(part for part in (self.instructions, self.preamble) if part)

    @property
    def is_worth_caching(self) -> bool:
        """Writing to a cache costs extra, and nothing ever extends a one-off query."""
        return self.purpose != "query"


class Response(Struct, frozen=True):
    """A failed call is a response too: it has a `fault`, and its message must be neither run nor shown."""

    message: AssistantMessage
    usage: Usage = Usage()
    fault: Fault | None = None
    cost: float | None = None
    """USD; None when the price is unknown."""
    version: str = ""
    """The provider's own name for what answered, where that says more than the name that was asked for."""
