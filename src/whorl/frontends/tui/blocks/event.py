"""What happens around the conversation. Each kind has a mark and a colour of its own."""

from dataclasses import dataclass

from textual.strip import Strip

from whorl import __version__
from whorl.client import items
from whorl.core.text import count, short_path
from whorl.frontends.tui import drawing
from whorl.frontends.tui.blocks.block import LONGEST_LINE, Block
from whorl.frontends.tui.blocks.edit import coloured_diff
from whorl.frontends.tui.drawing import marked_line, prose, quiet, styled, with_gutter, wrapped

_LOOKS = {
    "agent": ("◆", drawing.AGENT),
    "compaction": ("≡", "cyan"),
    "retry": ("↻", "yellow"),
    "passed": ("✓", drawing.GOOD),
    "failed": ("✗", drawing.BAD),
    "refinement": ("✦", "cyan"),
    "goal": ("◎", drawing.ACCENT),
    "note": ("·", drawing.QUIET),
    "error": ("!", drawing.BAD),
}


@dataclass(eq=False)
class Event(Block):
    kind: "items.Kind"
    title: str
    detail: str = ""
    rows: int = 4
    """How many rows of the detail show while it is folded."""

    def draw(self, width: int) -> list[Strip]:
        mark, colour = _LOOKS.get(self.kind, _LOOKS["note"])
        title_style = "" if colour == "yellow" else colour  # yellow text cannot be read on white
        strips = wrapped(prose(self.title[:LONGEST_LINE], title_style), width)
        detail = self.detail.strip("\n")
        if detail and (self.rows or self.is_open):
            style = "" if self.kind == "agent" else drawing.QUIET
            strips += self.folded(detail, width, self.rows, style, from_end=self.kind == "failed")
        return with_gutter(strips, mark, colour if self.kind == "note" else f"bold {colour}")


class Fault(Event):
    """Why a call to the model gave no reply."""


@dataclass(eq=False)
class Spawns(Block):
    """Sub-agents that were started together."""

    names: list[str]

    def draw(self, width: int) -> list[Strip]:
        text = f"Started {count(len(self.names), 'sub-agent')}: {', '.join(self.names)}"
        return with_gutter(self.folded(text, width, 2, drawing.AGENT), "◆", f"bold {drawing.AGENT}")


@dataclass(eq=False)
class CommandOutput(Block):
    typed: str
    text: str

    def draw(self, width: int) -> list[Strip]:
        text = coloured_diff(self.text) if "\n@@ " in self.text else prose(self.text)
        return marked_line(styled((self.typed, "bold")), width, "❯", drawing.QUIET) + with_gutter(
            wrapped(text, width)
        )


@dataclass(eq=False)
class Banner(Block):
    cwd: str

    def draw(self, width: int) -> list[Strip]:
        title = styled(("Whorl", "bold"), (f" {__version__}  {short_path(self.cwd)}", drawing.QUIET))
        hints = quiet("/ commands   @ files   ! shell   ← agents   /help keys")
        return marked_line(title, width, "@", f"bold {drawing.ACCENT}") + marked_line(hints, width)
