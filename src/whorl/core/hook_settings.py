"""The format of hooks, which is Claude Code's, and the files of a project that have them."""

import contextlib
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from whorl.core import jsonfile, size_limits
from whorl.core.errors import UsageError

PROJECT_FILES = (".claude/settings.json", ".claude/settings.local.json")

_SCRIPT = re.compile(r"\.(?:claude|whorl)/[\w./-]+")
_SCRIPT_SUFFIXES = (".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php")

_Argument = Annotated[str, Meta(pattern=r"^[^\x00]*$")]


class Hook(Struct, frozen=True):
    """One command. Keys that Whorl has no use for are ignored."""

    type: str = "command"
    command: _Argument = ""
    args: tuple[_Argument, ...] | None = None
    """If given, `command` is a program, and no shell is used."""
    timeout: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    condition: str = field(default="", name="if")
    is_async: bool = field(default=False, name="async")
    sandbox: bool = True

    def __post_init__(self) -> None:
        if self.type == "command" and not self.command.strip():
            raise ValueError("a hook needs a `command`")
        if self.condition and not re.fullmatch(r"(?s)[\w-]+(\(.*\))?", self.condition):
            raise ValueError(f"`if` must be one rule, such as Bash(git *), and not {self.condition!r}")

    @property
    def text(self) -> str:
        return " ".join((self.command, *(self.args or ())))


class Group(Struct, frozen=True):
    """The hooks that share a matcher."""

    hooks: tuple[Hook, ...]
    matcher: str | None = None

    def __post_init__(self) -> None:
        try:
            self.matches("")
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"the matcher {self.matcher!r} is not a regular expression: {error}") from None

    def matches(self, name: str) -> bool:
        """Return whether the matcher, which is a list of names or else a regular expression, fits a name."""
        matcher = (self.matcher or "").strip()
        if matcher in ("", "*"):
            return True
        if re.fullmatch(r"[\w|, -]+", matcher):
            return name.casefold() in re.split(r"[|, ]+", matcher.casefold())
        return re.search(matcher, name) is not None


ByEvent = dict[str, tuple[Group, ...]]


class _Content(Struct, frozen=True, rename="camel"):
    hooks: ByEvent = {}
    disable_all_hooks: bool = False


class ProjectFile(Struct, frozen=True):
    """The hooks in one of Claude Code's settings files."""

    path: Path
    hooks: ByEvent
    disables_all: bool
    claims: dict[str, Any]
    """The hooks and the digests of their scripts, as `trust.json` records them."""


def project_files(root: Path, warn: Callable[[str], None]) -> Iterator[ProjectFile]:
    """Yield the project's files that say anything of hooks. A faulty one is left out with a warning."""
    for name in PROJECT_FILES:
        path = root / name
        try:
            written = jsonfile.read_object(path)
            relevant = {key: written[key] for key in ("hooks", "disableAllHooks") if written.get(key)}
            content = jsonfile.convert(relevant, _Content, str(path))
        except UsageError as error:
            warn(f"{error} No hook in that file will run.")
            continue
        if relevant:
            claims = {f"{key} in {name}": value for key, value in relevant.items()}
            claims |= _digests(root, content.hooks)
            yield ProjectFile(path, content.hooks, content.disable_all_hooks, claims)


def asked_for(root: Path, warn: Callable[[str], None]) -> dict[str, Any]:
    """Return the project's hooks in the form in which the user is asked to trust them."""
    return {key: value for file in project_files(root, warn) for key, value in file.claims.items()}


def hooks_in(by_event: ByEvent) -> Iterator[Hook]:
    return (hook for groups in by_event.values() for group in groups for hook in group.hooks)


def scripts(root: Path, hooks: Iterable[Hook]) -> list[Path]:
    """Return the scripts in the project's `.claude` and `.whorl` folders that these hooks name."""
    named = {root / name for hook in hooks for name in _SCRIPT.findall(hook.text)}
    return sorted(
        path
        for path in named
        if os.path.isfile(path) and (path.suffix in _SCRIPT_SUFFIXES or os.access(path, os.X_OK))
    )


def _digests(root: Path, by_event: ByEvent) -> dict[str, str]:
    digests = {}
    for path in scripts(root, hooks_in(by_event)):
        digest = "unreadable"
        with contextlib.suppress(OSError, UsageError):
            digest = hashlib.sha256(size_limits.read(path, jsonfile.LARGEST)).hexdigest()
        digests[f"hook script {path.relative_to(root)}"] = digest
    return digests
