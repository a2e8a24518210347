"""The two kinds of plug-in that a supervisor calls. One process serves every session, so neither may wait."""

from collections.abc import Callable, Collection
from typing import Protocol

from whorl.kernel.supervision.listener import Paused
from whorl.kernel.supervision.seccomp import Rule

Answer = Callable[[], None]
"""Ends a paused call, now or later, with one of the functions of `listener`."""


class Enforcer:
    """Enforces one `Policy`. A subclass is constructed with the policy's `settings`."""

    def rules(self) -> list[Rule]:
        """Return the calls to pause or refuse. If several enforcers name a call, the first rule holds."""
        return []

    def restrict_process(self) -> None:
        """Take any further rights from the confined process. It runs there, just before the filter is set."""

    def decide(self, listener: int, paused: Paused) -> Answer | None:
        """Answer a paused call, or return None to leave it to the next enforcer and finally let it go on."""
        return None

    def waits_for(self) -> dict[int, int]:
        """Return descriptors of its own to poll, each with its events."""
        return {}

    def serve(self, ready: Collection[int]) -> None:
        """Handle those descriptors of `waits_for` that are ready."""

    def close(self) -> None:
        """Close its descriptors, and do nothing else. A kernel that the zygote has forked calls it too."""


class Recorder(Protocol):
    """Hears of each call that changes a file, before the call is answered.

    It is constructed with the descriptors that were given to `Zygote.record`.
    """

    def serve_call(self, paused: Paused, answer: Answer) -> None: ...
    def waits_for(self) -> dict[int, int]: ...
    def serve_host(self) -> None: ...
    def lose_host(self) -> None: ...
    def end(self) -> None: ...
    def close(self) -> None: ...
