"""One thing in the conversation."""

from textual.strip import Strip

from whorl.core.text import count
from whorl.frontends.tui import drawing

_LONGEST_LINE = 4000


class Block:
    entry = 0
    """The first entry that it shows. It is 0 for one that is only on this screen."""
    is_open = False
    _drawn: tuple[tuple[int, bool], list[Strip]] | None = None

    def draw(self, width: int) -> list[Strip]:
        raise NotImplementedError

    def lines(self, width: int) -> list[Strip]:
        if self._drawn is None or self._drawn[0] != (width, self.is_open):
            self._drawn = (width, self.is_open), [Strip([]), *self.draw(width)]
        return self._drawn[1]

    def changed(self) -> None:
        self._drawn = None

    def folded(
        self, text: str, width: int, most: int, style: str = "", from_end: bool = False
    ) -> list[Strip]:
        """At most so many rows, unless it is open."""
        if self.is_open:
            return drawing.wrapped(drawing.prose(text, style), width)
        lines = text.split("\n")
        shown = lines[-most - 1 :] if from_end else lines[: most + 1]
        strips = drawing.wrapped(
            drawing.prose("\n".join(each[:_LONGEST_LINE] for each in shown), style), width
        )
        return cut(strips, most, len(lines) - len(shown), from_end)


def cut(strips: list[Strip], most: int, unseen: int = 0, from_end: bool = False) -> list[Strip]:
    if (hidden := len(strips) - most + unseen) <= 1:
        return strips
    note = drawing.row(drawing.words((f"… {count(hidden, 'more line')}", drawing.QUIET)), 40)
    return [note, *strips[-most:]] if from_end else [*strips[:most], note]
