"""What an agent is doing and why it stopped, as values that code can test. Text is only for reading."""

from typing import Literal, NamedTuple

Resource = Literal["cost", "tokens", "turns", "time"]
"""What a budget can limit."""

HaltCause = Literal[
    # With the reason "limit":
    Resource,  # the budget for it is spent
    "continuations",  # an autonomous run was sent back to work too many times
    "gates",  # the gates failed too many times
    "blocked",  # the agent says that only the user can unblock its goal
    "no_progress",  # continuations toward a goal did nothing new
    "forbidden",  # a rule other than a budget forbids the call, as when the model's price is unknown
    "hook",  # one of the user's hooks refused the message, or stopped the work
    # With the reason "failed":
    "credentials",  # a key is missing or refused, or the account cannot pay
    "outage",  # the provider stayed down for longer than Whorl may wait
    "model",  # any other fault of the model or its provider
    "output_limit",  # replies were cut off, however often they were continued
    "repetition",  # the agent ran the same cell again and again
    "schema",  # a sub-agent's answer did not fit its schema
    "unfinished_map",  # an rlm.map whose cell was lost ended with tasks that never ran
    "internal",  # Whorl, its kernel or the machine failed
    # With the reason "interrupted":
    "interrupted",
]


class Activity(NamedTuple):
    """What an agent is busy with."""

    kind: Literal["cell", "reply", "checks", "subagents", "background", "rest"]
    text: str
    """A few words for a status line, or none at rest."""
