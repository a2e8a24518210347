"""What `-p` shows on stderr: status lines always, and on a terminal the work as it happens."""

from __future__ import annotations

import os

from whorl.client import items
from whorl.core.text import as_shown, escaped_controls

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TextIO

_OUTPUT_LINES = 12
_CODE_LINES = 30
_QUIET_KINDS = ("compaction", "passed")


class Progress:
    def __init__(self, stream: TextIO, transcript: bool = False) -> None:
        """A `transcript` has the user's messages and the answers too."""
        self.detailed = stream.isatty()
        self.cwd = ""
        """Where the session's cells run. Paths in it are shown without it."""
        self._transcript = transcript
        self._stream = stream
        self._styled = self.detailed and os.environ.get("TERM") != "dumb"
        self._coloured = self._styled and not os.environ.get("NO_COLOR")
        self._transient = False
        self._announced: set[str] = set()
        self._partial = ""
        self._lines = self._written = 0

    def show(self, message: dict[str, Any]) -> None:
        """Draw a message from the daemon."""
        item = items.received(message)
        match item:
            case items.Logged(item=items.CellStart()):
                self.line(f"[cell {item.id}]", "2")
            case items.Logged():
                self._draw(item.item)
            case items.Status():
                self.line(item.text)
            case items.Progress():
                self._bar(item.label, item.done, item.total)
            case items.Delta(kind="output"):
                self._output(item.text)
            case items.Delta():
                self._written += len(item.text)
                doing = "Thinking" if item.kind == "reasoning" else "Writing"
                self._flash(f"{doing} ({self._written:,} characters)")

    def line(self, text: str, style: str = "") -> None:
        self.clear()
        text = escaped_controls(text)
        self._write(f"\x1b[{style}m{text}\x1b[0m\n" if style and self._coloured else f"{text}\n")

    def clear(self) -> None:
        if self._transient:
            self._write("\r\x1b[K")
        self._transient = False

    def _draw(self, item: items.Item | None) -> None:
        match item:
            case items.Message():
                if self._transcript:
                    self.line(f"> {items.text_of(item.parts)}", "1")
                self._flash("Waiting for the model")
            case items.Prompt():
                self.line(items.text_of(item.parts).partition("\n")[0], "33")
                self._flash("Waiting for the model")
            case items.Reply():
                self._reply(item)
            case items.CellResult():
                self._result(item.status, items.text_of(item.parts))
            case items.Edit():
                path = item.path.removeprefix(f"{self.cwd}/") if self.cwd else item.path
                self.line(f"  {path}  {item.note}".rstrip(), "1")
                for row in item.diff.splitlines()[:_CODE_LINES]:
                    self.line(f"  {row}", {"+": "32", "-": "31"}.get(row[:1], "2"))
            case items.Halt() if self._transcript:
                self.line(item.text, "31")
            case items.Event() if item.line:
                self.line(item.line, "2" if item.kind in _QUIET_KINDS else "")
            case items.Event(kind="retry"):
                self._flash(item.title)

    def _reply(self, reply: items.Reply) -> None:
        self._written = 0
        self.clear()
        cells = [part for part in reply.parts if isinstance(part, items.Cell)]
        text = items.text_of(reply.parts).strip()
        if text and (cells or self._transcript):
            self.line(text)
        for cell in cells:
            rows = cell.code.strip().split("\n")
            for number, row in enumerate(rows[:_CODE_LINES]):
                self.line(f"{'... ' if number else '>>> '}{row}", "36")
            if len(rows) > _CODE_LINES:
                self.line(f"... and {len(rows) - _CODE_LINES} more lines", "2")

    def _output(self, text: str) -> None:
        *rows, partial = (self._partial + text).split("\n")
        self._partial = partial[-2000:]
        for row in rows[: max(0, _OUTPUT_LINES - self._lines)]:
            self.line(f"  {as_shown(row)[:500]}", "2")
        self._lines += len(rows)
        if partial or (rows and self._lines > _OUTPUT_LINES):
            self._flash(f"  {as_shown(self._partial or rows[-1])}")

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
        """Show a line that the next one replaces."""
        if self._styled:
            # With wrapping off, so that a long line cannot leave half of itself behind.
            self._write(f"\r\x1b[K\x1b[?7l{escaped_controls(text)[:300].replace(chr(10), ' ')}\x1b[?7h")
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
    """Send what a stream holds, and all that follows, nowhere. Otherwise Python's last flush fails too."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, stream.fileno())
    os.close(nowhere)
