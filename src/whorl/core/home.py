"""Where Whorl keeps things."""

from __future__ import annotations

import os

from whorl.core.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path


class Inside:
    """A path in a `Folder`. It is made on first use, so that a client may avoid importing pathlib."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __set_name__(self, kind: type, attribute: str) -> None:
        self._attribute = attribute

    def __get__(self, folder: Folder, kind: type) -> Path:
        from pathlib import Path

        path = vars(folder)[self._attribute] = Path(folder.location, self._name)
        return path


class Folder:
    """A folder whose subclasses name the paths in it."""

    path = Inside("")

    def __init__(self, path: str | Path) -> None:
        self.location = os.fspath(path)


class Home(Folder):
    """Whorl's own folder: `$WHORL_HOME`, by default `~/.whorl`."""

    settings = Inside("settings.json")
    models = Inside("models.json")
    mcp_servers = Inside("mcp.json")
    mcp = Inside("mcp")
    trust = Inside("trust.json")
    approvals = Inside("approvals.json")
    auth = Inside("auth.json")
    cache = Inside("cache")
    index = Inside("index.sqlite")
    sessions = Inside("sessions")
    session_folders = Inside("session-folders")
    unlisted = Inside("unlisted")
    incoming = Inside("incoming")
    overlays = Inside("overlays")
    packages = Inside("packages")
    checkpoints = Inside("checkpoints")
    worktrees = Inside("worktrees")
    copies = Inside("copies")
    history = Inside("history.jsonl")
    outbox = Inside("outbox")
    harness = Inside("harness")
    weights = Inside("weights")
    lab = Inside("lab")
    evaluations = Inside("evaluations")
    trace = Inside("daemon.log")

    @classmethod
    def locate(cls, env: Mapping[str, str]) -> Home:
        return cls(os.path.abspath(os.path.expanduser(env.get("WHORL_HOME") or "~/.whorl")))

    def create(self) -> None:
        try:
            os.makedirs(self.location, mode=0o700, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot use {self.location} as Whorl's home: {error.strerror}.") from None


def project_root(cwd: Path) -> Path:
    """Return the checkout that holds `cwd`, or else `cwd` itself."""
    folder = str(cwd)  # this runs around every cell, and strings are several times quicker
    while not os.path.exists(os.path.join(folder, ".git")):
        if folder == os.path.dirname(folder):
            return cwd
        folder = os.path.dirname(folder)
    return cwd if folder == str(cwd) else type(cwd)(folder)
