"""A cell: its code, its output as it comes, and how it ended."""

import json
import re
from typing import Literal

from textual.strip import Strip

from whorl.client import items
from whorl.core.text import duration, plain
from whorl.frontends.tui import drawing
from whorl.frontends.tui.blocks.block import Block, cut

_CODE_ROWS, _OUTPUT_ROWS = 8, 5
_LIVE_OUTPUT = 16_000
_COLOURS = {"waiting": drawing.QUIET, "running": drawing.ACCENT, "ok": drawing.GOOD}
_ENDINGS = {
    "ok": "",
    "error": "failed",
    "timeout": "timed out",
    "died": "the kernel died",
    "refused": "not run",
}


class Cell(Block):
    def __init__(self, code: str = "", kind: Literal["python", "shell"] = "python", note: str = "") -> None:
        self.code, self.output, self.status, self.seconds = code, "", "waiting", 0.0
        self._kind, self._note = kind, note

    @classmethod
    def of_shell(cls, ran: items.Shell, note: str = "") -> "Cell":
        cell = cls(ran.command, "shell", note)
        cell.end(ran.status, ran.output)
        return cell

    def add_output(self, text: str) -> None:
        self.output = (self.output + text)[-_LIVE_OUTPUT:]
        self.changed()

    def end(self, status: str, output: str, seconds: float = 0.0) -> None:
        self.status, self.output, self.seconds = status, output, seconds
        self.changed()

    def draw(self, width: int) -> list[Strip]:
        from whorl.frontends.tui import highlighting

        is_live = self.status in ("waiting", "running")
        colour = _COLOURS.get(self.status, drawing.BAD)
        ending = _ENDINGS.get(self.status, self.status.removeprefix("waiting"))
        facts = filter(None, (self._note, duration(round(self.seconds, 2) or 0.01) * bool(self.seconds)))
        title = drawing.words(
            (self._kind, "bold"),
            (f"  {ending}" * bool(ending), colour),
            *((f"  {each}", drawing.QUIET) for each in facts),
        )
        mark = "○" if is_live else "●" if self.status == "ok" else "✗"
        lines = self.code.strip("\n").split("\n")
        shown = lines if self.is_open else [each[:1000] for each in lines[: _CODE_ROWS + 1]]
        code = drawing.wrapped(highlighting.code("\n".join(shown), self._kind), width) if self.code else []
        code = code if self.is_open else cut(code, _CODE_ROWS, len(lines) - len(shown))
        text = plain(self.output).strip("\n")
        output = self.folded(text, width, _OUTPUT_ROWS, drawing.QUIET, from_end=True) if text else []
        return [
            *drawing.guttered([drawing.row(title, width - drawing.GUTTER)], mark, style=colour),
            *drawing.guttered(code, "│", "│", drawing.QUIET),
            *drawing.guttered(output, "╰", style=drawing.QUIET),
        ]


class Draft(Cell):
    """A cell that the model is still writing."""

    text = ""

    def draw(self, width: int) -> list[Strip]:
        self.code = code_in(self.text)
        return super().draw(width)


def code_in(arguments: str) -> str:
    """Of a call, whole or not."""
    if match := re.search(r'"code"\s*:\s*"((?:[^"\\]+|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])*+)', arguments):
        return str(json.loads(f'"{match[1]}"', strict=False))
    return arguments if arguments.rstrip().endswith("}") else ""
