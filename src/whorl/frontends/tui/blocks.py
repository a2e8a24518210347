"""What the conversation is made of. Each kind of block draws itself."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from rich.text import Text
from textual.strip import Strip

from whorl import __version__
from whorl.client import items
from whorl.core.text import as_shown, count, duration, short_path
from whorl.frontends.tui import drawing
from whorl.frontends.tui.drawing import ACCENT, BAD, GOOD, QUIET, marked_line, quiet, styled, with_gutter

_LONGEST_LINE = 4000
_LONGEST_CODE_LINE = 1000
_MESSAGE_ROWS = 10
_DIFF_ROWS = 12
_DIFF_STYLES = {"+": GOOD, "-": BAD, "@": QUIET}
_CODE_ROWS = 8
_OUTPUT_ROWS = 5
_LIVE_OUTPUT = 16_000
_CELL_LOOKS = {
    "waiting": ("○", QUIET, ""),
    "running": ("○", ACCENT, "running"),
    "ok": ("●", GOOD, ""),
    "error": ("✗", BAD, "failed"),
    "timeout": ("✗", BAD, "timed out"),
    "died": ("✗", BAD, "the kernel died"),
    "refused": ("✗", BAD, "not run"),
}
"""By status: the mark, its colour, and the words in the title."""
_EVENT_LOOKS = {
    "agent": ("◆", drawing.AGENT),
    "compaction": ("≡", "cyan"),
    "retry": ("↻", "yellow"),
    "passed": ("✓", GOOD),
    "failed": ("✗", BAD),
    "refinement": ("✦", "cyan"),
    "goal": ("◎", ACCENT),
    "note": ("·", QUIET),
    "error": ("!", BAD),
}


class Block:
    """Something that draws itself as rows, and that a click folds or unfolds."""

    entry = 0
    """The first entry that it shows. It is 0 for one that is only on this screen."""
    is_open = False
    _drawn_for: tuple[int, bool] | None = None

    def draw(self, width: int) -> list[Strip]:
        raise NotImplementedError

    def content(self) -> str:
        """Return all its text, folded or not, for searching."""
        return getattr(self, "text", "")

    def lines(self, width: int) -> list[Strip]:
        """Return its rows after a blank one. They are drawn again only after a change."""
        if self._drawn_for != (width, self.is_open):
            self._lines = [Strip([]), *self.draw(width)]
            self._drawn_for = (width, self.is_open)
        return self._lines

    def changed(self) -> None:
        self._drawn_for = None

    def folded(
        self,
        text: str,
        width: int,
        most: int,
        style: str | Callable[[str], Text],
        from_end: bool = False,
        longest_line: int = _LONGEST_LINE,
    ) -> list[Strip]:
        """Draw `text` in a style, or with a highlighter. Unless the block is open, only `most` rows show."""

        def draw(part: str) -> list[Strip]:
            content = drawing.prose(part, style) if isinstance(style, str) else style(part)
            return drawing.wrapped(content, width)

        if self.is_open:
            return draw(text)
        lines = text.split("\n")
        shown = lines[-most - 1 :] if from_end else lines[: most + 1]
        strips = draw("\n".join(line[:longest_line] for line in shown))
        hidden = len(strips) - most + len(lines) - len(shown)
        if hidden <= 1:
            return strips
        note = drawing.fitted(quiet(f"… {count(hidden, 'more line')}"), 40)
        return [note, *strips[-most:]] if from_end else [*strips[:most], note]


class UserMessage(Block):
    def __init__(self, message: items.Message) -> None:
        words = [part for part in message.parts if isinstance(part, items.Text)]
        self.text = items.text_of(words or message.parts, image="(image)")
        self._attached = [part.name for part in message.parts if words and isinstance(part, items.File)]

    def draw(self, width: int) -> list[Strip]:
        strips = with_gutter(self.folded(self.text, width, _MESSAGE_ROWS, "bold"), "❯", f"bold {ACCENT}")
        for name in self._attached:
            strips += marked_line(quiet(f"+ {name}"), width)
        return strips


class Answer(Block):
    def __init__(self, text: str = "") -> None:
        self.text = text
        self._cache: dict[tuple[str, int], list[Strip]] = {}

    def draw(self, width: int) -> list[Strip]:
        from whorl.frontends.tui import highlighting

        return highlighting.markdown(self.text, width, self._cache, is_streaming=not self.entry)


class Reasoning(Block):
    text = ""

    def draw(self, width: int) -> list[Strip]:
        style = f"{QUIET} italic"
        if self.is_open:
            return with_gutter(drawing.wrapped(drawing.prose(self.text.strip(), style), width), "▾", style)
        summary = f"Reasoning, {count(len(self.text.split()), 'word')}"
        return marked_line(styled((summary, style)), width, "▸", style)


@dataclass(eq=False)
class Cell(Block):
    code: str = ""
    language: Literal["python", "shell"] = "python"
    note: str = ""
    output: str = ""
    status: str = "waiting"
    seconds: float = 0.0
    number: int = 0
    """What `/rewind` calls it, once it has started."""

    @classmethod
    def of_shell(cls, ran: items.Shell, note: str = "") -> "Cell":
        return cls(ran.command, "shell", note, ran.output, ran.status)

    def content(self) -> str:
        return f"{self.code}\n{as_shown(self.output)}"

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

        mark, colour, state = _CELL_LOOKS.get(self.status, ("✗", BAD, self.status))
        title = styled((self.language, "bold"), (f"  {state}" if state else "", colour))
        if self.note:
            title += quiet(f"  {self.note}")
        if self.number:
            title += quiet(f"  cell {self.number}")
        if self.seconds:
            title += quiet(f"  {duration(round(self.seconds, 2) or 0.01)}")
        strips = marked_line(title, width, mark, colour)
        if self.code:
            highlight = partial(highlighting.code, language=self.language)
            source = self.code.strip("\n")
            code = self.folded(source, width, _CODE_ROWS, highlight, longest_line=_LONGEST_CODE_LINE)
            strips += with_gutter(code, "│", QUIET, rest="│")
        if output := as_shown(self.output).strip("\n"):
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


class Edit(Block):
    def __init__(self, path: str, diff: str, note: str = "") -> None:
        self._path = path
        self._note = note
        self._rows = diff.rstrip().split("\n")
        if diff.startswith("--- "):
            del self._rows[:2]

    def content(self) -> str:
        return "\n".join((self._path, *self._rows))

    def draw(self, width: int) -> list[Strip]:
        signs = [row[:1] for row in self._rows]
        text = "\n".join(self._rows)
        title = styled((self._path, "bold"))
        if text:
            title += styled((f"  +{signs.count('+')}", GOOD), (f" -{signs.count('-')}", BAD))
        if self._note:
            title += quiet(f"  {self._note}")
        strips = marked_line(title, width, "±", ACCENT)
        if not text:
            return strips
        diff = self.folded(text, width, _DIFF_ROWS, _coloured_diff, longest_line=_LONGEST_CODE_LINE)
        return strips + with_gutter(diff, "│", QUIET, rest="│")


def _coloured_diff(diff: str) -> Text:
    rows = (Text(drawing.printable(row), _DIFF_STYLES.get(row[:1], "")) for row in diff.split("\n"))
    return Text("\n", overflow="fold").join(rows)


@dataclass(eq=False)
class Event(Block):
    kind: "items.Kind"
    title: str
    detail: str = ""
    rows: int = 4
    """How many rows of the detail show while it is folded."""

    def content(self) -> str:
        return f"{self.title}\n{self.detail}"

    def draw(self, width: int) -> list[Strip]:
        mark, colour = _EVENT_LOOKS.get(self.kind, _EVENT_LOOKS["note"])
        title_style = "" if colour == "yellow" else colour  # yellow text cannot be read on white
        strips = drawing.wrapped(drawing.prose(self.title[:_LONGEST_LINE], title_style), width)
        detail = self.detail.strip("\n")
        if detail and (self.rows or self.is_open):
            style = "" if self.kind == "agent" else QUIET
            strips += self.folded(detail, width, self.rows, style, from_end=self.kind == "failed")
        return with_gutter(strips, mark, colour if self.kind == "note" else f"bold {colour}")


class Offered(Event):
    """An event with something that the user may do. It names the key while that works, and else a command."""

    def __init__(self, kind: "items.Kind", offer: items.Offer) -> None:
        super().__init__(kind, "")
        self.offer = offer
        self.name_key(None)

    def name_key(self, key: str | None) -> None:
        offer = self.offer
        how = f"Press {key} to {offer.action}." if key else f"To {offer.action}: {offer.command}"
        title = f"{offer.text} {how}"
        if title != self.title:
            self.title = title
            self.changed()


class Fault(Event):
    """Why a call to the model gave no reply."""


@dataclass(eq=False)
class Spawns(Block):
    """Sub-agents that were started together."""

    names: list[str]

    def content(self) -> str:
        return ", ".join(self.names)

    def draw(self, width: int) -> list[Strip]:
        text = f"Started {count(len(self.names), 'sub-agent')}: {', '.join(self.names)}"
        return with_gutter(self.folded(text, width, 2, drawing.AGENT), "◆", f"bold {drawing.AGENT}")


@dataclass(eq=False)
class CommandOutput(Block):
    typed: str
    text: str

    def draw(self, width: int) -> list[Strip]:
        text = _coloured_diff(self.text) if "\n@@ " in self.text else drawing.prose(self.text)
        title = marked_line(styled((self.typed, "bold")), width, "❯", QUIET)
        return title + with_gutter(drawing.wrapped(text, width))


@dataclass(eq=False)
class Banner(Block):
    cwd: str

    def draw(self, width: int) -> list[Strip]:
        title = styled(("Whorl", "bold"), (f" {__version__}  {short_path(self.cwd)}", QUIET))
        hints = quiet("/ commands   @ files   ! shell   ← agents   /help keys")
        return marked_line(title, width, "@", f"bold {ACCENT}") + marked_line(hints, width)
