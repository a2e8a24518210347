"""A cell: its code, its output as it comes, and how it ended."""

import json
import re
from dataclasses import dataclass
from functools import partial
from typing import Literal

from textual.strip import Strip

from whorl.client import items
from whorl.core.text import duration, plain
from whorl.frontends.tui.blocks.block import LONGEST_CODE_LINE, Block
from whorl.frontends.tui.drawing import ACCENT, BAD, GOOD, QUIET, marked_line, quiet, styled, with_gutter

_CODE_ROWS = 8
_OUTPUT_ROWS = 5
_LIVE_OUTPUT = 16_000
_LOOKS = {
    "waiting": ("○", QUIET, ""),
    "running": ("○", ACCENT, "running"),
    "ok": ("●", GOOD, ""),
    "error": ("✗", BAD, "failed"),
    "timeout": ("✗", BAD, "timed out"),
    "died": ("✗", BAD, "the kernel died"),
    "refused": ("✗", BAD, "not run"),
}
"""By status: the mark, its colour, and the words in the title."""


@dataclass(eq=False)
class Cell(Block):
    code: str = ""
    language: Literal["python", "shell"] = "python"
    note: str = ""
    output: str = ""
    status: str = "waiting"
    seconds: float = 0.0

    @classmethod
    def of_shell(cls, ran: items.Shell, note: str = "") -> "Cell":
        return cls(ran.command, "shell", note, ran.output, ran.status)

    def add_output(self, text: str) -> None:
        self.output = (self.output + text)[-_LIVE_OUTPUT:]
        self.changed()

    def update(self, status: str, output: str, seconds: float = 0.0) -> None:
        self.status = status
        self.output = output
        self.seconds = seconds
        self.changed()

    def draw(self, width: int) -> list[Strip]:
        from whorl.frontends.tui import highlighting

        mark, colour, state = _LOOKS.get(self.status, ("✗", BAD, self.status))
        title = styled((self.language, "bold"), (f"  {state}" if state else "", colour))
        if self.note:
            title += quiet(f"  {self.note}")
        if self.seconds:
            title += quiet(f"  {duration(round(self.seconds, 2) or 0.01)}")
        strips = marked_line(title, width, mark, colour)
        if self.code:
            highlight = partial(highlighting.code, language=self.language)
            source = self.code.strip("\n")
            code = self.folded(source, width, _CODE_ROWS, highlight, longest_line=LONGEST_CODE_LINE)
            strips += with_gutter(code, "│", QUIET, rest="│")
        if output := plain(self.output).strip("\n"):
            strips += with_gutter(self.folded(output, width, _OUTPUT_ROWS, QUIET, from_end=True), "╰", QUIET)
        return strips


class Draft(Cell):
    """A cell that the model is still writing."""

    text = ""

    def draw(self, width: int) -> list[Strip]:
        self.code = code_in(self.text)
        return super().draw(width)


def code_in(arguments: str) -> str:
    """Return the code in a call's JSON arguments, which may be unfinished."""
    if match := re.search(r'"code"\s*:\s*"((?:[^"\\]+|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])*+)', arguments):
        return str(json.loads(f'"{match[1]}"', strict=False))
    return arguments if arguments.rstrip().endswith("}") else ""
