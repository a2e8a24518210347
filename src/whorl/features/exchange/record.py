"""A session and its sub-agents, read for export with every key taken out. The logs may be in use."""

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
from whorl.core.text import scrub

_UNSHOWN = ("opened", "queued", "checkpoint", "guarded", "harness_shown", "harness_used")
"""These only keep their places in the tree."""


class Record:
    """One agent's."""

    def __init__(self, path: Path, header: Header, secrets: Redactor) -> None:
        self.header = msgspec.convert(_cleaned(msgspec.to_builtins(header), secrets), Header)
        self.entries: list[Entry] = []
        self.damaged: list[int] = []
        """Lines' numbers."""
        self.children: list[Record] = []
        self.card = SessionSummary()
        self.model = ""
        self.copied = Bill()
        """What was spent before it was forked or imported."""
        for entry in self._read(path, secrets):
            if isinstance(entry, Forked):
                self.copied += self.card.spend.own
            elif isinstance(entry, ModelCall) and entry.purpose == "turn":
                self.model = entry.model
            self.card.apply(entry)
            self.entries.append(entry)
        self.model = self.model or self.card.model

    @property
    def name(self) -> str:
        return self.header.lineage.name if self.header.lineage else self.card.name

    @property
    def bill(self) -> Bill:
        """With its descendants'."""
        return self.card.spend.total({child.header.id: child.bill for child in self.children})

    def tree(self) -> Iterator["Record"]:
        yield self
        for child in self.children:
            yield from child.tree()

    def branch(self) -> list[Entry]:
        """The current one. The entry before a damaged line stands in for the lost one."""
        found: list[Entry] = []
        for entry in reversed(self.entries):
            if not found or entry.id <= found[-1].parent:
                found.append(entry)
        return found[::-1]

    def _read(self, path: Path, secrets: Redactor) -> Iterator[Entry]:
        with path.open("rb") as file:
            scanned = lines.ordered(file.fileno(), 0, os.fstat(file.fileno()).st_size, 0)
            for number, (offset, line, head) in enumerate(scanned, 1):
                if head and (entry := _entry(line, head, secrets)):
                    yield entry
                elif offset and line.strip() and line.endswith(b"\n"):
                    self.damaged.append(number)


def read(path: Path, keys: Collection[str]) -> Record:
    """This blocks."""
    header, secrets = lines.read_header(path), Redactor.of(keys)
    below: dict[str, list[tuple[Path, Header]]] = {}
    for other in (path.parent if header.lineage else folder_of(path) / "agents").glob("*.jsonl"):
        with contextlib.suppress(UsageError):
            if lineage := (found := lines.read_header(other)).lineage:
                below.setdefault(lineage.parent, []).append((other, found))

    def with_children(path: Path, header: Header) -> Record:
        record = Record(path, header, secrets)
        for child in sorted(below.pop(header.id, ()), key=lambda pair: (pair[1].time, pair[1].id)):
            with contextlib.suppress(FileNotFoundError):
                if (found := with_children(*child)).card.has_begun:
                    record.children.append(found)
        return record

    return with_children(path, header)


def fields_of(entry: Entry) -> dict[str, Any]:
    """For a feature's entries, whose classes are in a higher layer and may not even be loaded."""
    fields: dict[str, Any] = msgspec.json.decode(lines.encode(entry))
    return fields


def arguments_of(call: ToolCall) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(call.arguments, strict=False), dict):
            return arguments
    return {"invalid_json": call.arguments}


def _entry(line: bytes, head: lines.Envelope, secrets: Redactor) -> Entry | None:
    if head.type in _UNSHOWN:
        return Unknown(head.type, b"{}", id=head.id, parent=head.parent, time=head.time)
    try:
        fields = msgspec.json.decode(line)
        if head.type == "run_started":  # the log keeps the gates as they were given
            secrets.add(*values.in_command(" ".join(map(str, fields.get("gates") or ()))))
        return lines.decode(msgspec.json.encode(_cleaned(fields, secrets)), head)
    except (ValueError, RecursionError):
        return None


def _cleaned(value: Any, secrets: Redactor) -> Any:
    """A part of an entry. Keys are looked for in the text as it reads, and not as JSON spells it."""
    match value:
        case {"type": "image"}:
            return value
        case {"type": "call", "id": str(id), "name": str(name), "arguments": str(written)}:
            arguments = _redacted(arguments_of(ToolCall(id, name, written)), secrets)
            written = scrub(json.dumps(arguments, ensure_ascii=False))
            return _redacted({"type": "call", "id": id, "name": name}, secrets) | {"arguments": written}
        case dict():
            return {name: _cleaned(each, secrets) for name, each in value.items() if name != "replay"}
        case list():
            return [_cleaned(each, secrets) for each in value]
    return _redacted(value, secrets)


def _redacted(value: Any, secrets: Redactor) -> Any:
    return mask_strings(value, secrets.mask_strictly)
