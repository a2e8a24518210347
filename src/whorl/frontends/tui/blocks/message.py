"""What the user and the model say, and what the model thinks."""

from textual.strip import Strip

from whorl.client import items
from whorl.core.text import count
from whorl.frontends.tui.blocks.block import Block
from whorl.frontends.tui.drawing import ACCENT, QUIET, marked_line, prose, quiet, styled, with_gutter, wrapped

_MESSAGE_ROWS = 10


class UserMessage(Block):
    def __init__(self, message: items.Message) -> None:
        self.text = items.text_of(message.parts[-1:], image="(image)")
        self._attached = [_name(part) for part in message.parts[:-1] if not isinstance(part, items.Image)]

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
            return with_gutter(wrapped(prose(self.text.strip(), style), width), "▾", style)
        summary = f"Reasoning, {count(len(self.text.split()), 'word')}"
        return marked_line(styled((summary, style)), width, "▸", style)


def _name(attached: items.Text | items.File) -> str:
    if isinstance(attached, items.File):
        return attached.name
    return attached.text.partition("\n")[0].removesuffix(":")
