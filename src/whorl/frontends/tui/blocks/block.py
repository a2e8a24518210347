"""One thing in the conversation."""

from collections.abc import Callable

from rich.text import Text
from textual.strip import Strip

from whorl.core.text import count
from whorl.frontends.tui.drawing import fitted, prose, quiet, wrapped

LONGEST_LINE = 4000
LONGEST_CODE_LINE = 1000


class Block:
    """Something that draws itself as rows, and that a click folds or unfolds."""

    entry = 0
    """The first entry that it shows. It is 0 for one that is only on this screen."""
    is_open = False
    _drawn_for: tuple[int, bool] | None = None

    def draw(self, width: int) -> list[Strip]:
        raise NotImplementedError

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
        longest_line: int = LONGEST_LINE,
    ) -> list[Strip]:
        """Draw `text` in a style, or with a highlighter. Unless the block is open, only `most` rows show."""

        def draw(part: str) -> list[Strip]:
            return wrapped(prose(part, style) if isinstance(style, str) else style(part), width)

        if self.is_open:
            return draw(text)
        lines = text.split("\n")
        shown = lines[-most - 1 :] if from_end else lines[: most + 1]
        strips = draw("\n".join(line[:longest_line] for line in shown))
        hidden = len(strips) - most + len(lines) - len(shown)
        if hidden <= 1:
            return strips
        note = fitted(quiet(f"… {count(hidden, 'more line')}"), 40)
        return [note, *strips[-most:]] if from_end else [*strips[:most], note]
