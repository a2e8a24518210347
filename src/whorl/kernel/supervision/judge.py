"""The interface of one part of a supervisor."""

from collections.abc import Callable, Collection

from whorl.kernel.sandbox.seccomp import Rule
from whorl.kernel.supervision.listener import Paused

Answer = Callable[[], None]
"""Ends a paused call, now or later, with one of the functions of `listener`."""


class Judge:
    """One supervisor serves every session, so no method may wait."""

    def rules(self) -> list[Rule]:
        """The calls to pause or to refuse. If several judges name one call, the first one's rule holds."""
        return []

    def decide(self, listener: int, paused: Paused) -> Answer | None:
        """None leaves the call to the next judge, and in the end lets it go on. It sees every paused call."""
        return None

    def waits_for(self) -> dict[int, int]:
        """Descriptors of its own to poll, each with its events."""
        return {}

    def serve(self, ready: Collection[int]) -> None:
        """Some of the descriptors of `waits_for` are ready."""

    def close(self) -> None:
        """Close its descriptors, and do nothing else. A kernel that the zygote has forked calls it too."""
