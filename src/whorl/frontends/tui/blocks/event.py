"""What happens around the conversation. Each kind has a mark and a colour of its own."""

from rich.text import Text
from textual.strip import Strip

from whorl.client import items
from whorl.core.text import count, short_path
from whorl.frontends.tui import drawing
from whorl.frontends.tui.blocks.block import Block
from whorl.frontends.tui.blocks.edit import coloured

_LOOKS: dict[str, tuple[str, str]] = {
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


class Event(Block):
    def __init__(self, kind: "items.Kind", title: str, detail: str = "", rows: int = 4) -> None:
        """`rows` of the detail show while it is folded."""
        self.kind = kind
        self._title, self._detail, self._rows = title, detail.strip("\n"), rows

    def draw(self, width: int) -> list[Strip]:
        mark, colour = _LOOKS.get(self.kind, _LOOKS["note"])
        # Yellow text cannot be read on white.
        strips = drawing.wrapped(
            drawing.prose(self._title[:4000], "" if colour == "yellow" else colour), width
        )
        if self._detail and (self._rows or self.is_open):
            style, is_output = "" if self.kind == "agent" else drawing.QUIET, self.kind == "failed"
            strips += self.folded(self._detail, width, self._rows, style, from_end=is_output)
        return drawing.guttered(strips, mark, style=colour if self.kind == "note" else f"bold {colour}")


class Fault(Event):
    """Why a call to the model gave no reply."""


class Spawns(Block):
    """Sub-agents that were started together."""

    def __init__(self, name: str) -> None:
        self.names = [name]

    def draw(self, width: int) -> list[Strip]:
        text = f"Started {count(len(self.names), 'sub-agent')}: {', '.join(self.names)}"
        return drawing.guttered(
            self.folded(text, width, 2, drawing.AGENT), "◆", style=f"bold {drawing.AGENT}"
        )


class Output(Block):
    """Of a slash command."""

    def __init__(self, typed: str, text: str) -> None:
        self._typed = typed
        self._text = text

    def draw(self, width: int) -> list[Strip]:
        text: Text = coloured(self._text.split("\n")) if "\n@@ " in self._text else drawing.prose(self._text)
        title = drawing.row(drawing.words((self._typed, "bold")), width - drawing.GUTTER)
        return drawing.guttered([title, *drawing.wrapped(text, width)], "❯", style=drawing.QUIET)


class Banner(Block):
    def __init__(self, version: str, cwd: str) -> None:
        self._version, self._cwd = version, cwd

    def draw(self, width: int) -> list[Strip]:
        title = drawing.words(
            ("Whorl", "bold"), (f" {self._version}  {short_path(self._cwd)}", drawing.QUIET)
        )
        hints = drawing.words(("/ commands   @ files   ! shell   ← agents   /help keys", drawing.QUIET))
        return drawing.guttered(
            [drawing.row(each, width - drawing.GUTTER) for each in (title, hints)],
            "@",
            style=f"bold {drawing.ACCENT}",
        )
