"""What the user and the model say, and what the model thinks."""

from textual.strip import Strip

from whorl.client import items
from whorl.core.text import count
from whorl.frontends.tui import drawing
from whorl.frontends.tui.blocks.block import Block


class Request(Block):
    def __init__(self, message: items.Message) -> None:
        self.text = items.text_of(message.parts[-1:], image="(image)")
        self._attached = [_name(part) for part in message.parts[:-1] if not isinstance(part, items.Image)]

    def draw(self, width: int) -> list[Strip]:
        strips = self.folded(self.text, width, 10, "bold")
        strips += [
            drawing.row(drawing.words((f"+ {each}", drawing.QUIET)), width - drawing.GUTTER)
            for each in self._attached
        ]
        return drawing.guttered(strips, "❯", style=f"bold {drawing.ACCENT}")


class Answer(Block):
    def __init__(self, text: str = "") -> None:
        self.text = text
        self._pieces: dict[tuple[str, int], list[Strip]] = {}

    def draw(self, width: int) -> list[Strip]:
        from whorl.frontends.tui import highlighting

        return highlighting.markdown(self.text, width, self._pieces, is_streaming=not self.entry)


class Thought(Block):
    def __init__(self, text: str = "") -> None:
        self.text = text

    def draw(self, width: int) -> list[Strip]:
        style = f"{drawing.QUIET} italic"
        if self.is_open:
            return drawing.guttered(
                drawing.wrapped(drawing.prose(self.text.strip(), style), width), "▾", style=style
            )
        summary = drawing.words((f"Reasoning, {count(len(self.text.split()), 'word')}", style))
        return drawing.guttered([drawing.row(summary, width - drawing.GUTTER)], "▸", style=style)


def _name(attached: items.Text | items.File) -> str:
    if isinstance(attached, items.File):
        return attached.name
    return attached.text.partition("\n")[0].removesuffix(":")
