"""What a client asks for when it opens a session, and what the log remembers of that."""

import contextlib
import os
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from whorl.core import process_limits
from whorl.core.errors import UsageError
from whorl.core.log.entries import Entry, Opened
from whorl.core.log.fold import Fold
from whorl.core.messages import Thinking
from whorl.core.settings import combine
from whorl.core.text import clip
from whorl.features.attempts.planning import check_count


def as_path(text: str) -> Path:
    """Return a client's string as a path. Raises `UsageError` if no file could have that name."""
    with contextlib.suppress(UnicodeEncodeError):
        if b"\0" not in os.fsencode(text):
            return Path(text)
    raise UsageError(f"{clip(text, 200)!a} cannot be a path.")


class OpenRequest(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Which session to open or create, and the caller's environment and choices for it."""

    cwd: str
    is_cwd_chosen: bool = False
    """The user named `cwd`, so a session whose own directory is gone goes on there."""
    env: dict[str, str]
    umask: int | None = None
    limits: dict[str, list[int]] = {}
    """The caller's resource limits and priorities, as `whorl.core.process_limits` gives them."""
    id: Annotated[str, Meta(pattern=r"\A[0-9a-f]{12}\Z")] | None = None
    """For a new session or a fork. With one, a repeat after a crash takes up what the first attempt made."""
    resume: str | None = None
    """A session's id, the start of one, its name, or the path of its log."""
    fork: str | None = None
    """Like `resume`, but a copy of that session is opened."""
    latest: bool = False
    """Continue the newest session of `cwd`."""
    session_dir: str | None = None
    name: str | None = None
    worktree: bool = False
    """A new session gets a branch and a checkout of its own."""
    unlisted: bool = False
    one_shot: bool = False
    """The session ends with its client, as with `-p`."""
    answers_questions: bool = False
    """The client of a one-shot session has somebody to ask. Any other session waits for its user."""
    model: str | None = None
    provider: str | None = None
    api_key: str | None = None
    """For the model that is chosen as the session opens."""
    keys: dict[str, str] = {}
    """By provider."""
    thinking: Thinking | None = None
    plan: bool = False
    """Begin planning."""
    attempts: int | None = None
    """Try the next task this many ways."""
    flags: dict[str, Any] = {}
    """Settings, by their names in `settings.json`. They stay with the session."""
    mcp_servers: dict[str, Any] = {}
    """The client's own, as in `mcp.json`. They hold secrets, so the log does not keep them."""

    def __post_init__(self) -> None:
        for text in filter(None, (self.cwd, self.resume, self.fork, self.session_dir)):
            as_path(text)
        process_limits.check(self.limits)
        if self.attempts is not None:
            check_count(self.attempts)
        if self.worktree and (self.unlisted or self.fork is not None):
            other = "--no-session, as its work could not be merged" if self.unlisted else "--fork"
            raise UsageError(f"--worktree cannot go with {other}.")
        if self.flags.get("notify"):
            raise UsageError("A session's log would keep the URLs of `notify`. Use `whorl notify add`.")

    @property
    def has_choices(self) -> bool:
        of_model = (self.model, self.provider, self.api_key, self.thinking)
        return any((*of_model, self.plan, self.attempts, self.flags, self.name))

    def of_log(self, path: Path) -> "OpenRequest":
        return replace(self, resume=str(path), latest=False)

    def __repr__(self) -> str:
        return f"OpenRequest(cwd={self.cwd!r}, ...)"  # the rest holds keys


class Flags(Fold):
    """The settings that were given as flags each time the session was opened, combined."""

    whole_file = True

    values: dict[str, Any] = {}

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, Opened):
            self.values = combine(self.values, entry.flags)
