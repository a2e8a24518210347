"""The role of a feature that keeps files for a session or a project outside the session's folder."""

from collections.abc import Collection
from pathlib import Path

from msgspec import Struct

from whorl.core.home import Home


class Deletion(Struct, frozen=True):
    """Sessions that are being deleted. Their logs and folders can still be read."""

    home: Home
    logs: list[Path]
    others: Collection[Path]
    """The logs of the sessions that remain."""
    at_work: Collection[Path]
    """The directories where sessions were working at the time `now`."""
    now: float


class StorageRole:
    """Looks after such files while no agent is loaded. These methods block, and must be safe to repeat."""

    @staticmethod
    def sessions_deleted(deletion: Deletion) -> dict[str, list[str]]:
        """Free what the sessions held. Return a sentence on each thing that was kept, by session id."""
        return {}

    @staticmethod
    def session_moved(home: Home, session: str, old: Path, new: Path) -> None:
        """Follow a session's directory to its new place."""

    @staticmethod
    def project_moved(home: Home, old: Path, new: Path) -> None:
        """Follow a project's root to its new place. No project is left at the old one."""
