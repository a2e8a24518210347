"""What a client's connection needs of the daemon that holds it."""

from typing import Any, Literal, Protocol

from whorl.server.daemon.live_sessions import LiveSessions

Ending = Literal["shutdown", "signal", "handover", "idle"]


class DaemonControl(Protocol):
    """The members of `Daemon` that serving a client takes. They are documented there."""

    build: str
    token: str
    sessions: LiveSessions

    @property
    def is_ending(self) -> bool: ...
    def status(self) -> dict[str, Any]: ...
    def end(self, why: Ending) -> None: ...
    def hand_over_to(self, command: list[str]) -> None: ...
    def hand_over_if_edited(self, command: list[str]) -> None: ...
    def make_way(self, limits: dict[str, list[int]]) -> None: ...
