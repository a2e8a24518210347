"""The home's record of which logs are live, for the next daemon to start from. It holds no key."""

import contextlib
import json
import re
from pathlib import Path

import msgspec
from msgspec import Struct

from whorl import files
from whorl.host.opening import Opening

VERSION = 1
_HARMLESS = re.compile(r"PATH|HOME|USER|LOGNAME|SHELL|LANG|LC_\w+|TZ|TMPDIR|VIRTUAL_ENV|CONDA_PREFIX")
_ROUTING = re.compile(r"\w*(_BASE_URL|_API_BASE|_ENDPOINT|_RESOURCE_NAME|_PROXY)|OLLAMA_HOST", re.IGNORECASE)


class Record(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    log: str
    one_shot: bool = False
    unlisted: bool = False
    env: dict[str, str] | None = None
    """Enough to go on with if the keeper is lost too. None if requests would then take another route."""
    crashes: int = 0
    """Of the daemon, since the session last made progress."""
    strikes: int = 0
    """Those that came just after it alone was restarted."""
    problem: str | None = None
    """Why it was not restarted."""

    @classmethod
    def of(cls, opening: Opening) -> "Record":
        assert opening.resume
        env = {
            name: text for name, text in opening.env.items() if _HARMLESS.fullmatch(name) and text.isascii()
        }
        is_special = (
            opening.keys
            or opening.mcp_servers
            or any(_ROUTING.fullmatch(name) and opening.env[name] for name in opening.env)
        )
        return cls(
            log=opening.resume,
            one_shot=opening.one_shot,
            unlisted=opening.unlisted,
            env=None if is_special else env,
        )


class Records:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def all(self) -> dict[str, Record]:
        found = {}
        for path in sorted(self._folder.glob("*.json")):
            with contextlib.suppress(OSError, ValueError):
                found[path.stem] = msgspec.convert(json.loads(path.read_bytes()), Record)
        return found

    def write(self, session: str, record: Record) -> None:
        """This blocks."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        files.replace(self._path(session), json.dumps(msgspec.structs.asdict(record)).encode())

    def remove(self, session: str) -> None:
        self._path(session).unlink(missing_ok=True)

    def _path(self, session: str) -> Path:
        return self._folder / f"{session}.json"
