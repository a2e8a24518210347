"""Putting a command or a file operation to the user's hooks, under the name of Claude Code's tool for it."""

import os
from collections.abc import Callable
from concurrent import futures
from typing import Any, TypeVar

from whorl.core.stubs import Json, Request
from whorl.core.text import encodable
from whorl.kernel import frames, stubs
from whorl.kernel.inside.link import link
from whorl.kernel.inside.state import state

R = TypeVar("R")

_SECONDS_BETWEEN_LOOKS = 0.1
_LONGEST_RESPONSE = 1_000_000

checked: set[str] = set()
"""The tools that have a hook before them."""
followed: set[str] = set()
"""The tools that have a hook after them."""


def watch(before: list[str], after: list[str]) -> None:
    """Learn from the host which tools have hooks. No other use is reported to it."""
    checked.update(before)
    followed.update(after)


class ToolUse:
    """One use of a tool. Making it runs the hooks that come before, and raises if one refuses."""

    def __init__(self, tool: str, tool_input: Json) -> None:
        self._tool = tool
        self._id = f"toolu_{os.urandom(8).hex()}"
        self.input = tool_input
        """What to go on with, since a hook may change a command."""
        if tool in checked:
            request = stubs.before_tool(tool, _sendable(tool_input), self._id, _directory())
            updated = _answer_to(request)
            self.input = updated or tool_input

    @property
    def is_followed(self) -> bool:
        return self._tool in followed and link.connected

    def finish(self, response: Json, error: str = "", gives_up: Callable[[], bool] = lambda: False) -> None:
        """Run the hooks that come after, and wait for them until `gives_up()`."""
        if self.is_followed and not gives_up():
            given = _sendable(self.input)
            response = _sendable(response, _LONGEST_RESPONSE)
            request = stubs.after_tool(self._tool, given, self._id, _directory(), response, encodable(error))
            _answer_to(request, gives_up)


def shell_command(command: str, readable: Callable[[str], str] = str) -> tuple[str, ToolUse]:
    """Begin a use of the shell, and return the command to run. Hooks see `readable(command)`."""
    shown = readable(command) if "Bash" in checked | followed else command
    use = ToolUse("Bash", {"command": shown})
    return command if use.input["command"] == shown else use.input["command"], use


def absolute(name: str | os.PathLike[str]) -> str:
    """Return a path as hooks expect it. A last part that is a link stays as it is."""
    folder, last = os.path.split(os.path.expanduser(name))
    return os.path.normpath(os.path.join(os.path.realpath(folder), last))


def on_file(tool: str, name: str | os.PathLike[str], details: Json) -> ToolUse:
    """Begin a use of a file. Hooks can refuse a link by its own name, or by that of its target."""
    if tool not in checked | followed:
        return ToolUse(tool, {})
    path = absolute(name)
    if os.path.islink(path):
        ToolUse(tool, {"file_path": os.path.realpath(path), **details})
    return ToolUse(tool, {"file_path": path, **details})


def _answer_to(request: Request[R], gives_up: Callable[[], bool] = lambda: False) -> R | None:
    """Wait for the host. Hooks have timeouts of their own, so the cell's deadline stands still."""
    answer = link.call(request, blocking=False)
    try:
        if not state.in_background():
            link.send(frames.Awaiting(answer.number, True, True))
        while not futures.wait([answer], _SECONDS_BETWEEN_LOOKS).done:
            if gives_up():
                return None
        return answer.result()
    finally:
        if not answer.done():
            link.send(frames.Cancel(answer.number))


def _directory() -> str:
    try:
        return encodable(os.getcwd())
    except OSError:  # it was deleted
        return ""


def _sendable(value: Any, longest: int | None = None) -> Any:
    if isinstance(value, dict):
        return {key: _sendable(item, longest) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_sendable(item, longest) for item in value]
    return encodable(str.__str__(value)[:longest]) if isinstance(value, str) else value
