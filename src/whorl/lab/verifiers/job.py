"""What the harness tells the program in the runtime, and what it hears back."""

from typing import Any

from msgspec import Struct

JOB = "job.json"
"""A file in the rollout's folder, which is deleted as it is read."""
STOP = "stop"
"""A file in the rollout's folder, whose presence ends the program."""


class Job(Struct, frozen=True, kw_only=True):
    endpoint: str
    secret: str
    prompt: str
    images: list[bytes]
    settings: dict[str, Any]
    model: dict[str, Any]
    """As in models.json."""
    servers: dict[str, Any]
    """As in mcp.json."""
    ledger: bytes
    compact: bool


class Ending(Struct, kw_only=True):
    reply: str = ""
    """The root agent's last reply."""
    stop: str | None = None
    """How the policy's own conduct ended the rollout, which is then scored as it stands."""
    error: str | None = None
    """Why it must not be scored."""
    is_unreachable: bool = False
    counts: dict[str, int] = {}
