"""What happens around the conversation. Each kind has a mark and a colour of its own."""

from rich.text import Text
from textual.strip import Strip

from whorl.client import items
from whorl.core.text import count, short_path
from whorl.frontends.tui import paint
from whorl.frontends.tui.blocks.block import Block
from whorl.frontends.tui.blocks.edit import coloured

_LOOKS: dict[str, tuple[str, str]] = {
    "agent": ("◆", paint.AGENT),
    "compaction": ("≡", "cyan"),
    "retry": ("↻", "yellow"),
    "passed": ("✓", paint.GOOD),
    "failed": ("✗", paint.BAD),
    "refinement": ("✦", "cyan"),
    "goal": ("◎", paint.ACCENT),
    "note": ("·", paint.QUIET),
    "error": ("!", paint.BAD),
}


class Event(Block):
    def __init__(self, kind: "items.Kind", title: str, detail: str = "", rows: int = 4) -> None:
        """`rows` of the detail show while it is folded."""
        self.kind = kind
        self._title, self._detail, self._rows = title, detail.strip("\n"), rows

    def draw(self, width: int) -> list[Strip]:
        mark, colour = _LOOKS.get(self.kind, _LOOKS["note"])
        # Yellow text cannot be read on white.
        strips = paint.wrapped(paint.prose(self._title[:4000], "" if colour == "yellow" else colour), width)
        if self._detail and (self._rows or self.is_open):
            style, is_output = "" if self.kind == "agent" else paint.QUIET, self.kind == "failed"
            strips += self.folded(self._detail, width, self._rows, style, from_end=is_output)
        return paint.guttered(strips, mark, style=colour if self.kind == "note" else f"bold {colour}")


class Fault(Event):
    """Why a call to the model gave no reply."""


class Spawns(Block):
    """Sub-agents that were started together."""

    def __init__(self, name: str) -> None:
        self.names = [name]

    def draw(self, width: int) -> list[Strip]:
        text = f"Started {count(len(self.names), 'sub-agent')}: {', '.join(self.names)}"
        return paint.guttered(self.folded(text, width, 2, paint.AGENT), "◆", style=f"bold {paint.AGENT}")


class Output(Block):
    """Of a slash command."""

    def __init__(self, typed: str, text: str) -> None:
        self._typed = typed
        self._text = text

    def draw(self, width: int) -> list[Strip]:
        text: Text = coloured(self._text.split("\n")) if "\n@@ " in self._text else paint.prose(self._text)
        title = paint.row(paint.words((self._typed, "bold")), width - paint.GUTTER)
        return paint.guttered([title, *paint.wrapped(text, width)], "❯", style=paint.QUIET)


class Banner(Block):
    def __init__(self, version: str, cwd: str) -> None:
        self._version, self._cwd = version, cwd

    def draw(self, width: int) -> list[Strip]:
        title = paint.words(("Whorl", "bold"), (f" {self._version}  {short_path(self._cwd)}", paint.QUIET))
        hints = paint.words(("/ commands   @ files   ! shell   ← agents   /help keys", paint.QUIET))
        return paint.guttered(
            [paint.row(each, width - paint.GUTTER) for each in (title, hints)],
            "@",
            style=f"bold {paint.ACCENT}",
        )
