"""What an adapter must provide, and what passes between its process and the lab."""

import importlib.util
import struct
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from whorl.core.errors import WhorlError, needs_extra

Character = int | str | None

LENGTH = struct.Struct(">I")


class Refusal(WhorlError):
    """The agent asked for something that the rules do not allow. Nothing has changed."""


class About(Struct, frozen=True):
    """What is known of a game before it is played."""

    rules: str
    """For every agent of the tree: what actions and observations look like."""
    version: str
    sources: list[str] = []
    """Installed files that would give the game away."""
    goal: str = ""
    variables: dict[str, str] = {}


class Game:
    """One play of a game. It runs in a folder of its own, which holds the task's files under `game`."""

    score = 0.0
    is_done = False

    def __init__(self, **settings: Any) -> None:
        raise NotImplementedError

    @classmethod
    def about(cls, **settings: Any) -> About:
        """Describe the game, or raise if it could not be played with these settings."""
        raise NotImplementedError

    def observe(self, character: Character) -> dict[str, Any]:
        """Return what the agent may see. Name the fields that go in, not those that stay out."""
        raise NotImplementedError

    def act(self, action: Any, character: Character) -> None:
        raise NotImplementedError

    def details(self) -> dict[str, Any]:
        """Return figures for the rollout's row. The agent gets none of them."""
        return {}

    def close(self) -> None:
        pass


class Request(Struct, frozen=True):
    verb: Literal["about", "start", "observe", "act"]
    value: Any = None
    """The game's settings, or an action."""
    character: Character = None


class Reply(Struct, frozen=True):
    value: Any = None
    score: float = 0.0
    details: dict[str, Any] = {}
    refusal: str | None = None
    failure: str | None = None


def framed(message: Request | Reply) -> bytes:
    """Encode a message, with its length in front."""
    body = msgspec.msgpack.encode(message, enc_hook=_as_data)
    return LENGTH.pack(len(body)) + body


def _as_data(value: Any) -> Any:
    """Convert what msgpack cannot encode: arrays become lists, and what is not data becomes text."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return value.model_dump() if hasattr(value, "model_dump") else str(value)


def installed(module: str, extra: str) -> Path:
    """Return the folder or file of a top-level module, or say which extra would install it."""
    spec = importlib.util.find_spec(module)
    if not (spec and spec.origin):
        raise needs_extra("This kind of task", extra)
    return Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)


def require_one_character(character: Character) -> None:
    if character not in (None, 0):
        raise Refusal("This environment has one character. Leave `character` out.")
