"""A server's prompts as slash commands, which are named as in Claude Code: `/mcp__SERVER__PROMPT`."""

import contextlib
import hashlib
import re
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from whorl.core import files
from whorl.core.errors import UsageError
from whorl.core.log.transcript import excerpt
from whorl.core.text import escaped_controls

_WORD = re.compile(r"""(?:"([^"]*)"|'([^']*)'|(\S+))(?:\s+|$)""")


class Argument(Struct, frozen=True):
    name: str
    required: bool = False


class Prompt(Struct, frozen=True):
    """A prompt as its server lists it."""

    name: str
    description: str = ""
    arguments: tuple[Argument, ...] = ()

    @property
    def hint(self) -> str:
        words = (f"<{each.name}>" if each.required else f"[{each.name}]" for each in self.arguments)
        return _one_line(" ".join(words))

    @property
    def summary(self) -> str:
        return _one_line(self.description) or "A prompt of an MCP server."

    def arguments_from(self, words: str, slash: str) -> dict[str, str]:
        """Give words, or phrases in quotes, to the arguments in order. The last takes all that is left."""
        names = [argument.name for argument in self.arguments]
        found = list(_WORD.finditer(words))
        values = ["".join(word.groups("")) for word in found]
        if values and not names:
            raise UsageError(f"/{slash} takes no arguments.")
        if len(values) > len(names):
            last = len(names) - 1
            values[last:] = [words[found[last].start() :].strip()]
        if missing := [argument.name for argument in self.arguments[len(values) :] if argument.required]:
            raise UsageError(f"{_one_line(missing[0])} is missing. Call it as /{slash} {self.hint}")
        return dict(zip(names, values, strict=False))


class RememberedPrompts:
    """The prompts that a project's servers last listed, so that they can be offered with none running."""

    def __init__(self, cache: Path, project: Path) -> None:
        self._folder = cache / "mcp-prompts"
        self._project = project

    def of(self, server: str) -> list[Prompt]:
        try:
            return msgspec.json.decode(self._path(server).read_bytes(), type=list[Prompt])
        except (OSError, ValueError):
            return []

    def keep(self, server: str, prompts: list[Prompt]) -> None:
        with contextlib.suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            files.replace(self._path(server), msgspec.json.encode(prompts), durable=False)

    def _path(self, server: str) -> Path:
        key = ascii((str(self._project), server)).encode()
        return self._folder / f"{hashlib.sha256(key).hexdigest()[:32]}.json"


def slash_name(*names: str) -> str:
    """Return the command for a server, or for a server and one of its prompts."""
    return "__".join(re.sub(r"[^\w-]", "_", name) for name in ("mcp", *names))


def as_text(messages: list[dict[str, Any]]) -> str:
    """Join a prompt's messages into one. If it has the assistant speak too, each part says whose it is."""
    is_dialogue = any(message["role"] != "user" for message in messages)
    parts = []
    for message in messages:
        heading = f"{message['role'].capitalize()}:" if is_dialogue else ""
        source = f"[{message['uri']}]" if "uri" in message else ""
        file = f"[The {message['type']} is in the file {message['path']}]" if "path" in message else ""
        parts.append("\n".join(filter(None, (heading, source, file, message.get("text")))))
    return "\n\n".join(parts).strip()


def _one_line(text: str) -> str:
    return escaped_controls(excerpt(text, width=200))
