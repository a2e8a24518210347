"""Lines of text that stand still: headings, labels and hints of keys."""

from rich.text import Text
from textual.strip import Strip
from textual.widget import Widget

from whorl.frontends.tui.drawing import fitted, quiet, spread, styled


class Lines(Widget):
    """A widget that shows lines of text, each cut to fit."""

    def texts(self, width: int) -> list[Text]:
        raise NotImplementedError

    def render_line(self, y: int) -> Strip:
        width = self.size.width
        strips = [fitted(text, width - 1) for text in self.texts(width - 1)[y : y + 1]]
        return Strip.join(strips).adjust_cell_length(width).apply_style(self.rich_style)


class Label(Lines):
    """One line, with an optional second text at its right end."""

    def __init__(self, left: Text, right: Text | None = None, classes: str = "") -> None:
        super().__init__(classes=classes)
        self._left, self._right = left, right

    def set(self, left: Text, right: Text | None = None) -> None:
        self._left, self._right = left, right
        self.refresh()

    def texts(self, width: int) -> list[Text]:
        return [spread(self._left, self._right, width) if self._right else self._left]


def hints(*hints: str) -> Text:
    """Return a line that says what keys do. Each hint is a key, a space, and its effect."""
    line = styled(" ")
    for hint in hints:
        key, effect = hint.split(" ", 1)
        line += styled(f" {key} ") + quiet(f"{effect} ")
    return line
