"""What the host and a model's process say to each other, one JSON value a line."""

from msgspec import Struct

from whorl.core.events import Event


class Launch(Struct, frozen=True):
    """The host's only message. It then holds the pipe open for as long as it wants the server."""

    reference: str
    cache: str


class Endpoint(Struct, frozen=True, tag="endpoint"):
    """A running OpenAI-compatible server."""

    base_url: str
    """Ends in /v1."""
    api_key: str
    name: str
    """The hub repo or the path that was really loaded."""
    context_window: int
    native_tools: bool
    """Whether the model has shown that it can make tool calls."""
    reasons: bool
    """Whether it thinks before every reply, and cannot be told not to."""
    weights: str = ""
    """A digest of the model's weights."""
    can_think: bool = False
    """Whether it thinks when a request asks for that."""
    engine_url: str = ""
    """llama.cpp's own address, for its template and its tokens. It takes the same key."""


class Failure(Struct, frozen=True, tag="failure"):
    message: str
    see_log: bool = False
    """The message does not hold the cause, but the end of the log should."""


Report = Event | Endpoint | Failure
