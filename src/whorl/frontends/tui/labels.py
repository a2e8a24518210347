"""Lines of text that stand still: headings, labels and hints of keys."""

from rich.text import Text
from textual.strip import Strip
from textual.widget import Widget

from whorl.frontends.tui import drawing


class Lines(Widget):
    """Each is cut to fit."""

    def texts(self, width: int) -> list[Text]:
        raise NotImplementedError

    def render_line(self, y: int) -> Strip:
        width = self.size.width
        strips = [drawing.row(each, width - 1) for each in self.texts(width - 1)[y : y + 1]]
        return Strip.join(strips).adjust_cell_length(width).apply_style(self.rich_style)


class Label(Lines):
    def __init__(self, left: Text, right: Text | None = None, classes: str = "") -> None:
        super().__init__(classes=classes)
        self._left, self._right = left, right or Text()

    def set(self, left: Text, right: Text | None = None) -> None:
        self._left, self._right = left, right or Text()
        self.refresh()

    def texts(self, width: int) -> list[Text]:
        return [drawing.spread(self._left, self._right, width) if self._right else self._left]


def hints(*pairs: tuple[str, str]) -> Text:
    return drawing.words(
        " ", *(part for key, effect in pairs for part in (f" {key} ", (f"{effect} ", drawing.QUIET)))
    )
