"""The home's record of which logs are live, for the next daemon to start from. It holds no secret."""

import contextlib
import json
from pathlib import Path

import msgspec
from msgspec import Struct

from whorl.core import files
from whorl.core.causes import HaltCause
from whorl.core.log import old_wording
from whorl.server.daemon.environment import KeptEnvironment
from whorl.server.host.open_request import OpenRequest

VERSION = 1


class Record(Struct, frozen=True, kw_only=True):
    """What the next daemon needs to know of one live session."""

    version: int = VERSION
    log: str
    one_shot: bool = False
    unlisted: bool = False
    environment: KeptEnvironment | None = None
    """What to go on with if the keeper is lost too."""
    env: dict[str, str] | None = None
    """Older records have only `PATH` and the like, or nothing if requests would then take another route."""
    crashes: int = 0
    """The daemon's crashes since the session last made progress."""
    strikes: int = 0
    """The crashes that came just after this session alone was restarted."""
    problem: str | None = None
    """Why it was not restarted."""
    cause: HaltCause | None = None
    """The problem's cause: "credentials", or "internal" if the session was set aside for any other reason."""

    def __post_init__(self) -> None:
        if self.problem and not self.cause:
            msgspec.structs.force_setattr(self, "cause", old_wording.record_cause(self.problem))

    @classmethod
    def of(cls, request: OpenRequest) -> "Record":
        """Return the record of the session that a request resumes. This blocks."""
        assert request.resume
        return cls(
            log=request.resume,
            one_shot=request.one_shot,
            unlisted=request.unlisted,
            environment=KeptEnvironment.of(request),
        )


class Records:
    """A folder with one record for each session, named by its id."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def all(self) -> dict[str, Record]:
        found = {}
        for path in sorted(self._folder.glob("*.json")):
            with contextlib.suppress(OSError, ValueError):
                found[path.stem] = msgspec.convert(json.loads(path.read_bytes()), Record)
        return found

    def write(self, session: str, record: Record) -> None:
        """Save a record durably. This blocks."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        files.replace(self._path(session), json.dumps(msgspec.to_builtins(record)).encode())

    def remove(self, session: str) -> None:
        self._path(session).unlink(missing_ok=True)

    def _path(self, session: str) -> Path:
        return self._folder / f"{session}.json"
