"""What the host tells an exporter's process, a line of JSON at a time."""

from typing import Any

from msgspec import Struct


class Change(Struct, frozen=True, kw_only=True):
    key: str
    """What the host calls the span."""
    time: float
    attributes: dict[str, Any] = {}
    content: dict[str, Any] = {}
    """The attributes that hold messages, code or output. They are sent only if the user has opted in."""


class Begin(Change, frozen=True, tag=True):
    name: str
    parent: str | None
    is_client: bool = False


class End(Change, frozen=True, tag=True):
    error: str | None = None
    """The kind of failure, and never its words."""
