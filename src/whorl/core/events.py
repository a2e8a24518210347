"""Transient events: what a front end shows while it happens, and the log does not keep."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct


class Delta(Struct, frozen=True, tag="delta"):
    """The next piece of a reply (text, reasoning, a call's arguments) or of a cell's output."""

    kind: Literal["text", "reasoning", "arguments", "output"]
    text: str


class Status(Struct, frozen=True, omit_defaults=True, tag="status"):
    """One line that the user should see, even when stderr is not a terminal."""

    text: str
    is_logged: bool = False
    """Whether an entry's item says the same, so that a front end that draws those is not sent this."""


class Progress(Struct, frozen=True, tag="progress"):
    """How far a download or a conversion has come, in bytes."""

    label: str
    done: int
    total: int


Event = Delta | Status | Progress
Emit = Callable[[Event], None]
