"""Reading a session and its sub-agents for export, with every key masked. The logs may be in use."""

import contextlib
import json
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec

from whorl.core.errors import UsageError
from whorl.core.log import lines
from whorl.core.log.entries import Entry, Forked, Header, ModelCall, Unknown
from whorl.core.log.session_summary import SessionSummary
from whorl.core.log.spend import Bill
from whorl.core.log.store import folder_of
from whorl.core.messages import ToolCall
from whorl.core.secrets import values
from whorl.core.secrets.redactor import Redactor, mask_strings
from whorl.core.text import encodable

_UNSHOWN = ("opened", "queued", "checkpoint", "guarded", "harness_shown", "harness_used")
"""Entries of these types are exported empty, only to keep the tree whole."""


class Record:
    """One agent's masked log, with the records of its sub-agents."""

    def __init__(self, path: Path, header: Header, secrets: Redactor) -> None:
        self.header = msgspec.convert(_masked(msgspec.to_builtins(header), secrets), Header)
        self.entries: list[Entry] = []
        self.damaged: list[int] = []
        """The numbers of the lines that could not be read."""
        self.children: list[Record] = []
        self.summary = SessionSummary()
        self.model = ""
        self.copied = Bill()
        """What was spent before it was forked or imported."""
        for entry in self._read(path, secrets):
            if isinstance(entry, Forked):
                self.copied += self.summary.spend.own
            elif isinstance(entry, ModelCall) and entry.purpose == "turn":
                self.model = entry.model
            self.summary.apply(entry)
            self.entries.append(entry)
        self.model = self.model or self.summary.model

    @property
    def name(self) -> str:
        return self.header.lineage.name if self.header.lineage else self.summary.name

    @property
    def bill(self) -> Bill:
        """What this agent and its descendants have spent."""
        return self.summary.spend.total({child.header.id: child.bill for child in self.children})

    def tree(self) -> Iterator["Record"]:
        yield self
        for child in self.children:
            yield from child.tree()

    def branch(self) -> list[Entry]:
        """Return the current branch. The entry before a damaged line stands in for the lost one."""
        found: list[Entry] = []
        for entry in reversed(self.entries):
            if not found or entry.id <= found[-1].parent:
                found.append(entry)
        return found[::-1]

    def _read(self, path: Path, secrets: Redactor) -> Iterator[Entry]:
        with path.open("rb") as file:
            scanned = lines.ordered(file.fileno(), 0, os.fstat(file.fileno()).st_size, 0)
            for number, (offset, line, head) in enumerate(scanned, 1):
                if entry := head and _entry(line, head, secrets):
                    yield entry
                elif offset and line.strip() and line.endswith(b"\n"):
                    self.damaged.append(number)


def read(path: Path, keys: Collection[str]) -> Record:
    """Read a session's log and those of its sub-agents, with `keys` masked. This blocks."""
    header = lines.read_header(path)
    secrets = Redactor.of(keys)
    below: dict[str, list[tuple[Path, Header]]] = {}
    for other in (path.parent if header.lineage else folder_of(path) / "agents").glob("*.jsonl"):
        with contextlib.suppress(UsageError):
            found = lines.read_header(other)
            if found.lineage:
                below.setdefault(found.lineage.parent, []).append((other, found))

    def with_children(path: Path, header: Header) -> Record:
        record = Record(path, header, secrets)
        for log in sorted(below.pop(header.id, ()), key=lambda pair: (pair[1].time, pair[1].id)):
            with contextlib.suppress(FileNotFoundError):
                child = with_children(*log)
                if child.summary.has_begun:
                    record.children.append(child)
        return record

    return with_children(path, header)


def arguments_of(call: ToolCall) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        arguments = json.loads(call.arguments, strict=False)
        if isinstance(arguments, dict):
            return arguments
    return {"invalid_json": call.arguments}


def _entry(line: bytes, head: lines.Envelope, secrets: Redactor) -> Entry | None:
    if head.type in _UNSHOWN:
        return Unknown(head.type, b"{}", id=head.id, parent=head.parent, time=head.time)
    try:
        fields = msgspec.json.decode(line)
        if head.type == "run_started":  # the log keeps the gates as they were given
            secrets.add(*values.in_command(" ".join(map(str, fields.get("gates") or ()))))
        return lines.decode(msgspec.json.encode(_masked(fields, secrets)), head)
    except (ValueError, RecursionError):
        return None


def _masked(value: Any, secrets: Redactor) -> Any:
    """Mask a part of an entry. Keys are looked for in the text as it reads, and not as JSON spells it."""
    match value:
        case {"type": "image"}:
            return value
        case {"type": "call", "id": str(id), "name": str(name), "arguments": str(written)}:
            arguments = mask_strings(arguments_of(ToolCall(id, name, written)), secrets.mask_strictly)
            call = mask_strings({"type": "call", "id": id, "name": name}, secrets.mask_strictly)
            return call | {"arguments": encodable(json.dumps(arguments, ensure_ascii=False))}
        case dict():
            return {name: _masked(part, secrets) for name, part in value.items() if name != "replay"}
        case list():
            return [_masked(part, secrets) for part in value]
    return mask_strings(value, secrets.mask_strictly)
