"""A copy of an agent's conversation in Claude Code's format, which hooks read at `transcript_path`."""

import asyncio
import json
from datetime import UTC, datetime
from pathlib import Path

from whorl.agent.agent import Agent
from whorl.core.log.context import Context
from whorl.core.log.entries import CellResult, Entry, Input, Reply
from whorl.core.log.transcript import code_of
from whorl.core.messages import text_of
from whorl.core.stubs import Json
from whorl.core.text import encodable


class Transcript:
    def __init__(self, agent: Agent) -> None:
        self._log = agent.log
        self._written: list[int] = []
        self._lock = asyncio.Lock()

    @property
    def path(self) -> Path:
        return self._log.folder / "hook-transcript.jsonl"

    async def update(self) -> None:
        """Add what is new, or write it afresh if the conversation has gone back."""
        async with self._lock:
            past = self._log.fold(Context).past[:]
            written, self._written = self._written, []  # a write that fails must not be added to
            kept = len(written) if past[: len(written)] == written else 0
            if not kept or past[kept:]:
                await asyncio.to_thread(self._write, past[kept:], "a" if kept else "w")
            self._written = past

    def _write(self, numbers: list[int], mode: str) -> None:
        self._log.folder.mkdir(mode=0o700, exist_ok=True)
        with self.path.open(mode, encoding="utf-8") as file:
            for entry in map(self._log.read, numbers):
                if entry and (message := _message(entry)):
                    row = {
                        "type": message["role"],
                        "message": message,
                        "uuid": str(entry.id),
                        "sessionId": self._log.header.id,
                        "timestamp": datetime.fromtimestamp(entry.time, UTC).isoformat(),
                    }
                    # Without spaces, since hooks search for the text `"role":"assistant"`.
                    line = json.dumps(row, ensure_ascii=False, separators=(",", ":"))
                    file.write(f"{encodable(line)}\n")


def _message(entry: Entry) -> Json | None:
    match entry:
        case Input():
            return {"role": "user", "content": text_of(entry.content)}
        case Reply(message=message):
            text = text_of(message.content)
            blocks: list[Json] = [{"type": "text", "text": text}] if text else []
            for call in message.calls:
                blocks.append(
                    {"type": "tool_use", "id": call.id, "name": call.name, "input": {"code": code_of(call)}}
                )
            return {"role": "assistant", "model": entry.model, "content": blocks}
        case CellResult():
            result = {"type": "tool_result", "tool_use_id": entry.call_id, "content": text_of(entry.content)}
            return {"role": "user", "content": [result | {"is_error": entry.status != "ok"}]}
    return None
