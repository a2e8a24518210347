"""A session in Harbor's Agent Trajectory Interchange Format."""

import base64
import contextlib
import hashlib
from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from whorl import __version__
from whorl.core import files
from whorl.core.log import lines
from whorl.core.log.context import Context
from whorl.core.log.entries import (
    CellResult,
    CellStarted,
    Compacted,
    Entry,
    Forked,
    Hidden,
    Input,
    Notice,
    Preamble,
    Reply,
)
from whorl.core.log.transcript import code_of
from whorl.core.messages import AssistantMessage, Content, Image, Reasoning, Text, ToolResult, text_of
from whorl.features.exchange import record
from whorl.features.exchange.record import Record, arguments_of

Json = dict[str, Any]

_SUFFIXES = {"image/png": "png", "image/jpeg": "jpg", "image/gif": "gif", "image/webp": "webp"}
_NOTES = (
    "The steps are the session's current branch. The final metrics also count its other branches, failed "
    "calls, side calls and sub-agents, and not steps that were copied from another session."
)


def trajectory(log: Path, keys: Collection[str], images: Path | None = None) -> Json:
    """Return the trajectory of a session, with `keys` masked. This blocks.

    ATIF refers to images by path, so they go to the folder `images`. Save the trajectory beside it.
    Without one, the word `(image)` stands for each.
    """
    root = record.read(log, keys)
    return _trajectory(root, root.header.id, images) | {"notes": _NOTES}


def _trajectory(agent: Record, session: str, images: Path | None) -> Json:
    steps = _Steps(agent, images).steps
    bill = agent.bill
    halt = agent.summary.halt
    totals = _present(
        total_prompt_tokens=bill.usage.prompt,
        total_completion_tokens=bill.usage.output,
        total_cached_tokens=bill.usage.cache_read,
        total_cost_usd=bill.whole_cost,
        total_steps=len(steps),
    )
    return _present(
        schema_version="ATIF-v1.7",
        session_id=session,
        trajectory_id=agent.header.id,
        agent=_present(name="whorl", version=__version__, model_name=agent.model or None),
        steps=steps,
        final_metrics=totals,
        subagent_trajectories=[_trajectory(child, session, images) for child in agent.children] or None,
        extra=_present(
            name=agent.name or None,
            cwd=agent.header.cwd,
            halt=halt and {"reason": halt.reason, "text": halt.text},
            damaged_lines=agent.damaged or None,
        ),
    )


