"""The open question, just above the prompt, where nothing that the model writes can be drawn."""

import math
import time

from rich.text import Text
from textual.strip import Strip
from textual.widget import Widget

from whorl.client import items
from whorl.frontends.tui import drawing
from whorl.frontends.tui.drawing import ACCENT, QUIET, quiet, spread, styled

_MOST_KEYS = 9
_TEXT_ROWS = 3
_TIME_TO_READ = 2.0
"""Seconds after a question has lapsed, in which a key may still be meant for it."""


class QuestionPanel(Widget):
    def __init__(self, stop_key: str) -> None:
        super().__init__()
        self.question: items.Question | None = None
        self._stop_key = stop_key
        self._more = 0
        self._answered = 0
        self._lapsed_at = -math.inf
        self._rows: list[Strip] = []

    @property
    def is_too_new(self) -> bool:
        return time.monotonic() < self._lapsed_at + _TIME_TO_READ

    def show(self, questions: list[items.Question]) -> None:
        """Show the oldest of the open questions."""
        first = questions[0] if questions else None
        if self.question and self.question.id not in (self._answered, first.id if first else 0):
            self._lapsed_at = time.monotonic()
        if first or self.question:
            self.question = first
            self._more = len(questions) - 1
            self.on_resize()

    def option_for(self, key: str) -> str | None:
        options = self.question.options[:_MOST_KEYS] if self.question else ()
        return {str(number): option for number, option in enumerate(options, 1)}.get(key)

    def expect_answer(self) -> None:
        """Note that the user is answering the question that is shown."""
        self._answered = self.question.id if self.question else 0

    def on_resize(self) -> None:
        width = (self.size.width or self.app.size.width) - 1
        self._rows = self._draw(self.question, width) if self.question else []
        self.styles.height = len(self._rows)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        return (
            Strip.join(self._rows[y : y + 1]).adjust_cell_length(self.size.width).apply_style(self.rich_style)
        )

    def _draw(self, question: items.Question, width: int) -> list[Strip]:
        inner = width - drawing.GUTTER
        is_approval = question.kind == "approval"
        more = quiet(f"{self._more} more waiting" if self._more else "")
        rows = [drawing.fitted(spread(styled((question.heading, "bold")), more, inner), inner)]
        text = drawing.wrapped(drawing.prose(question.text), width)
        if is_approval:  # nothing of it is ever cut
            text += drawing.wrapped(drawing.prose(question.detail, QUIET), width)
        elif len(text) > _TEXT_ROWS:
            text[_TEXT_ROWS - 1 :] = [drawing.fitted(quiet("… The whole question is above."), inner)]
        rows += text
        rows += [drawing.fitted(line, inner) for line in _choices(question, inner)]
        rows.append(drawing.fitted(quiet(f"{_how_to_answer(question)} · {self._stop_key} interrupts"), inner))
        return drawing.with_gutter(rows, "┃", "yellow" if is_approval else ACCENT, "┃")


def _choices(question: items.Question, width: int) -> list[Text]:
    """Return the options on one line if they fit, and otherwise on a line each."""
    lines = [
        styled((f"{number}.", f"bold {ACCENT}"), f" {label}")
        for number, label in enumerate(question.labels[:_MOST_KEYS], 1)
    ]
    if len(question.labels) > _MOST_KEYS:
        lines.append(quiet("… The other options are above. Type one in words."))
    joined = Text("  ", end="").join(lines)
    return [joined] if lines and joined.cell_len <= width else lines


def _how_to_answer(question: items.Question) -> str:
    if question.kind == "plan":
        return "Press a number, or say what to change · Ctrl+G edits"
    if not question.options:
        return "Type your answer"
    return f"Press a number, or type {'your own answer' if question.takes_text else 'what to do instead'}"
