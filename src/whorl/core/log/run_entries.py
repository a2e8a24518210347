"""The entries of an autonomous run and its gates."""

from typing import Literal

from whorl.core.log.entries import Entry
from whorl.core.log.spend import Bill

Ending = Literal["finished", "stopped"]
"""A run is finished when every gate has passed. Otherwise a halt stopped it, and has the cause."""


class Autonomy(Entry, frozen=True, tag="autonomy"):
    """The user turned autonomous mode on or off."""

    on: bool


class RunStarted(Entry, frozen=True, tag="run_started"):
    spent: Bill
    """By the tree, before it."""
    gates: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()

    verbatim = ("gates", "protect")


class GateRan(Entry, frozen=True, tag="gate"):
    verbatim = ("command",)

    command: str
    passed: bool
    verdict: str
    output: str = ""
    seconds: float = 0.0
    workspace: str | None = None
    """A fingerprint of the files afterwards."""
    objection: str | None = None
    """Why it failed though its command succeeded."""


class GateRanInAttempt(Entry, frozen=True, tag="gate_in_attempt"):
    """An attempt has run one of the run's gates on its copy. That attempt's log has the result."""

    command: str

    verbatim = ("command",)


class RunEnded(Entry, frozen=True, tag="run_ended"):
    summary: str
    ending: Ending | None = None
    """Earlier versions did not record it."""
