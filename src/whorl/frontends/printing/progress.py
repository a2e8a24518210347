"""What `-p` shows on stderr: status lines always, and on a terminal the work as it happens."""

from __future__ import annotations

import json
import os

from whorl.core.text import inert, plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TextIO

_OUTPUT_LINES = 12
_CODE_LINES = 30


class Progress:
    def __init__(self, stream: TextIO, transcript: bool = False) -> None:
        """A `transcript` has the user's messages and the answers too."""
        self.detailed, self._transcript = stream.isatty(), transcript
        self._stream = stream
        self._styled = self.detailed and os.environ.get("TERM") != "dumb"
        self._coloured = self._styled and not os.environ.get("NO_COLOR")
        self._transient = False
        self._announced: set[str] = set()
        self._partial = ""
        self._lines = self._written = 0

    def show(self, message: dict[str, Any]) -> None:
        entry: dict[str, Any] = message.get("event") or message.get("entry", {})
        match entry:
            case {"type": "status", "text": text}:
                self.line(text)
            case {"type": "progress", "label": label, "done": done, "total": total}:
                self._bar(label, done, total)
            case {"type": "delta", "kind": "output", "text": text}:
                self._output(text)
            case {"type": "delta", "kind": kind, "text": text}:
                self._written += len(text)
                self._flash(
                    f"{'Thinking' if kind == 'reasoning' else 'Writing'} ({self._written:,} characters)"
                )
            case {"type": "input", "content": content}:
                if "source" in entry:
                    self.line(_text(content).partition("\n")[0], "33")
                elif self._transcript:
                    self.line(f"> {_text(content)}", "1")
                self._flash("Waiting for the model")
            case {"type": "reply", "message": {"content": content}}:
                self._reply(content)
            case {"type": "compacted"}:
                self.line("The context was compacted.", "2")
            case {"type": "halt", "text": text} if self._transcript:
                self.line(text, "31")
            case {"type": "retry", "reason": reason}:
                self._flash(reason)
            case {"type": "file_edited", "path": path, "diff": diff}:
                self.line(f"  {path}", "1")
                for row in diff.split("\n")[:_CODE_LINES]:
                    self.line(f"  {row}", {"+": "32", "-": "31"}.get(row[:1], "2"))
            case {"type": "cell_result", "content": content}:
                self._result(entry.get("status", "ok"), _text(content))

    def line(self, text: str, style: str = "") -> None:
        self.clear()
        text = inert(text)
        self._write(f"\x1b[{style}m{text}\x1b[0m\n" if style and self._coloured else f"{text}\n")

    def clear(self) -> None:
        if self._transient:
            self._write("\r\x1b[K")
        self._transient = False

    def _reply(self, content: list[dict[str, Any]]) -> None:
        self._written = 0
        self.clear()
        calls = [block for block in content if block["type"] == "call"]
        if (calls or self._transcript) and (text := _text(content).strip()):
            self.line(text)
        for call in calls:
            try:
                rows = str(json.loads(call["arguments"], strict=False)["code"]).strip().split("\n")
            except (ValueError, KeyError, TypeError):
                rows = [call["arguments"]]
            for number, row in enumerate(rows[:_CODE_LINES]):
                self.line(f"{'... ' if number else '>>> '}{row}", "36")
            if len(rows) > _CODE_LINES:
                self.line(f"... and {len(rows) - _CODE_LINES} more lines", "2")

    def _output(self, text: str) -> None:
        *rows, partial = (self._partial + text).split("\n")
        self._partial = partial[-2000:]
        for row in rows[: max(0, _OUTPUT_LINES - self._lines)]:
            self.line(f"  {plain(row)[:500]}", "2")
        self._lines += len(rows)
        if partial or (rows and self._lines > _OUTPUT_LINES):
            self._flash(f"  {plain(self._partial or rows[-1])}")

    def _result(self, status: str, text: str) -> None:
        if self._transcript and not (self._lines or self._partial):  # it ran before we came
            self._output(text)
        if self._partial:
            self._output("\n")
        if self._lines > _OUTPUT_LINES:
            self.line(f"  ... and {self._lines - _OUTPUT_LINES:,} more lines", "2")
        if status != "ok" and (status != "error" or self._lines > _OUTPUT_LINES):
            self.line(f"  {text.rpartition(chr(10))[2]}", "31")
        self._lines = 0
        self._flash("Waiting for the model")

    def _bar(self, label: str, done: int, total: int) -> None:
        if self._styled:
            share = min(1.0, done / total) if total else 0.0
            self._flash(f"[{'#' * int(share * 20):20}] {share:4.0%} of {total / 1e6:,.0f} MB  {label}")
        elif label not in self._announced:
            self._announced.add(label)
            self.line(f"{label} ({total / 1e6:,.0f} MB)")

    def _flash(self, text: str) -> None:
        """A line that the next one replaces."""
        if self._styled:
            # With wrapping off, so that a long line cannot leave half of itself behind.
            self._write(f"\r\x1b[K\x1b[?7l{inert(text)[:300].replace(chr(10), ' ')}\x1b[?7h")
            self._transient = True

    def _write(self, text: str) -> None:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            if self._transcript:
                raise
            discard(self._stream)  # the work matters more than word of it


def discard(stream: TextIO) -> None:
    """Send what it holds, and all that follows, nowhere. Otherwise Python's last flush fails too."""
    os.dup2(nowhere := os.open(os.devnull, os.O_WRONLY), stream.fileno())
    os.close(nowhere)


def _text(content: list[dict[str, Any]]) -> str:
    return "\n".join(block["text"] for block in content if block["type"] == "text")
