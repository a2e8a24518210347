"""A line of input whose owner sees each key first."""

from collections.abc import Callable

from textual import events
from textual.binding import Binding
from textual.widgets import Input

from whorl.core.text import inert, unix_lines

_ACTIONS = {
    key: each.action for each in Input.BINDINGS if isinstance(each, Binding) for key in each.key.split(",")
}


class Field(Input):
    def __init__(
        self, on_key: Callable[[str], bool], value: str = "", placeholder: str = "", is_secret: bool = False
    ) -> None:
        super().__init__(inert(value), placeholder, password=is_secret, compact=True)
        self.cursor_blink, self._intercept = False, on_key

    async def _on_key(self, event: events.Key) -> None:
        """As in the editor, bindings run at once, or in a burst of keys they would come after the letters."""
        if self._intercept(event.key):
            pass
        elif event.key in _ACTIONS:
            await self.run_action(_ACTIONS[event.key])
        else:
            return
        event.stop()
        event.prevent_default()

    def _on_paste(self, event: events.Paste) -> None:
        """Before `Input` takes it."""
        event.text = inert(unix_lines(event.text).strip())
