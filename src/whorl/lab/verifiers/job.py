"""What the harness tells the program in the runtime, and what it hears back."""

from typing import Any

from msgspec import Struct

JOB, STOP = "job.json", "stop"
"""Files in the rollout's folder. The first is deleted as it is read, and the second ends the program."""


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
    """The root agent's last."""
    stop: str | None = None
    """How the policy's own conduct ended the rollout, which is then scored as it stands."""
    error: str | None = None
    """Why it must not be scored."""
    is_unreachable: bool = False
    counts: dict[str, int] = {}
