"""Reading the session files of pi and of Prime Agent, which is built on it: versions 1 to 3."""

import contextlib
import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from whorl.core import size_limits
from whorl.core.errors import UsageError
from whorl.core.text import clip, decode, encodable

_LATEST = 3
_LARGEST = 2 * size_limits.GIB
_BOOKKEEPING = ("session_state", "agent_status", "git_state", "service_tier_change", "child_usage_attributed")

Count = Annotated[int, Meta(ge=0, le=1 << 50)]


class _Shape(Struct, frozen=True, rename="camel", tag_field="type"):
    """The base of what a line can hold."""


class Text(_Shape, frozen=True, tag="text"):
    text: str


class Image(_Shape, frozen=True, tag="image"):
    data: str


class Thinking(_Shape, frozen=True, tag="thinking"):
    thinking: str = ""


class ToolCall(_Shape, frozen=True, tag="toolCall"):
    id: str
    name: str
    arguments: Any = {}


Content = str | tuple[Text | Image, ...]


class Cost(Struct, frozen=True):
    total: Annotated[float, Meta(ge=0, le=1e9)] | None = None


class Usage(Struct, frozen=True, rename="camel"):
    input: Count | None = 0
    output: Count | None = 0
    cache_read: Count | None = 0
    cache_write: Count | None = 0
    total_tokens: Count | None = None
    cost: Cost | None = None


class User(_Shape, frozen=True):
    content: Content


class Assistant(_Shape, frozen=True):
    content: str | tuple[Text | Thinking | ToolCall, ...] = ()
    provider: str = ""
    model: str = ""
    usage: Usage | None = None
    stop_reason: str = "stop"
    error_message: str = ""


class ToolResult(_Shape, frozen=True):
    tool_call_id: str
    content: Content = ()
    is_error: bool = False
    details: Any = None


class Bash(_Shape, frozen=True):
    command: str
    output: str = ""
    exit_code: int = 0
    cancelled: bool = False
    exclude_from_context: bool = False


class Custom(_Shape, frozen=True):
    content: Content
    custom_type: str = ""


class BranchSummary(_Shape, frozen=True):
    summary: str = ""


class Compaction(_Shape, frozen=True):
    summary: str
    first_kept_entry_id: str = ""


class ModelChange(_Shape, frozen=True):
    provider: str
    model_id: str


class ThinkingChange(_Shape, frozen=True):
    thinking_level: str


class Label(_Shape, frozen=True):
    target_id: str
    label: str = ""


class Info(_Shape, frozen=True):
    name: str = ""


class Skipped(Struct, frozen=True):
    reason: str


_ROLES: dict[str, type[_Shape]] = {
    "user": User,
    "assistant": Assistant,
    "toolResult": ToolResult,
    "bashExecution": Bash,
    "custom": Custom,
    "hookMessage": Custom,
    "branchSummary": BranchSummary,
    "compactionSummary": Compaction,
}
_TYPES: dict[str, type[_Shape]] = {
    "custom_message": Custom,
    "branch_summary": BranchSummary,
    "compaction": Compaction,
    "model_change": ModelChange,
    "thinking_level_change": ThinkingChange,
    "label": Label,
    "session_info": Info,
}


class Header(Struct, frozen=True):
    version: int = 1
    id: str = ""
    cwd: str = ""
    timestamp: Any = None


class Line(Struct, frozen=True):
    """A line of a session. One that is skipped keeps its place in the tree, if that can be made out."""

    number: int
    id: str
    parent: str | None
    """None at the root. An id that no earlier line has stands for the line before."""
    time: float | None
    body: _Shape | Skipped | None


def read(path: Path) -> tuple[Header, Iterator[Line]]:
    try:
        text = decode(size_limits.read(path, _LARGEST, allow_pipe=True))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    numbered = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not numbered:
        raise UsageError(f"{path} is empty.")
    header = _header(_fields(numbered[0][1]) or {}, path)
    return header, (_line(*line, place, header.version) for place, line in enumerate(numbered[1:], 1))


def is_session(path: Path) -> bool:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                fields = _fields(decode(file.read(1 << 16)).lstrip().partition("\n")[0]) or {}
            return fields.get("type") == "session" and "timestamp" in fields
    return False


def moment(stamp: Any) -> float | None:
    """Return Unix time, from ISO 8601 or milliseconds."""
    with contextlib.suppress(ValueError, TypeError, OverflowError, OSError):
        is_text = isinstance(stamp, str)
        when = datetime.fromisoformat(stamp) if is_text else datetime.fromtimestamp(stamp / 1000, UTC)
        return max(0.0, round(when.replace(tzinfo=when.tzinfo or UTC).timestamp(), 3))
    return None


def _header(fields: dict[str, Any], path: Path) -> Header:
    problem = f"{path} is not a session of Prime Agent or pi: its first line is not a session header"
    if fields.get("type") != "session":
        raise UsageError(f"{problem}.")
    if "time" in fields and "timestamp" not in fields:
        raise UsageError(f"{path} is a Whorl session already. Continue it with -r, or copy it with --fork.")
    try:
        header = msgspec.convert(fields, Header, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"{problem} ({error}).") from None
    if not 1 <= header.version <= _LATEST:
        raise UsageError(f"{path} has version {header.version}, and Whorl imports versions 1 to {_LATEST}.")
    return header


def _fields(line: str) -> dict[str, Any] | None:
    """Return a line's fields, or None if it is no JSON object. A null one counts as absent."""
    try:
        fields = json.loads(line, strict=False)
        if "\\ud" in line or "\\uD" in line:  # JavaScript cuts strings between the halves of a character
            fields = json.loads(encodable(json.dumps(fields, ensure_ascii=False)))
    except (ValueError, RecursionError):
        return None
    return _present(fields) if isinstance(fields, dict) else None


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _line(number: int, text: str, place: int, version: int) -> Line:
    fields = _fields(text)
    if fields is None:
        links = {name: re.search(rf'"{name}": ?"([\w-]+)"', text) for name in ("id", "parentId")}
        id, parent = (found[1] if found else "" for found in links.values())
        return Line(number, id if version > 1 else str(place), parent, None, Skipped("not a JSON object"))
    if version == 1:  # a list, whose entries are known by their places
        fields |= {"id": place, "parentId": "", "firstKeptEntryId": str(fields.get("firstKeptEntryIndex"))}
    is_root = "parentId" not in fields and '"parentId"' in text  # so it was null
    above = None if is_root else str(fields.get("parentId", ""))
    return Line(number, str(fields.get("id", "")), above, moment(fields.get("timestamp")), _body(fields))


def _body(fields: dict[str, Any]) -> _Shape | Skipped | None:
    kind = clip(str(fields.get("type")), 40)
    if kind in _BOOKKEEPING:
        return None
    if kind == "custom":
        return Skipped("the state of an extension")
    if kind == "message":
        fields = _present(fields["message"]) if isinstance(fields.get("message"), dict) else {}
        role = clip(str(fields.get("role")), 40)
        if role not in _ROLES:
            return Skipped(f"a message with the unknown role {role!r}")
    elif kind not in _TYPES:
        return Skipped(f"an entry of the unknown type {kind!r}")
    fields.pop("type", None)
    try:
        return msgspec.convert(fields, _ROLES[role] if kind == "message" else _TYPES[kind], strict=False)
    except msgspec.ValidationError as error:
        return Skipped(f"a malformed {kind} ({clip(str(error), 200)})")