class _Steps:
    """The steps of an agent's current branch."""

    def __init__(self, agent: Record, images: Path | None) -> None:
        self.steps: list[Json] = []
        self._images = images
        self._children = {child.header.id for child in agent.children}
        self._callers: dict[str, Json] = {}
        """The step of each call that has no result yet."""
        self._running = ""
        self._spawned: list[Json] = []
        self._context = Context()
        for entry in agent.branch():
            self._context.apply(entry)
            self._take(entry)
        if self._spawned:  # by a cell that is still running
            self._observe({})
        if not self.steps:  # the format wants one
            self.steps.append({"step_id": 1, "source": "system", "message": "The session is empty."})

    def _take(self, entry: Entry) -> None:
        match entry:
            case Input(source="user"):
                self._add(entry, "user", self._content(entry.content))
            case Input():
                self._add(entry, "system", self._content(entry.content), {"source": entry.source})
            case Notice():
                self._add(entry, "system", entry.text, {"source": entry.source})
            case Preamble():
                self._add(entry, "system", entry.text, {"source": "preamble"})
            case Compacted():
                text = f"{entry.summary}\n\n{entry.state}".strip()
                self._add(entry, "system", text, {"source": "compaction", "through": entry.through})
            case Hidden():
                self._pointers(entry)
            case Reply():
                self._reply(entry)
            case CellStarted():
                self._running = entry.call_id
            case CellResult():
                self._running = entry.call_id
                facts = {"status": entry.status, "seconds": entry.seconds}
                self._observe({"content": self._content(entry.for_model), "extra": facts})
            case Forked():
                for step in self.steps:
                    step["is_copied_context"] = True
            case _:  # another feature's entry, whose class cannot be imported here
                fields = msgspec.json.decode(lines.encode(entry))
                if fields.get("type") == "spawned" and fields.get("child") in self._children:
                    self._spawned.append({"trajectory_id": fields["child"]})
                    if not self._running:  # by a task that outlived its cell
                        self._observe({})

    def _add(self, entry: Entry, source: str, message: Any, extra: Json | None = None) -> Json:
        when = datetime.fromtimestamp(entry.time, UTC).isoformat(timespec="milliseconds")
        step = {"step_id": len(self.steps) + 1, "timestamp": when, "source": source, "message": message}
        step["extra"] = {"entry": entry.id, **(extra or {})}
        self.steps.append(step)
        return step

    def _pointers(self, entry: Hidden) -> None:
        """Add a step with what the model sees, from here on, in the place of some earlier entries."""
        hidden = set(entry.entries)
        replacements = []
        for item in self._context.items:
            message = item.message
            if item.entry in hidden:
                code = "".join(map(code_of, message.calls)) if isinstance(message, AssistantMessage) else ""
                call_id = message.call_id if isinstance(message, ToolResult) else None
                content = code or text_of(message.content)
                replacements.append(_present(entry=item.entry, source_call_id=call_id, content=content))
        extra = {"source": "pointers", "replacements": replacements}
        self._add(entry, "system", "From here on, the model sees pointers for some earlier content.", extra)

    def _reply(self, entry: Reply) -> None:
        message = entry.message
        used = entry.usage
        step = self._add(entry, "agent", text_of(message.content))
        thoughts = "\n\n".join(block.text for block in message.content if isinstance(block, Reasoning))
        calls = [
            {"tool_call_id": call.id, "function_name": call.name, "arguments": arguments_of(call)}
            for call in message.calls
        ]
        step |= _present(
            model_name=entry.model or None,
            reasoning_content=thoughts or None,
            tool_calls=calls or None,
            llm_call_count=1,
            metrics=_present(
                prompt_tokens=used.prompt,
                completion_tokens=used.output,
                cached_tokens=used.cache_read,
                cost_usd=entry.cost,
                extra={"cache_creation_input_tokens": used.cache_write} if used.cache_write else None,
            ),
        )
        self._callers = {call.id: step for call in message.calls}

    def _observe(self, result: Json) -> None:
        """Add a result to the step whose call is running, or else to the latest step."""
        if step := self._callers.pop(self._running, None):
            result = {"source_call_id": self._running, **result}
        elif not self.steps:
            self.steps.append({"step_id": 1, "source": "system", "message": ""})
        result |= _present(subagent_trajectory_ref=self._spawned or None)
        (step or self.steps[-1]).setdefault("observation", {"results": []})["results"].append(result)
        self._running = ""
        self._spawned = []

    def _content(self, content: Content) -> str | list[Json]:
        parts = list(map(self._part, content))
        return parts if any("source" in part for part in parts) else "\n".join(part["text"] for part in parts)

    def _part(self, block: Text | Image) -> Json:
        if isinstance(block, Text):
            return {"type": "text", "text": block.text}
        if path := self._save(block):
            return {"type": "image", "source": {"media_type": block.media_type, "path": path}}
        return {"type": "text", "text": "(image)"}

    def _save(self, image: Image) -> str | None:
        if self._images and image.media_type in _SUFFIXES:
            with contextlib.suppress(ValueError):
                data = base64.b64decode(image.data)
                name = f"{hashlib.sha256(data).hexdigest()[:16]}.{_SUFFIXES[image.media_type]}"
                self._images.mkdir(mode=0o700, exist_ok=True)
                files.replace(self._images / name, data, durable=False)
                return f"{self._images.name}/{name}"
        return None


def _present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
