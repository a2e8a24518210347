"""A saved role for a sub-agent, which one feature keeps and another starts sub-agents with."""

from typing import Literal

from msgspec import Struct

from whorl.core.messages import Thinking


class ChildLimits(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The most that a sub-agent and all below it may use."""

    max_turns: int | None = None
    max_tokens: int | None = None
    max_cost: float | None = None


class SubagentSpec(Struct, frozen=True, omit_defaults=True):
    """A sub-agent's instructions, model and limits. Its log keeps a copy."""

    kind: Literal["subagent"]
    id: str
    title: str
    content: str
    version: int = 1
    model: str | None = None
    thinking: Thinking | None = None
    limits: ChildLimits | None = None
    read_only: bool = False
    """The sandbox lets it, and all below it, write only to temporary folders."""
