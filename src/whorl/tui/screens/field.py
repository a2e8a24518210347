"""A line of input whose owner sees each key first."""

from collections.abc import Callable

from textual import events
from textual.widgets import Input

from whorl.text import inert, unix_lines


class Field(Input):
    def __init__(
        self, on_key: Callable[[str], bool], value: str = "", placeholder: str = "", is_secret: bool = False
    ) -> None:
        super().__init__(inert(value), placeholder, password=is_secret, compact=True)
        self.cursor_blink, self._intercept = False, on_key

    async def _on_key(self, event: events.Key) -> None:
        if self._intercept(event.key):
            event.stop()
            event.prevent_default()

    def _on_paste(self, event: events.Paste) -> None:
        """Before `Input` takes it."""
        event.text = inert(unix_lines(event.text).strip())
