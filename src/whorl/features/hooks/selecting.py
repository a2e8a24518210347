"""Which hooks a session has, and which of them apply to an event."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.core import hook_settings, jsonfile, settings, trust
from whorl.core.errors import is_slip
from whorl.core.home import project_root
from whorl.core.hook_settings import ByEvent, Group, Hook
from whorl.core.secrets import values
from whorl.core.stubs import Json

EVENTS = (
    *("PreToolUse", "PostToolUse", "PostToolUseFailure", "UserPromptSubmit", "Stop", "SubagentStop"),
    *("SessionStart", "SessionEnd", "PreCompact", "Notification"),
)
KERNEL_TOOLS = ("Bash", "Read", "Grep", "Edit", "Write")
_TOOLS = (*KERNEL_TOOLS, "WebFetch", "WebSearch")
_BETWEEN_COMMANDS = re.compile(r"[;&|\n()`{}]")
_BEFORE_PROGRAM = re.compile(r"^(?:\s+|\w+=\S*\s|(?:if|then|else|do|while|time|!)\s)+")


class Selection:
    """The hooks that a session had when it was loaded. Nothing that a cell writes later can change them."""

    def __init__(self, root: Agent) -> None:
        self.checkout = project_root(root.cwd)
        """Where the session works."""
        self.project = root.project
        """Where its hooks are defined and trusted."""
        self.files: list[Path] = []
        """The project's files that define its hooks, and their scripts."""
        self._root = root
        self._by_event: ByEvent = {}
        self._skipped: dict[str, None] = {}
        self._confined: dict[str, None] = {}
        if root.settings.disable_all_hooks:
            return
        self._add(root.settings.hooks)
        self._add_projects()
        self.files += hook_settings.scripts(self.checkout, hook_settings.hooks_in(self._by_event))
        if self._skipped:
            root.log.problems.append(f"Skipping hooks that Whorl cannot run: {', '.join(self._skipped)}.")
        if self._confined:
            root.log.problems.append(
                f"Hooks for {', '.join(self._confined)} stay in the sandbox: "
                f'"sandbox": false counts only in {root.home.settings}.'
            )

    def has(self, event: str, name: str | None = None) -> bool:
        """Return whether an event has any hooks, or any whose matcher fits `name`."""
        return any(self._groups(event, name))

    def matching(self, event: str, name: str | None, tool_input: Json | None = None) -> list[Hook]:
        """Return the hooks to run, each once."""
        hooks = (hook for group in self._groups(event, name) for hook in group.hooks)
        met = (hook for hook in hooks if self._holds(hook.condition, name, tool_input))
        return list(dict.fromkeys(replace(hook, condition="") for hook in met))

    def __iter__(self) -> Iterator[tuple[str, str, Hook]]:
        """Yield each hook after its event and its matcher."""
        for event, groups in self._by_event.items():
            yield from ((event, group.matcher or "*", hook) for group in groups for hook in group.hooks)

    def _groups(self, event: str, name: str | None) -> Iterator[Group]:
        return (group for group in self._by_event.get(event, ()) if name is None or group.matches(name))

    def _add_projects(self) -> None:
        root = self._root
        trusted, untrusted = list[hook_settings.ProjectFile](), list[hook_settings.ProjectFile]()
        for file in hook_settings.project_files(self.project, root.log.problems.append):
            (trusted if trust.is_trusted(root.home, self.project, file.claims) else untrusted).append(file)
        if untrusted:
            paths = " and ".join(str(file.path) for file in untrusted)
            advice = "until you trust the project as it is now: run `whorl trust` there."
            root.log.problems.append(f"Ignoring the hooks in {paths} {advice}")
        if not any(file.disables_all for file in trusted):
            for file in trusted:
                self.files.append(self.checkout / file.path.relative_to(self.project))
                self._add(file.hooks)

    def _add(self, by_event: ByEvent) -> None:
        for event, groups in by_event.items():
            if event not in EVENTS:
                meant = [known for known in EVENTS if is_slip(event, known)]
                self._skipped[f"{event} (did you mean {meant[0]}?)" if meant else event] = None
                continue
            for group in groups:
                if "Tool" in event and not _may_fit_a_tool(group):
                    self._skipped[f"{event} for {group.matcher}"] = None
                elif hooks := tuple(self._usable(event, group)):
                    self._by_event[event] = (*self._by_event.get(event, ()), replace(group, hooks=hooks))

    def _usable(self, event: str, group: Group) -> Iterator[Hook]:
        for hook in group.hooks:
            self._root.secrets.add(*values.in_command(hook.text))
            if hook.type != "command":
                self._skipped[f"{event} of the type {hook.type}"] = None
            elif hook.sandbox or self._is_users_own(event, group):
                yield hook
            else:
                self._confined[event] = None
                yield replace(hook, sandbox=True)

    def _is_users_own(self, event: str, group: Group) -> bool:
        path = self._root.home.settings
        own = jsonfile.convert(settings.read(path), settings.Settings, str(path))
        return group in own.hooks.get(event, ())

    def _holds(self, condition: str, tool: str | None, tool_input: Json | None) -> bool:
        """Return whether a use of a tool fits a hook's `if`, such as `Bash(git *)` or `Edit(*.ts)`."""
        if not condition:
            return True
        named, _, pattern = condition.removesuffix(")").partition("(")
        if tool_input is None or not (named == tool or (named, tool) == ("Edit", "Write")):
            return False
        if not pattern:
            return True
        if tool == "Bash":
            return _fits_command(pattern, str(tool_input.get("command", "")))
        if tool == "WebFetch":
            host = urlsplit(str(tool_input.get("url", "")).strip()).hostname or ""
            return fnmatchcase(host.rstrip("."), pattern.removeprefix("domain:").lower())
        return self._fits_path(pattern, str(tool_input.get("file_path") or tool_input.get("path", "")))

    def _fits_path(self, pattern: str, path: str) -> bool:
        if pattern.startswith("~/"):
            pattern = f"/{self._root.env.get('HOME', '')}{pattern[1:]}"
        # Any folder above the file may be the project: a sub-agent can have a checkout of its own.
        whole = pattern[1:] if pattern.startswith("//") else f"*/{os.path.normpath(pattern).lstrip('/')}"
        return any(fnmatchcase(path, form) for form in (whole, whole.replace("**/", "")))


def _may_fit_a_tool(group: Group) -> bool:
    """The names of MCP servers' tools are not known yet, so any pattern could fit one."""
    return any(map(group.matches, _TOOLS)) or re.search(r"mcp|_|[*+]", group.matcher or "") is not None


def _fits_command(pattern: str, script: str) -> bool:
    """Return whether a pattern fits a script, or any command in it."""
    glob = re.sub(r"[?\[]", r"[\g<0>]", re.sub(r":\*$", " *", pattern))
    commands = [_BEFORE_PROGRAM.sub("", part).strip() for part in (script, *_BETWEEN_COMMANDS.split(script))]
    return any(fnmatchcase(command, glob) or fnmatchcase(f"{command} ", glob) for command in commands)
