"""Sub-agent specs that are Markdown files in `.claude/agents`. They are read, never edited."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import ClassVar, cast, get_args

from msgspec import Struct

from whorl.agent.subagent_spec import ChildLimits, SubagentSpec
from whorl.core import frontmatter
from whorl.core.errors import UsageError
from whorl.core.messages import Thinking
from whorl.core.text import encodable
from whorl.features.learning.harness import folders
from whorl.features.learning.harness.records import Kind

_PLACE = ".claude/agents"
_READERS = (
    *("read", "grep", "glob", "ls", "lsp", "notebookread", "webfetch", "websearch", "todoread", "todowrite"),
    *("task", "agent", "skill", "askuserquestion", "bashoutput", "killshell", "killbash", "none"),
)
"""Claude Code's tools that change no file."""


class AgentFile(Struct, frozen=True):
    kind: ClassVar[Kind] = "subagent"

    name: str
    description: str
    path: str

    @property
    def reference(self) -> str:
        return f"folder/subagent/{self.name}"

    def instructions(self) -> str:
        return frontmatter.read(Path(self.path))[1]

    def spec(self) -> SubagentSpec:
        """Return the role, whose `model` is still as its author wrote it. This blocks."""
        fields, body = frontmatter.read(Path(self.path))
        tools, disallowed, skills, model, effort, turns = (
            frontmatter.line(fields, name)
            for name in ("tools", "disallowedtools", "skills", "model", "effort", "maxturns")
        )
        if fields.get("tools") == []:
            tools = "none"
        if turns and not re.fullmatch(r"[1-9][0-9]{0,8}", turns):
            raise UsageError(f"{self.path}: maxTurns must be a whole number above 0, and not {turns!r}.")
        parts = [
            body or self.description,
            tools and f"In your cells, do only what these tools could do: {tools}.",
            disallowed and f"Do nothing that would need these tools: {disallowed}.",
            skills and f"First read these skills, with `rlm.harness.get('skill', name)`: {skills}.",
        ]
        return SubagentSpec(
            "subagent",
            self.name,
            self.name,
            encodable("\n\n".join(filter(None, parts))),
            model=model or None,
            thinking=cast(Thinking, effort.lower()) if effort.lower() in get_args(Thinking) else None,
            limits=ChildLimits(max_turns=int(turns)) if turns else None,
            read_only=_is_read_only(_names(tools), _names(disallowed)),
        )


Described = folders.SkillFolder | AgentFile
"""What the harness offers from files, beside its own entries."""


def in_project(cwd: Path) -> list[Path]:
    return [folder / _PLACE for folder in folders.up_to_root(cwd)]


def outside_project(user_home: str | None) -> list[Path]:
    return [Path(user_home, _PLACE)] if user_home else []


def discover(places: Iterable[Path], report: Callable[[str], None]) -> dict[str, AgentFile]:
    """Return the agents in `places`, by name. The first of a name wins. This blocks."""
    found: dict[str, AgentFile] = {}
    for place in places:
        for path in frontmatter.files_in(place):
            try:
                if agent := _read(path):
                    found.setdefault(agent.name, agent)
            except UsageError as error:
                report(f"Skipped an agent. {encodable(str(error))}")
    return found


def choose_model(wanted: str, current: str, ready: Iterable[str]) -> str:
    """Return the model that a role's author means by `sonnet` or the like, or else the `current` one.

    Only a full `provider/id` leads to another provider. Of several that fit, the newest is chosen.
    """
    names = list(ready)
    if wanted in names:
        return wanted
    words = _words(wanted)
    provider = current.partition("/")[0]
    fitting = [name for name in names if name.startswith(f"{provider}/") and words <= _words(name)]
    if not (words and fitting) or words <= _words(current):
        return current
    return max(fitting, key=lambda name: (_version(name), -len(name)))


def _words(model: str) -> set[str]:
    return set(re.findall(r"[a-z]+|[0-9]+", model.lower()))


def _version(model: str) -> list[int]:
    """Return the numbers in a model's name, without its date."""
    return [int(number) for number in re.findall(r"[0-9]+", model) if len(number) <= 2]


def _read(path: Path) -> AgentFile | None:
    """Return the agent that a file defines, or None for a file like a README, with no front matter."""
    fields = frontmatter.read(path)[0]
    if not fields:
        return None
    if encodable(str(path)) != str(path):
        raise UsageError(f"{path} has a name that is not UTF-8.")
    name = "-".join(re.findall(r"\w[\w.-]*", frontmatter.line(fields, "name") or path.stem))[:64]
    description = frontmatter.line(fields, "description").replace("\\n", " ")
    if not (name and description):
        raise UsageError(f"{path} needs a `name:` and a `description:` between two --- lines at its start.")
    return AgentFile(name, description, str(path))


def _names(tools: str) -> set[str]:
    """Return the tools' names in a list such as `Read, Bash(git diff:*)`."""
    return set(re.findall(r"\*|\w[\w*-]*", re.sub(r"\([^()]*\)", "", tools.lower())))


def _is_read_only(tools: set[str], disallowed: set[str]) -> bool:
    writers = {tool for tool in tools - disallowed if tool not in _READERS and not tool.startswith("mcp__")}
    return not writers if tools else {"write", "edit"} <= disallowed
